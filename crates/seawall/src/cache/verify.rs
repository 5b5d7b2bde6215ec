//! Checks a few of the cache's answers against the database, on spare budget, to find writers that
//! do not invalidate: the gate's denials, and with `audit` its hits.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::local::Validity;
use super::state::CacheState;
use super::value::CachedValue;
use crate::clock::Moment;
use crate::gate::GateDecision;
use crate::key::SharedKey;
use crate::origin::{LoadRequest, Loaded};
use crate::stats::{Count, ReadKind, Samples};
use crate::store::{Header, StoreResult, Subject};
use crate::{Alarm, AlarmKind, Attack, Error, Footing};

/// How long a writer may take between its commit and its invalidation.
const WRITER_GRACE: Duration = Duration::from_secs(3);

/// Asks the gates. Now and then it has a denial checked in the background.
pub(super) fn is_denied(cache: &Arc<CacheState>, key: &SharedKey) -> bool {
    let now = Moment::soon();
    match cache
        .gates
        .decide(key, cache.coherence.trust.holds(now).then_some(now))
    {
        GateDecision::Pass => return false,
        GateDecision::Deny => {}
        GateDecision::DenyAndCheck => cache.spawn(check_denial(Arc::clone(cache), Arc::clone(key))),
    }
    cache
        .counters
        .add_read(&[Count::GateDenials], ReadKind::Unknown, &key.text);
    true
}

async fn check_denial(cache: Arc<CacheState>, key: SharedKey) {
    let exists = async {
        load(&cache, &key)
            .await
            .is_ok_and(|loaded| loaded.value.is_some())
    };
    if cache.gates.was_bypassed(&key.text, exists).await {
        let message = "the gate denied a key that exists: a writer inserts without invalidating";
        raise(
            &cache,
            &key,
            AlarmKind::GateBypassed,
            Some(Attack::Penetration),
            message,
        );
    }
}

/// Decides which hits are audited.
pub(super) struct Audit {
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
    pub fn sample(&self, cache: &Arc<CacheState>, key: &SharedKey, cached: &CachedValue) {
        let now = Moment::soon();
        let postpone = |due| (due <= now.to_nanos()).then(|| (now + self.interval).to_nanos());
        if self.next_at.try_update(Relaxed, Relaxed, postpone).is_ok() {
            cache.spawn(audit(Arc::clone(cache), Arc::clone(key), cached.clone()));
        }
    }
}

async fn audit(cache: Arc<CacheState>, key: SharedKey, cached: CachedValue) {
    let sampled_at = Moment::now();
    let loaded = load(&cache, &key).await;
    let new =
        loaded.and_then(|loaded| cache.new_value(&key, loaded, (None, None), cache.fetch_start()));
    let Some(new) = new.ok().filter(|new| !new.is_built_from_stale) else {
        return;
    };
    cache.counters.add(Count::Audits, 1);
    let digest = |cached: &CachedValue| {
        cached
            .value
            .as_deref()
            .map(|value| cache.format.digest(value))
    };
    if digest(&new.cached) == digest(&cached) {
        return;
    }

    // The row may have just been written, with its invalidation still on the way.
    tokio::time::sleep(WRITER_GRACE.saturating_add(cache.invalidator.options.repeat_after)).await;
    if is_still_cached(&cache, &key, sampled_at)
        .await
        .unwrap_or(false)
    {
        cache.counters.add(Count::AuditMismatches, 1);
        let message =
            "a cached value differs from the database: a writer changes rows without invalidating";
        raise(&cache, &key, AlarmKind::MissedInvalidation, None, message);
        // If it is deferred, it is sent later.
        let _ = cache
            .invalidator
            .send(Subject::Keys(vec![key.text.clone()]))
            .await;
    }
}

/// Whether a read would still be answered with a value that was loaded before `moment`.
async fn is_still_cached(cache: &CacheState, key: &SharedKey, moment: Moment) -> StoreResult<bool> {
    let (coherence, now) = (&cache.coherence, Moment::now());
    if coherence.footing(now) == Footing::Trusted
        && let Some((cached, Validity::Current)) = cache.local.get(key)
    {
        return Ok(cached.loaded_at <= moment && now < cached.expires_at);
    }
    let Some(store) = coherence.usable_store().map(|store| &**store) else {
        return Ok(false);
    };
    let snapshot = coherence
        .log_snapshot(store, store.run().await?, &cache.name)
        .await?;
    let entry = store
        .read(snapshot.run, &cache.name, &[&key.text])
        .await?
        .pop()
        .flatten();
    let Some((header, _)) = entry.as_deref().and_then(Header::decode) else {
        return Ok(false);
    };
    // The conversion of times errs early, by up to a round trip.
    let latest_load = snapshot.clock.local(header.loaded_at)
        + 2 * snapshot.clock.received.since(snapshot.clock.sent);
    let is_same = header.version == cache.version && latest_load <= moment;
    Ok(is_same
        && coherence
            .validate(store, &snapshot, &cache.name, &[&header])
            .await?
            == [true])
}

/// Loads a key past both tiers, if the budget has room.
async fn load(cache: &CacheState, key: &SharedKey) -> Result<Loaded, Error> {
    let mut loads = cache.origin(key).load(vec![LoadRequest::background(key)]);
    loads.pop().ok_or(Error::Closed)?.await
}

fn raise(
    cache: &CacheState,
    key: &SharedKey,
    kind: AlarmKind,
    looks_like: Option<Attack>,
    message: &str,
) {
    let alarm = Alarm::new(kind, looks_like, &cache.name, message.to_owned());
    let key = cache
        .counters
        .samples_keys()
        .then(|| Samples::show(&key.text));
    cache.invalidator.wall.monitor().raise(alarm.with_keys(key));
}
