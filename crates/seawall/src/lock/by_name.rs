//! A map from names to shared values, which forgets a name when nobody uses it.

use std::ops::Deref;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

type Table<T> = Mutex<HashMap<Arc<str>, Weak<Named<T>>>>;

/// One shared value for each name in use. A value is removed when its last user drops it.
pub(super) struct ByName<T>(Arc<Table<T>>);

pub(super) struct Named<T> {
    name: Arc<str>,
    table: Arc<Table<T>>,
    value: T,
}

impl<T: Default> ByName<T> {
    pub fn get_or_create(&self, name: &Arc<str>) -> Arc<Named<T>> {
        let mut table = self.0.lock();
        let entry = table.entry(name.clone()).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let named = Arc::new(Named {
                name: name.clone(),
                table: self.0.clone(),
                value: T::default(),
            });
            *entry = Arc::downgrade(&named);
            named
        })
    }

    pub fn get(&self, name: &str) -> Option<Arc<Named<T>>> {
        self.0.lock().get(name)?.upgrade()
    }

    /// Removes the name's value while it is still in use, so that later users get a new one.
    pub fn detach(&self, name: &str) -> Option<Arc<Named<T>>> {
        self.0.lock().remove(name)?.upgrade()
    }
}

impl<T> Default for ByName<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Deref for Named<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Named<T> {
    fn drop(&mut self) {
        let mut table = self.table.lock();
        // The name may have a new value by now.
        if let Some((name, current)) = table.remove_entry(&self.name)
            && current.strong_count() > 0
        {
            table.insert(name, current);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_forgotten_with_its_last_user() {
        let (names, name) = (ByName::<u8>::default(), "a".into());
        let (first, second) = (names.get_or_create(&name), names.get_or_create(&name));
        assert!(Arc::ptr_eq(&first, &second));
        drop((first, second));
        assert!(names.0.lock().is_empty());
    }

    #[test]
    fn a_detached_value_does_not_remove_its_successor() {
        let (names, name) = (ByName::<u8>::default(), "a".into());
        let old = names.get_or_create(&name);
        names.detach(&name);
        let new = names.get_or_create(&name);
        drop(old);
        assert!(Arc::ptr_eq(&new, &names.get_or_create(&name)));
    }
}
