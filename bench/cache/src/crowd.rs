//! Many callers at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use tokio::task::JoinSet;

use crate::contenders::Contender;
use crate::keys::Keys;

/// Has `callers` tasks read each of `keys` once between them. Gives the seconds that it took, and
/// those of the slowest read.
pub async fn read_each<C: Contender>(
    cache: &C,
    keys: impl Into<Keys>,
    callers: usize,
) -> (f64, f64) {
    let keys = keys.into();
    let shared = Arc::new((AtomicU64::new(keys.ids.start), keys));
    let (began, mut tasks) = (Instant::now(), JoinSet::new());
    for _ in 0..callers {
        let (cache, shared) = (cache.clone(), shared.clone());
        tasks.spawn(async move {
            let ((next, keys), mut slowest) = (&*shared, 0_f64);
            while let id = next.fetch_add(1, Relaxed)
                && id < keys.ids.end
            {
                let (key, asked) = (keys.of(id), Instant::now());
                if let Err(error) = cache.get(&key).await {
                    panic!("{} failed: {error}", C::NAME);
                }
                slowest = slowest.max(asked.elapsed().as_secs_f64());
            }
            slowest
        });
    }
    let slowest = tasks.join_all().await.into_iter().fold(0.0, f64::max);
    (began.elapsed().as_secs_f64(), slowest)
}

/// Brings `keys` into both tiers.
pub async fn fill<C: Contender>(cache: &C, keys: impl Into<Keys>) {
    read_each(cache, keys, 64).await;
}
