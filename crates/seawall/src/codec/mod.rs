//! How values become bytes and come back.

mod format;
mod measure;

use format::SerdeFormat;
pub(crate) use format::{AnyValue, Decoded, ValueFormat, typed};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::BoxError;

/// JSON's limit on nesting. MessagePack's own is deep enough to overflow a stack.
const MAX_DEPTH: usize = 128;

/// What a cache's values must be, unless it has a [codec](crate::CacheBuilder::codec) of your own.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a cache's value",
    note = "a value needs `#[derive(serde::Serialize, serde::Deserialize)]`, and must own its data"
)]
pub trait Value: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Value for T {}

/// Turns a cache's values into bytes and back. See [`CacheBuilder::codec`](crate::CacheBuilder::codec).
///
/// ```
/// use seawall::{BoxError, ValueCodec};
///
/// struct Utf8;
///
/// impl ValueCodec<String> for Utf8 {
///     fn name(&self) -> &str {
///         "utf-8"
///     }
///
///     fn encode(&self, value: &String, out: &mut Vec<u8>) -> Result<(), BoxError> {
///         out.extend_from_slice(value.as_bytes());
///         Ok(())
///     }
///
///     fn decode(&self, bytes: &[u8]) -> Result<String, BoxError> {
///         Ok(str::from_utf8(bytes)?.to_owned())
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "the codec `{Self}` cannot encode `{V}`",
    note = "for JSON or MessagePack, a value needs `#[derive(serde::Serialize, serde::Deserialize)]`",
    note = "for any other value, give the cache a `.codec(…)` that implements `ValueCodec<{V}>`"
)]
pub trait ValueCodec<V>: Send + Sync + 'static {
    /// Names the encoding. An entry that was written under another name is a miss.
    fn name(&self) -> &str;

    /// Appends the value to `out`, and leaves what is already there alone.
    ///
    /// # Errors
    ///
    /// If the value cannot be encoded. The read then fails with [`BadValue`](crate::Error::BadValue).
    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<(), BoxError>;

    /// Reads a value that [`encode`](Self::encode) wrote.
    ///
    /// # Errors
    ///
    /// If the bytes are not such a value. The entry is then a miss.
    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError>;

    /// The built-in codecs can also read each other's entries, and look inside a value.
    #[doc(hidden)]
    fn serde_format(&self) -> Option<SerdeFormat> {
        None
    }
}

/// The built-in codecs for values that implement serde's traits. A process reads either,
/// whichever it writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Codec {
    /// JSON.
    #[default]
    Json,
    /// MessagePack with field names. It is smaller, and takes NaN and maps with any keys.
    MessagePack,
    /// Marks a [`StoredEntry`](crate::StoredEntry) that another [`ValueCodec`] wrote. It cannot
    /// encode or decode anything itself.
    Custom,
}

impl Codec {
    /// The value that `bytes` hold, such as those of a [`StoredEntry`](crate::StoredEntry).
    ///
    /// # Errors
    ///
    /// If the bytes are not such a value. The error is the parser's.
    pub fn decode<V: DeserializeOwned>(self, bytes: &[u8]) -> Result<V, BoxError> {
        match self {
            // Checking all the text at once is faster than the parser's check of each string.
            Self::Json => Ok(serde_json::from_str(str::from_utf8(bytes)?)?),
            Self::MessagePack => {
                let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
                reader.set_max_depth(MAX_DEPTH);
                Ok(V::deserialize(&mut reader)?)
            }
            Self::Custom => Err(NOT_A_CODEC.into()),
        }
    }

    pub(crate) fn serialize(
        self,
        value: &impl Serialize,
        out: &mut Vec<u8>,
    ) -> Result<(), BoxError> {
        match self {
            Self::Json => Ok(serde_json::to_writer(out, value)?),
            Self::MessagePack => Ok(rmp_serde::encode::write_named(out, value)?),
            Self::Custom => Err(NOT_A_CODEC.into()),
        }
    }
}

const NOT_A_CODEC: &str = "`Codec::Custom` only marks entries, and is no codec itself";

impl<V: Value> ValueCodec<V> for Codec {
    fn name(&self) -> &str {
        "serde"
    }

    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<(), BoxError> {
        self.serialize(value, out)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
        Self::decode(*self, bytes)
    }

    fn serde_format(&self) -> Option<SerdeFormat> {
        Some(SerdeFormat::new::<V>(*self))
    }
}

/// Stores bytes as they are, for values such as `Vec<u8>` and `bytes::Bytes`.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawBytes;

impl<V: AsRef<[u8]> + From<Vec<u8>>> ValueCodec<V> for RawBytes {
    fn name(&self) -> &str {
        "bytes"
    }

    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<(), BoxError> {
        out.extend_from_slice(value.as_ref());
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
        Ok(bytes.to_vec().into())
    }
}
