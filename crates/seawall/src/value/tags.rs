//! The tags that the user gives to keys and values.

use std::any::Any;

use super::{OfKey, OfValue};
use crate::Error;
use crate::key::ErasedKey;
use crate::store::{ALL_CACHES, Tag};

const MOST_TAGS: usize = 4096;

#[derive(Default)]
pub(crate) struct Tagging {
    pub of_key: OfKey<Vec<String>>,
    pub of_value: OfValue<Vec<String>>,
}

impl Tagging {
    /// Each of the user's tags counts twice: within this cache, and among all caches.
    pub(super) fn tags(
        &self,
        cache: &str,
        key: &ErasedKey,
        value: Option<&dyn Any>,
    ) -> Result<Vec<Tag>, Error> {
        let mut names = self.of_key.as_ref().map_or(Vec::new(), |tags| tags(key));
        let mut tags = Vec::new();
        match (&self.of_value, value) {
            (Some(of_value), Some(value)) => names.extend(of_value(key, value)),
            (Some(_), None) => tags.extend([cache, ALL_CACHES].map(Tag::any_user_tag)),
            (None, _) => {}
        }
        if names.len() > MOST_TAGS {
            let reason = format!("it has {} tags, and the limit is {MOST_TAGS}", names.len());
            return Err(Error::BadValue(reason));
        }
        for name in names {
            tags.extend([Tag::new(cache, &name), Tag::new(ALL_CACHES, &name)]);
        }
        Ok(tags)
    }
}
