//! Keys: what they must be, and how they are named and told apart without their type.
//!
//! A key's *text form* names its entry in memory, in Redis and in the log. Two keys that are not
//! equal can have the same text form, such as `42` and `"42"` in an untagged enum. So an entry also
//! carries its key's *fingerprint*, and answers only a key that has the same one.

mod borrowed;
mod columns;
mod fingerprint;
mod notation;
mod parse;
mod reader;
mod shape;
mod text;

use std::any::Any;
use std::hash::Hash;
use std::sync::Arc;

pub use borrowed::AsKey;
use fingerprint::fingerprint;
pub(crate) use fingerprint::{has_unique_text, local_fingerprint};
pub(crate) use reader::from_text;
use serde::Serialize;
pub use shape::KeyShape;
pub(crate) use text::{BorrowedText, MAX_KEY_BYTES, Text, text, with_text};

use crate::Error;

/// What a cache's keys must be. Integers, strings, tuples, and structs and enums of those all are.
///
/// Equal keys must serialize alike, and must hash alike in every process, as derived code does.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a cache's key",
    note = "a key needs `#[derive(Clone, PartialEq, Eq, Hash, serde::Serialize)]`",
    note = "use a `BTreeSet` or `BTreeMap` in place of a `HashSet` or `HashMap`, and an integer in place of a float"
)]
pub trait Key: Serialize + Hash + Eq + Clone + Send + Sync + 'static {}

impl<T: Serialize + Hash + Eq + Clone + Send + Sync + 'static> Key for T {}

/// A key of any type, with its text form and its fingerprint.
pub(crate) struct ErasedKey<T: ?Sized = dyn AnyKey> {
    pub text: Text,
    /// Its [`local_fingerprint`].
    pub fingerprint: u64,
    typed: T,
}

pub(crate) type SharedKey = Arc<ErasedKey>;

pub(crate) trait AnyKey: Any + Send + Sync {
    fn shape(&self) -> KeyShape;
    fn stored_fingerprint(&self) -> u64;
}

impl<K: Key> AnyKey for K {
    fn shape(&self) -> KeyShape {
        KeyShape::of_key(self)
    }

    fn stored_fingerprint(&self) -> u64 {
        fingerprint(self)
    }
}

impl ErasedKey {
    #[inline(never)]
    pub(crate) fn new<K: Key>(typed: K) -> Result<SharedKey, Error> {
        Ok(Arc::new(ErasedKey {
            text: text(&typed)?,
            fingerprint: local_fingerprint(&typed),
            typed,
        }))
    }

    pub(crate) fn typed<K: 'static>(&self) -> &K {
        let typed: &dyn Any = &self.typed;
        typed.downcast_ref().expect("a cache has keys of one type")
    }

    pub(crate) fn shape(&self) -> KeyShape {
        self.typed.shape()
    }

    /// The fingerprint for Redis, which also covers the order of the fields in the key's `shape`.
    pub(crate) fn stored_fingerprint(&self, shape: &KeyShape) -> u64 {
        self.typed.stored_fingerprint() ^ shape.field_order()
    }

    /// The text form for a message, in quotes and with special characters escaped.
    pub(crate) fn quoted(&self) -> String {
        format!("{:?}", String::from_utf8_lossy(&self.text))
    }
}
