//! The stored form of an entry: a header, then the encoded value. See `docs/formats.md`.

use bytes::{Buf, BufMut};

use super::{ALL_CACHES, LogPosition, Tag};
use crate::Codec;

const FORMAT: u8 = 2;
/// The fields that every format begins with. They tell an entry from any other of its key.
pub(super) const IDENTITY_BYTES: usize = 44;

/// Times are microseconds since 1970 on the server's clock, and `u64::MAX` is never.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Header {
    /// `None` for an absence, which has no value.
    pub codec: Option<Codec>,
    pub version: u32,
    /// Where the log stood before the load began.
    pub stamp: LogPosition,
    pub loaded_at: u64,
    pub expires_at: u64,
    pub load_micros: u32,
    /// After this the value must not be served, not even as a stale one.
    pub deadline: u64,
    /// `None` in an entry of format 1.
    pub fingerprints: Option<Fingerprints>,
    pub is_compressed: bool,
    pub tags: Vec<Tag>,
}

/// What an entry was written for. For a reader with another key or type, it is a miss.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Fingerprints {
    pub key: u64,
    pub value_shape: u64,
}

impl Header {
    /// The bytes that a header with this many tags takes.
    pub(crate) fn length(tags: usize) -> usize {
        IDENTITY_BYTES + 25 + 8 * tags
    }

    /// Fills `out`, which has the header's [`length`](Self::length).
    pub(crate) fn write(&self, mut out: &mut [u8]) {
        out.put_u8(FORMAT);
        out.put_u8(match self.codec {
            None => 0,
            Some(Codec::Json) => 1,
            Some(Codec::MessagePack) => 2,
            Some(Codec::Custom) => 3,
        });
        out.put_u16(self.tags.len() as u16);
        out.put_u32(self.version);
        out.put_u64(self.stamp.epoch);
        out.put_u64(self.stamp.position);
        out.put_u64(self.loaded_at);
        out.put_u64(self.expires_at);
        out.put_u32(self.load_micros);
        out.put_u64(self.deadline);
        let fingerprints = self.fingerprints.unwrap_or_default();
        out.put_u64(fingerprints.key);
        out.put_u64(fingerprints.value_shape);
        out.put_u8(self.is_compressed.into());
        self.tags.iter().for_each(|tag| out.put_u64(tag.0));
    }

    /// An entry with this header and this encoded value.
    pub(crate) fn with_value(&self, value: &[u8]) -> Vec<u8> {
        let mut entry = vec![0; Self::length(self.tags.len())];
        self.write(&mut entry);
        entry.extend_from_slice(value);
        entry
    }

    /// Splits an entry into its header and its encoded value.
    pub(crate) fn decode(mut entry: &[u8]) -> Option<(Self, &[u8])> {
        let (mut header, format, tag_count) =
            Self::decode_identity(entry.split_off(..IDENTITY_BYTES)?)?;
        if format == FORMAT {
            header.deadline = entry.try_get_u64().ok()?;
            header.fingerprints = Some(Fingerprints {
                key: entry.try_get_u64().ok()?,
                value_shape: entry.try_get_u64().ok()?,
            });
            header.is_compressed = entry.try_get_u8().ok()? == 1;
        }
        header.tags = Tag::decode_all(entry.split_off(..8 * tag_count)?);
        // Format 1 has no tags of the namespace, so the invalidation of any of those ends it.
        if format == 1 && tag_count > 0 {
            header.tags.push(Tag::any_user_tag(ALL_CACHES));
        }
        Some((header, entry))
    }

    /// Where the log stood before the load of the entry that begins with these bytes.
    pub(crate) fn stamp_of(identity: &[u8]) -> Option<LogPosition> {
        Some(
            Self::decode_identity(identity.get(..IDENTITY_BYTES)?)?
                .0
                .stamp,
        )
    }

    /// Returns the header so far, the format, and the number of tags.
    fn decode_identity(mut bytes: &[u8]) -> Option<(Self, u8, usize)> {
        let format = Some(bytes.get_u8()).filter(|format| (1..=FORMAT).contains(format))?;
        let codec = match bytes.get_u8() {
            0 => None,
            1 => Some(Codec::Json),
            2 => Some(Codec::MessagePack),
            3 => Some(Codec::Custom),
            _ => return None,
        };
        let tag_count = bytes.get_u16().into();
        let header = Self {
            codec,
            version: bytes.get_u32(),
            stamp: LogPosition {
                epoch: bytes.get_u64(),
                position: bytes.get_u64(),
            },
            loaded_at: bytes.get_u64(),
            expires_at: bytes.get_u64(),
            load_micros: bytes.get_u32(),
            deadline: u64::MAX,
            ..Self::default()
        };
        Some((header, format, tag_count))
    }
}

/// The first bytes of an entry, which tell it from any other that the key has held.
pub(crate) fn identity(entry: &[u8]) -> &[u8] {
    &entry[..entry.len().min(IDENTITY_BYTES)]
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &[u8] = b"\x01\x01\0\x01\0\0\0\x02\
        \0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\x06\0\0\0\x07\
        \0\0\0\0\0\0\0\x08\"value\"";
    const FORMAT_2: &[u8] = b"\x02\x01\0\x01\0\0\0\x02\
        \0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\x06\0\0\0\x07\
        \0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\x0a\0\0\0\0\0\0\0\x0b\x01\
        \0\0\0\0\0\0\0\x08\"value\"";
    const VALUE: &[u8] = b"\"value\"";

    #[test]
    fn both_formats_are_pinned() {
        let mut header = Header {
            codec: Some(Codec::Json),
            version: 2,
            stamp: LogPosition {
                epoch: 3,
                position: 4,
            },
            loaded_at: 5,
            expires_at: 6,
            load_micros: 7,
            deadline: u64::MAX,
            tags: vec![Tag(8), Tag::any_user_tag(ALL_CACHES)],
            ..Header::default()
        };
        assert_eq!(Header::decode(FORMAT_1).unwrap().0, header);
        assert_eq!(Header::decode(FORMAT_1).unwrap().1, VALUE);

        let (key, value_shape) = (10, 11);
        header.fingerprints = Some(Fingerprints { key, value_shape });
        (header.deadline, header.is_compressed, header.tags) = (9, true, vec![Tag(8)]);
        assert_eq!(header.with_value(VALUE), FORMAT_2);
        assert_eq!(Header::decode(FORMAT_2), Some((header, VALUE)));
    }

    #[test]
    fn a_cut_header_or_a_later_format_does_not_decode() {
        for length in 0..Header::length(1) {
            assert_eq!(Header::decode(&FORMAT_2[..length]), None);
        }
        assert_eq!(Header::decode(&[&[3], &FORMAT_2[1..]].concat()), None);
    }

    #[test]
    fn fuzzed_entries_do_no_harm() {
        crate::fuzz::survives(&[FORMAT_1, FORMAT_2], |entry| {
            Some(Header::decode(entry)?.0)
        });
    }
}
