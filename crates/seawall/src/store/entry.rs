//! The stored form of an entry: a header, then the encoded value. See `docs/formats.md`.

use bytes::{Buf, BufMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{LogPosition, Tag};
use crate::Error;

const MAX_VALUE_BYTES: usize = 32 * 1024 * 1024;
pub(crate) const MAX_TAGS: usize = 4096;
/// JSON's limit. MessagePack's own is deep enough to overflow a stack.
const MAX_DEPTH: usize = 128;

const FORMAT: u8 = 1;
const FIXED_BYTES: usize = 44;

/// How values are written to Redis. A process reads either, whichever it writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Codec {
    /// JSON.
    #[default]
    Json,
    /// MessagePack with field names: smaller, and it takes NaN and maps with any keys.
    MessagePack,
}

impl Codec {
    pub(crate) fn encode(self, value: &impl Serialize, out: &mut Vec<u8>) -> Result<(), Error> {
        let start = out.len();
        match self {
            Self::Json => serde_json::to_writer(&mut *out, value).map_err(|e| e.to_string()),
            Self::MessagePack => {
                rmp_serde::encode::write_named(out, value).map_err(|e| e.to_string())
            }
        }
        .map_err(Error::BadValue)?;

        match out.len() - start {
            ..=MAX_VALUE_BYTES => Ok(()),
            size => Err(Error::BadValue(format!(
                "it encodes to {size} bytes, and the limit is {MAX_VALUE_BYTES}"
            ))),
        }
    }

    /// The value that `bytes` hold, such as those of a [`StoredEntry`](crate::StoredEntry).
    pub fn decode<V: DeserializeOwned>(self, bytes: &[u8]) -> Option<V> {
        match self {
            Self::Json => serde_json::from_slice(bytes).ok(),
            Self::MessagePack => {
                let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
                reader.set_max_depth(MAX_DEPTH);
                V::deserialize(&mut reader).ok()
            }
        }
    }
}

/// Times are microseconds since 1970 on the server's clock.
#[derive(Debug, PartialEq)]
pub(crate) struct Header {
    /// `None` for an absence, which has no value.
    pub codec: Option<Codec>,
    pub version: u32,
    /// Where the log stood before the load began.
    pub stamp: LogPosition,
    pub loaded_at: u64,
    /// `u64::MAX` for never.
    pub expires_at: u64,
    pub load_micros: u32,
    pub tags: Vec<Tag>,
}

impl Header {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(512);
        out.put_u8(FORMAT);
        out.put_u8(match self.codec {
            None => 0,
            Some(Codec::Json) => 1,
            Some(Codec::MessagePack) => 2,
        });
        out.put_u16(self.tags.len() as u16);
        out.put_u32(self.version);
        out.put_u64(self.stamp.epoch);
        out.put_u64(self.stamp.position);
        out.put_u64(self.loaded_at);
        out.put_u64(self.expires_at);
        out.put_u32(self.load_micros);
        self.tags.iter().for_each(|tag| out.put_u64(tag.0));
        out
    }

    /// Splits an entry into its header and its encoded value.
    pub(crate) fn decode(entry: &[u8]) -> Option<(Self, &[u8])> {
        let (mut fixed, rest) = entry.split_at_checked(FIXED_BYTES)?;
        let codec = match (fixed.get_u8(), fixed.get_u8()) {
            (FORMAT, 0) => None,
            (FORMAT, 1) => Some(Codec::Json),
            (FORMAT, 2) => Some(Codec::MessagePack),
            _ => return None,
        };
        let (tags, value) = rest.split_at_checked(usize::from(fixed.get_u16()) * 8)?;
        let header = Self {
            codec,
            version: fixed.get_u32(),
            stamp: LogPosition {
                epoch: fixed.get_u64(),
                position: fixed.get_u64(),
            },
            loaded_at: fixed.get_u64(),
            expires_at: fixed.get_u64(),
            load_micros: fixed.get_u32(),
            tags: Tag::decode_all(tags),
        };
        Some((header, value))
    }
}

/// The first bytes of an entry, which tell it from any other that the key has held.
pub(crate) fn identity(entry: &[u8]) -> &[u8] {
    &entry[..entry.len().min(FIXED_BYTES)]
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &[u8] = b"\x01\x01\0\x01\0\0\0\x02\
        \0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\x06\0\0\0\x07\
        \0\0\0\0\0\0\0\x08\"value\"";

    #[test]
    fn format_1_is_pinned() {
        let header = Header {
            codec: Some(Codec::Json),
            version: 2,
            stamp: LogPosition {
                epoch: 3,
                position: 4,
            },
            loaded_at: 5,
            expires_at: 6,
            load_micros: 7,
            tags: vec![Tag(8)],
        };
        let mut entry = header.encode();
        Codec::Json.encode(&"value", &mut entry).unwrap();
        assert_eq!(entry, SAMPLE);
        assert_eq!(Header::decode(SAMPLE), Some((header, &b"\"value\""[..])));
    }

    #[test]
    fn a_cut_header_or_a_later_format_does_not_decode() {
        for length in 0..FIXED_BYTES + 8 {
            assert_eq!(Header::decode(&SAMPLE[..length]), None);
        }
        assert_eq!(Header::decode(&[&[2], &SAMPLE[1..]].concat()), None);
    }

    #[test]
    fn fuzzed_entries_do_no_harm() {
        let value = serde_json::json!({ "id": 7, "parts": [1.5, null, "é", { "a": [[true]] }] });
        let samples = [Codec::Json, Codec::MessagePack].map(|codec| {
            let (mut header, _) = Header::decode(SAMPLE).unwrap();
            header.codec = Some(codec);
            let mut entry = header.encode();
            codec.encode(&value, &mut entry).unwrap();
            entry
        });
        crate::fuzz::survives(&[&samples[0], &samples[1]], |entry| {
            let (header, encoded) = Header::decode(entry)?;
            header.codec?.decode::<serde_json::Value>(encoded)
        });
    }
}
