//! Many callers at once.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::task::JoinSet;

use crate::contenders::Contender;
use crate::database::key_of;

/// Has `callers` tasks read each of `ids` once between them, and counts the errors.
pub async fn read_each<C: Contender>(cache: &C, ids: Range<u64>, callers: usize) -> u64 {
    let next = Arc::new(AtomicU64::new(ids.start));
    let mut tasks = JoinSet::new();
    for _ in 0..callers {
        let (cache, next) = (cache.clone(), next.clone());
        tasks.spawn(async move {
            let mut errors = 0;
            loop {
                let id = next.fetch_add(1, Relaxed);
                if id >= ids.end {
                    return errors;
                }
                errors += u64::from(cache.get(&key_of(id)).await.is_err());
            }
        });
    }
    tasks.join_all().await.into_iter().sum()
}

/// Brings `ids` into both tiers.
pub async fn fill<C: Contender>(cache: &C, ids: Range<u64>) {
    assert_eq!(read_each(cache, ids, 64).await, 0, "{} failed", C::NAME);
}
