//! One entry of the log, and its stored form. See `docs/formats.md`.

use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::Tag;
use crate::key::Text;

const FORMAT: u8 = 1;

#[derive(Debug, PartialEq)]
pub(crate) struct Change {
    pub cache: Arc<str>,
    pub subject: Subject,
}

/// What a change invalidates.
#[derive(Debug, PartialEq)]
pub(crate) enum Subject {
    Keys(Vec<Text>),
    Tags(Vec<Tag>),
    Everything,
}

impl Change {
    /// A change, with its keys split so that no part holds Redis up.
    pub(crate) fn parts(cache: &Arc<str>, subject: Subject) -> Vec<Arc<Self>> {
        match subject {
            Subject::Keys(keys) => Self::of_keys(cache, keys, 128 * 1024),
            subject => vec![Self::new(cache, subject)],
        }
    }

    /// Changes that each weigh less than `bytes`, their last key aside.
    pub(crate) fn of_keys(cache: &Arc<str>, keys: Vec<Text>, bytes: usize) -> Vec<Arc<Self>> {
        let (mut parts, mut pending, mut weight) = (Vec::new(), Vec::new(), 0);
        for key in keys {
            weight += key_weight(&key);
            pending.push(key);
            if weight >= bytes {
                parts.push(Self::new(
                    cache,
                    Subject::Keys(std::mem::take(&mut pending)),
                ));
                weight = 0;
            }
        }
        if !pending.is_empty() {
            parts.push(Self::new(cache, Subject::Keys(pending)));
        }
        parts
    }

    pub(crate) fn new(cache: &Arc<str>, subject: Subject) -> Arc<Self> {
        let cache = Arc::clone(cache);
        Arc::new(Self { cache, subject })
    }

    pub(crate) fn keys(&self) -> &[Text] {
        match &self.subject {
            Subject::Keys(keys) => keys,
            _ => &[],
        }
    }

    /// The user's tags that it invalidates.
    pub(crate) fn tags(&self) -> &[Tag] {
        match &self.subject {
            Subject::Tags(tags) => tags,
            _ => &[],
        }
    }

    /// The tags by which it invalidates the values that depend on its cache.
    pub(crate) fn dependency_tags(&self) -> impl Iterator<Item = Tag> {
        let cache = Tag::whole_cache(&self.cache);
        let broadest = match self.subject {
            Subject::Everything => cache,
            _ => cache.any_invalidation(),
        };
        self.keys()
            .iter()
            .map(move |key| cache.key(key))
            .chain([broadest])
    }

    /// About how many bytes it takes in memory.
    pub(crate) fn weight(&self) -> usize {
        200 + self.keys().iter().map(key_weight).sum::<usize>()
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        let kind = match &self.subject {
            Subject::Everything => 0,
            Subject::Keys(keys) => {
                for key in keys {
                    body.put_u16(key.len() as u16);
                    body.put_slice(key);
                }
                1
            }
            Subject::Tags(tags) => {
                tags.iter().for_each(|tag| body.put_u64(tag.0));
                2
            }
        };
        let head = [FORMAT, kind, self.cache.len() as u8];
        let body_length = (body.len() as u32).to_be_bytes();
        [&head, self.cache.as_bytes(), &body_length, &body].concat()
    }

    /// Decodes changes that stand one after another; `None` if any is damaged or of a later format.
    pub(crate) fn decode_all(mut bytes: &[u8]) -> Option<Vec<Self>> {
        let mut changes = Vec::new();
        while !bytes.is_empty() {
            let &[FORMAT, kind, cache_length] = bytes.split_off(..3)? else {
                return None;
            };
            let cache = str::from_utf8(bytes.split_off(..cache_length.into())?).ok()?;
            let body_length = bytes.try_get_u32().ok()?;
            let body = bytes.split_off(..body_length as usize)?;
            let subject = match kind {
                0 => Subject::Everything,
                1 => Subject::Keys(decode_keys(body)?),
                2 => Subject::Tags(Tag::decode_all(body)),
                _ => return None,
            };
            let cache = cache.into();
            changes.push(Self { cache, subject });
        }
        Some(changes)
    }
}

fn key_weight(key: &Text) -> usize {
    key.len() + 64
}

fn decode_keys(mut body: &[u8]) -> Option<Vec<Text>> {
    let mut keys = Vec::new();
    while !body.is_empty() {
        let length = body.try_get_u16().ok()?;
        keys.push(Text::from(body.split_off(..length.into())?));
    }
    Some(keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &[u8] = b"\x01\x01\x01a\0\0\0\x06\0\x0242\0\0\
        \x01\x02\x01b\0\0\0\x08\0\0\0\0\0\0\0\x07\
        \x01\x00\x01c\0\0\0\0";

    #[test]
    fn format_1_is_pinned() {
        let keys = vec![Text::from(&b"42"[..]), Text::new()];
        let changes = [
            ("a", Subject::Keys(keys)),
            ("b", Subject::Tags(vec![Tag(7)])),
            ("c", Subject::Everything),
        ]
        .map(|(cache, subject)| Change {
            cache: cache.into(),
            subject,
        });
        assert_eq!(changes.each_ref().map(Change::encode).concat(), SAMPLE);
        assert_eq!(Change::decode_all(SAMPLE).unwrap(), changes);
    }

    #[test]
    fn damaged_bytes_never_decode_to_the_same_changes() {
        let whole = Change::decode_all(SAMPLE);
        for index in 0..SAMPLE.len() {
            let mut damaged = SAMPLE.to_vec();
            damaged[index] ^= 0xff;
            assert_ne!(Change::decode_all(&damaged), whole);
            assert_ne!(Change::decode_all(&SAMPLE[..index]), whole);
        }
    }

    #[test]
    fn fuzzed_changes_do_no_harm() {
        crate::fuzz::survives(&[SAMPLE], Change::decode_all);
    }
}
