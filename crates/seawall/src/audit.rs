//! Checks a few of the cache's answers against the database, on spare budget, to find writers that
//! do not invalidate: the gate's denials, and with `audit` its hits.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::clock::Moment;
use crate::gate::Gates;
use crate::key::{ErasedKey, SharedKey};
use crate::monitor::MonitoredCache;
use crate::origin::{LoadRequest, OriginClient};
use crate::stats::{Count, Samples};
use crate::store::{Header, StoreResult, Subject};
use crate::value::{CachedValue, Converter, FetchStart, Loaded};
use crate::{Alarm, AlarmKind, Attack, Error, Footing, Invalidator};

/// How long a writer may take between its commit and its invalidation.
const WRITER_GRACE: Duration = Duration::from_secs(3);

/// A cache, whatever its types.
pub(crate) trait Audited: MonitoredCache + 'static {
    fn invalidator(&self) -> &Invalidator;
    fn converter(&self) -> &Converter;
    fn gates(&self) -> &Gates;
    fn origin(&self, key: &ErasedKey) -> &Arc<OriginClient>;
    /// The key's value in memory, if it is known to be current.
    fn held(&self, key: &ErasedKey) -> Option<CachedValue>;
}

/// Checks in the background that a key which the gate has denied does not exist.
pub(crate) fn check_denial(cache: &Arc<impl Audited>, key: &SharedKey) {
    let runtime = cache.invalidator().wall.runtime();
    let (cache, key) = (Arc::clone(cache), Arc::clone(key));
    runtime.spawn(async move {
        let exists = async {
            load(&*cache, &key)
                .await
                .is_ok_and(|loaded| loaded.value.is_some())
        };
        if cache.gates().was_bypassed(&key.text, exists).await {
            let message =
                "the gate denied a key that exists: a writer inserts without invalidating";
            raise(
                &*cache,
                &key,
                AlarmKind::GateBypassed,
                Some(Attack::Penetration),
                message,
            );
        }
    });
}

/// Decides which hits are audited.
pub(crate) struct Audit {
    interval: Duration,
    next_at: AtomicU64,
}

impl Audit {
    /// With zero there are no audits.
    pub fn new(per_second: u32) -> Self {
        Self {
            interval: Duration::from_secs(1) / per_second.max(1),
            next_at: AtomicU64::new(if per_second == 0 { u64::MAX } else { 0 }),
        }
    }

    #[inline]
    pub fn is_due(&self, now: Moment) -> bool {
        now.to_nanos() >= self.next_at.load(Relaxed)
    }

    /// Audits this hit in the background, if an audit is due.
    pub fn sample(&self, cache: &Arc<impl Audited>, key: &SharedKey, cached: &CachedValue) {
        let now = Moment::soon();
        let postpone = |due| (due <= now.to_nanos()).then(|| (now + self.interval).to_nanos());
        if self.next_at.try_update(Relaxed, Relaxed, postpone).is_ok() {
            let audit = audit(Arc::clone(cache) as _, Arc::clone(key), cached.clone());
            cache.invalidator().wall.runtime().spawn(audit);
        }
    }
}

async fn audit(cache: Arc<dyn Audited>, key: SharedKey, cached: CachedValue) {
    let (cache, sampled_at) = (&*cache, Moment::now());
    let (converter, invalidator) = (cache.converter(), cache.invalidator());
    let loaded = load(cache, &key).await;
    let new =
        loaded.and_then(|loaded| converter.new_value(&key, loaded, None, FetchStart::default()));
    let Some(new) = new.ok().filter(|new| !new.is_built_from_stale) else {
        return;
    };
    cache.counters().add(Count::Audits, 1);
    let digest = |cached: &CachedValue| Some(converter.format.digest(cached.value.as_deref()?));
    if digest(&new.cached) == digest(&cached) {
        return;
    }

    // The row may have just been written, with its invalidation still on the way.
    tokio::time::sleep(WRITER_GRACE.saturating_add(invalidator.options.repeat_after)).await;
    if is_still_cached(cache, &key, sampled_at)
        .await
        .unwrap_or(false)
    {
        cache.counters().add(Count::AuditMismatches, 1);
        let message =
            "a cached value differs from the database: a writer changes rows without invalidating";
        raise(cache, &key, AlarmKind::MissedInvalidation, None, message);
        // If it is deferred, it is sent later.
        let _ = invalidator
            .send(Subject::Keys(vec![key.text.clone()]))
            .await;
    }
}

/// Whether a read would still be answered with a value that was loaded before `moment`.
async fn is_still_cached(
    cache: &dyn Audited,
    key: &SharedKey,
    moment: Moment,
) -> StoreResult<bool> {
    let (name, now) = (&cache.invalidator().cache, Moment::now());
    let coherence = cache.invalidator().wall.coherence();
    if coherence.footing(now) == Footing::Trusted
        && let Some(cached) = cache.held(key)
    {
        return Ok(cached.loaded_at <= moment && now < cached.expires_at);
    }
    let Some(store) = coherence.usable_store().map(|store| &**store) else {
        return Ok(false);
    };
    let snapshot = coherence.current_snapshot(store, name).await?;
    let entry = store
        .read(snapshot.run, name, &[&key.text])
        .await?
        .pop()
        .flatten();
    let Some((header, _)) = entry.as_deref().and_then(Header::decode) else {
        return Ok(false);
    };
    // The conversion of times errs early, by up to a round trip.
    let latest_load = snapshot.clock.local(header.loaded_at)
        + 2 * snapshot.clock.received.since(snapshot.clock.sent);
    let is_same = header.version == cache.version() && latest_load <= moment;
    Ok(is_same
        && coherence
            .validate(store, &snapshot, name, &[&header])
            .await?
            == [true])
}

/// Loads a key past both tiers, if the budget has room.
async fn load(cache: &dyn Audited, key: &SharedKey) -> Result<Loaded, Error> {
    let mut loads = cache
        .origin(key)
        .load(vec![LoadRequest::background(key, false)]);
    loads.pop().ok_or(Error::Closed)?.await
}

fn raise(
    cache: &dyn Audited,
    key: &SharedKey,
    kind: AlarmKind,
    looks_like: Option<Attack>,
    message: &str,
) {
    let alarm = Alarm::new(
        kind,
        looks_like,
        &cache.invalidator().cache,
        message.to_owned(),
    );
    let key = cache
        .counters()
        .samples_keys()
        .then(|| Samples::show(&key.text));
    cache
        .invalidator()
        .wall
        .monitor()
        .raise(alarm.with_keys(key));
}
