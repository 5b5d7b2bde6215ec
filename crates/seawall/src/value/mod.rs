//! A cached value: how long it lives, what ends it early, and how it becomes an entry and comes back.
//!
//! Nothing here waits or shares state with a read. The read path hands a [`Converter`] an entry from
//! Redis or a row from the loader, and gets a [`CachedValue`].

mod cached;
mod convert;
mod dependencies;
mod lifetime;
mod tags;

use std::any::Any;

pub(crate) use cached::CachedValue;
pub use cached::Entry;
pub(crate) use convert::{Converter, FetchStart, Loaded, ValueSettings};
pub(crate) use dependencies::Dependencies;
pub use lifetime::Jitter;
pub(crate) use lifetime::{Expiry, refresh_moment, refresh_window};

use crate::key::ErasedKey;

/// A function that the user may have given, of a key and its value or of a key alone.
type OfValue<T> = Option<Box<dyn Fn(&ErasedKey, &dyn Any) -> T + Send + Sync>>;
pub(crate) type OfKey<T> = Option<Box<dyn Fn(&ErasedKey) -> T + Send + Sync>>;
