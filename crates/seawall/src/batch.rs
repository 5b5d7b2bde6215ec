//! Collects work from many callers, so that one task can do it in batches.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

/// A queue that has at most one consumer, which exists only while there is work.
pub(crate) struct Batcher<T>(Arc<Mutex<State<T>>>);

struct State<T> {
    items: VecDeque<T>,
    has_consumer: bool,
}

/// The right to take items from a [`Batcher`].
///
/// If it is dropped early, as when the runtime stops, it drops the items that are left. Their
/// callers then get an error and do not hang.
pub(crate) struct Consumer<T>(Option<Arc<Mutex<State<T>>>>);

impl<T> Default for Batcher<T> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(State {
            items: VecDeque::new(),
            has_consumer: false,
        })))
    }
}

impl<T> Batcher<T> {
    /// Queues items, which stay next to each other. If nobody is consuming, it returns the
    /// consumer, for which the caller must spawn a task.
    #[must_use]
    pub(crate) fn push(&self, items: impl IntoIterator<Item = T>) -> Option<Consumer<T>> {
        let mut state = self.0.lock();
        state.items.extend(items);
        if state.has_consumer || state.items.is_empty() {
            return None;
        }
        state.has_consumer = true;
        Some(Consumer(Some(Arc::clone(&self.0))))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.lock().items.len()
    }
}

impl<T> Consumer<T> {
    /// Looks at the queued items. If there are none, the consumer's work is over: this returns
    /// `None`, and the next push makes a new consumer.
    pub(crate) fn peek<R>(&mut self, look: impl FnOnce(&VecDeque<T>) -> R) -> Option<R> {
        let mut state = self.0.as_ref()?.lock();
        if !state.items.is_empty() {
            return Some(look(&state.items));
        }
        state.has_consumer = false;
        drop(state);
        self.0 = None;
        None
    }

    /// Takes up to `most` items, the oldest first. It returns `None` when [`peek`](Self::peek) does.
    pub(crate) fn take(&mut self, most: usize) -> Option<Vec<T>> {
        let count = self.peek(|items| items.len().min(most))?;
        Some(self.0.as_ref()?.lock().items.drain(..count).collect())
    }

    /// Takes all items, and ends the consumer's work.
    pub(crate) fn take_all(mut self) -> Vec<T> {
        let Some(state) = self.0.take() else {
            return Vec::new();
        };
        let mut state = state.lock();
        state.has_consumer = false;
        std::mem::take(&mut state.items).into()
    }
}

impl<T> Drop for Consumer<T> {
    fn drop(&mut self) {
        // The items are dropped outside the lock, because dropping one may push another.
        while self.take(usize::MAX).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_is_one_consumer_until_the_queue_is_empty() {
        let batcher = Batcher::default();
        let mut consumer = batcher.push([1, 2, 3]).unwrap();
        assert_eq!(consumer.take(2), Some(vec![1, 2]));
        assert!(batcher.push([4]).is_none());
        assert_eq!(consumer.take(9), Some(vec![3, 4]));
        assert_eq!(consumer.take(9), None);

        drop(batcher.push([5]).unwrap());
        assert_eq!(batcher.push([6]).unwrap().take(9), Some(vec![6]));
    }
}
