//! One cache's codec and compression, behind an interface that has no type parameters.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::measure::{Measure, allocation};
use super::{Codec, Value, ValueCodec};
use crate::{BoxError, Error};

/// The limit holds before compression too, so no entry can expand to more than this.
const MAX_VALUE_BYTES: usize = 32 * 1024 * 1024;

pub(crate) type AnyValue = Arc<dyn Any + Send + Sync>;

#[inline]
pub(crate) fn typed<V: 'static>(value: &dyn Any) -> &V {
    value
        .downcast_ref()
        .expect("a cache has values of one type")
}

/// A value as every process gets it: decoded from its bytes.
pub(crate) struct Decoded {
    pub value: AnyValue,
    /// A hash of the names of the value's fields, or of a custom codec's name. It differs if the
    /// entry was written for another type.
    pub shape: u64,
    /// About how many bytes of memory it takes.
    pub weight: usize,
}

/// What the built-in codecs do with one type of value.
#[derive(Clone, Copy, Debug)]
pub struct SerdeFormat {
    writes: Codec,
    decode: fn(Codec, &[u8]) -> Result<AnyValue, BoxError>,
    measure: fn(&dyn Any, &mut Measure),
}

impl SerdeFormat {
    pub(super) fn new<V: Value>(writes: Codec) -> Self {
        Self {
            writes,
            decode: |codec, bytes| Ok(Arc::new(codec.decode::<V>(bytes)?)),
            measure: |value, measure| measure.add_value(typed::<V>(value)),
        }
    }

    fn measure(&self, value: &dyn Any, mut measure: Measure) -> Measure {
        (self.measure)(value, &mut measure);
        measure
    }
}

trait AnyCodec: Send + Sync {
    fn encode(&self, value: &dyn Any, out: &mut Vec<u8>) -> Result<(), BoxError>;
    fn decode(&self, bytes: &[u8]) -> Result<AnyValue, BoxError>;
}

struct TypedCodec<C, V>(C, PhantomData<V>);

impl<C: ValueCodec<V>, V: Send + Sync + 'static> AnyCodec for TypedCodec<C, V> {
    fn encode(&self, value: &dyn Any, out: &mut Vec<u8>) -> Result<(), BoxError> {
        self.0.encode(typed(value), out)
    }

    fn decode(&self, bytes: &[u8]) -> Result<AnyValue, BoxError> {
        Ok(Arc::new(self.0.decode(bytes)?))
    }
}

pub(crate) struct ValueFormat {
    codec: Box<dyn AnyCodec>,
    /// `None` for a custom codec.
    serde: Option<SerdeFormat>,
    name_hash: u64,
    /// Encoded values of more bytes than this are compressed.
    compress_over: usize,
}

impl ValueFormat {
    pub(crate) fn new<V: Send + Sync + 'static>(
        codec: impl ValueCodec<V>,
        compress_over: usize,
    ) -> Self {
        Self {
            serde: codec.serde_format(),
            name_hash: xxh3_64(codec.name().as_bytes()),
            codec: Box::new(TypedCodec(codec, PhantomData)),
            compress_over,
        }
    }

    /// The codec that new entries are marked with.
    pub(crate) fn writes(&self) -> Codec {
        self.serde.map_or(Codec::Custom, |serde| serde.writes)
    }

    /// Appends a loaded value to `out`, and decodes it again.
    ///
    /// The process that loaded it must use the decoded copy, as the others do. The original may
    /// have parts that the codec leaves out, and processes would then disagree (promise C6).
    pub(crate) fn round_trip(&self, value: &dyn Any, out: &mut Vec<u8>) -> Result<Decoded, Error> {
        let start = out.len();
        let encoded = self.codec.encode(value, out);
        encoded.map_err(|cause| Error::BadValue(cause.to_string()))?;
        let bytes = out.get(start..).unwrap_or_default();
        if bytes.len() > MAX_VALUE_BYTES {
            let size = bytes.len();
            let reason = format!("it encodes to {size} bytes, and the limit is {MAX_VALUE_BYTES}");
            return Err(Error::BadValue(reason));
        }

        let decoded = self.decode(self.writes(), bytes);
        if let Some(serde) = &self.serde {
            let original = serde.measure(value, Measure::default());
            let copy = || {
                serde
                    .measure(&*decoded.as_ref().ok()?.value, Measure::default())
                    .into()
            };
            if let Some(reason) = original.lost_in(serde.writes, copy) {
                return Err(Error::BadValue(reason));
            }
        }
        decoded.map_err(|cause| Error::BadValue(format!("it does not decode again: {cause}")))
    }

    /// Decodes bytes that were written with `codec`.
    pub(crate) fn decode(&self, codec: Codec, bytes: &[u8]) -> Result<Decoded, BoxError> {
        let (value, shape, heap_bytes) = match &self.serde {
            Some(serde) if codec != Codec::Custom => {
                let value = (serde.decode)(codec, bytes)?;
                let measure = serde.measure(&*value, Measure::default());
                (value, measure.shape, measure.heap_bytes)
            }
            None if codec == Codec::Custom => {
                (self.codec.decode(bytes)?, self.name_hash, bytes.len())
            }
            _ => return Err("it was written with another codec".into()),
        };
        let counts = 2 * size_of::<usize>();
        let weight = allocation(counts + size_of_val(&*value)) + heap_bytes;
        Ok(Decoded {
            value,
            shape,
            weight,
        })
    }

    /// A hash that is the same for equal values, whatever the order of their maps and sets.
    pub(crate) fn digest(&self, value: &dyn Any) -> u64 {
        if let Some(serde) = &self.serde {
            return serde.measure(value, Measure::with_digest()).digest;
        }
        let mut bytes = Vec::new();
        self.codec
            .encode(value, &mut bytes)
            .map_or(0, |()| xxh3_64(&bytes))
    }

    /// The compressed form of an encoded value, if it is large enough and gets smaller.
    pub(crate) fn compress(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let compressed = (bytes.len() > self.compress_over)
            .then(|| lz4_flex::block::compress_prepend_size(bytes));
        compressed.filter(|compressed| compressed.len() < bytes.len())
    }

    pub(crate) fn decompress(bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        match lz4_flex::block::uncompressed_size(bytes)? {
            (size @ ..=MAX_VALUE_BYTES, block) => Ok(lz4_flex::block::decompress(block, size)?),
            (size, _) => Err(format!("it would expand to {size} bytes").into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_cannot_expand_past_the_limit() {
        let bomb = lz4_flex::block::compress_prepend_size(&vec![0; MAX_VALUE_BYTES + 1]);
        let error = ValueFormat::decompress(&bomb).unwrap_err();
        assert_eq!(error.to_string(), "it would expand to 33554433 bytes");
    }

    #[test]
    fn fuzzed_values_do_no_harm() {
        let value = serde_json::json!({ "id": 7, "parts": [1.5, null, "é", { "a": [[true]] }] });
        for codec in [Codec::Json, Codec::MessagePack] {
            let (format, mut bytes) = (ValueFormat::new::<serde_json::Value>(codec, 0), Vec::new());
            format.round_trip(&value, &mut bytes).unwrap();
            crate::fuzz::survives(&[&bytes], |bytes| format.decode(codec, bytes).ok());
        }
    }
}
