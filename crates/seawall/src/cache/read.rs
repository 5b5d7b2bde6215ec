//! The read path: local tier, gate, flight, and what to answer when the flight fails.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::flight::{Desk, Flight, Outcome, Purpose};
use super::held::{Entry, Held};
use super::loader::CallLoader;
use super::local::Standing;
use super::shared::Shared;
use super::{Key, Value};
use crate::clock::Moment;
use crate::key::Text;
use crate::stats::{Count, ReadKind};
use crate::{Error, Footing};

/// How long a caller that has a value waits for it to be checked again.
const RECHECK_WAIT: Duration = Duration::from_secs(1);
/// How long after a background refresh began, another may.
const REFRESH_RETRY: Duration = Duration::from_millis(100);

pub(super) type Answer<V> = Result<Option<Entry<V>>, Error>;

impl<K: Key, V: Value> Shared<K, V> {
    /// Answers from the local tier or the gate, if that needs no lock and no task.
    #[inline]
    pub fn read_quickly<R>(
        self: &Arc<Self>,
        text: &[u8],
        key: impl Fn() -> K,
        take: impl FnOnce(&Held<V>) -> Option<R>,
    ) -> Option<Option<R>> {
        let soon = Moment::soon();
        let is_trusted = self.coherence.trust.holds(soon);
        if is_trusted && let Some(answer) = self.local.hit(text, soon, take) {
            const ABSENCE: &[Count] = &[Count::LocalHits, Count::Absences];
            match answer {
                Some(_) => self
                    .counters
                    .add_read(&[Count::LocalHits], ReadKind::Hit, text),
                None => self.counters.add_read(ABSENCE, ReadKind::Unknown, text),
            }
            return Some(answer);
        }
        self.is_denied(text, key, is_trusted.then_some(soon))
            .then_some(None)
    }

    /// Resolves when flights may start: the first sync of a new process drops all that it holds.
    pub async fn prepare(&self) -> Result<(), Error> {
        if self.coherence.is_joining() {
            let limit = self.invalidator.wall.settings().timeout;
            let _ = timeout(limit, self.coherence.first_sync()).await;
        }
        match self.coherence.is_closed() {
            true => Err(Error::Closed),
            false => Ok(()),
        }
    }
}

/// One call for one key, past the quick path.
pub(super) struct Read<'a, K, V> {
    cache: &'a Arc<Shared<K, V>>,
    key: K,
    text: Text,
    loader: Option<CallLoader<V>>,
    /// A tick that covers every invalidation that this process knew of when the read began.
    began: Option<u64>,
    may_recheck: bool,
}

enum Step<V> {
    Answer(Option<Entry<V>>),
    Wait(Arc<Flight<V>>, Purpose),
}

impl<'a, K: Key, V: Value> Read<'a, K, V> {
    pub fn new(cache: &'a Arc<Shared<K, V>>, key: K, text: Text) -> Self {
        Self {
            cache,
            key,
            text,
            loader: None,
            began: None,
            may_recheck: true,
        }
    }

    pub async fn run(mut self, loader: Option<CallLoader<V>>) -> Answer<V> {
        self.loader = loader;
        self.cache.prepare().await?;
        let step = self.step(&mut Desk::open(self.cache));
        self.finish(step).await
    }

    /// Starts all the flights at one desk, so that they form one convoy.
    pub async fn run_together(cache: &'a Arc<Shared<K, V>>, reads: Vec<Self>) -> Vec<Answer<V>> {
        if let Err(error) = cache.prepare().await {
            return reads.iter().map(|_| Err(error.clone())).collect();
        }
        let finishing: Vec<_> = {
            let mut desk = Desk::open(cache);
            let begin = |mut read: Self| {
                let step = read.step(&mut desk);
                read.finish(step)
            };
            reads.into_iter().map(begin).collect()
        };
        join_all(finishing).await
    }

    async fn finish(mut self, mut step: Step<V>) -> Answer<V> {
        let counters = &self.cache.counters;
        let (count, kind) = match step {
            Step::Answer(_) => (Count::LocalHits, ReadKind::Hit),
            Step::Wait(..) => (Count::Misses, ReadKind::Miss),
        };
        counters.add(count, 1);
        let answer = loop {
            match step {
                Step::Answer(answer) => break Ok(answer),
                Step::Wait(flight, purpose) => {
                    if let Some(answer) = self.wait(&flight, purpose).await {
                        counters.add(Count::RedisHits, flight.is_redis_hit.load(Relaxed).into());
                        break answer;
                    }
                }
            }
            step = self.step(&mut Desk::open(self.cache));
        };
        let (counts, kind): (&[Count], _) = match &answer {
            Ok(None) => (&[Count::Absences], ReadKind::Unknown),
            Ok(Some(entry)) if entry.is_stale => (&[Count::StaleAnswers], kind),
            _ => (&[], kind),
        };
        counters.add_read(counts, kind, &self.text);
        answer
    }

    /// Answers with what is held, or else finds the flight to wait for.
    fn step(&mut self, desk: &mut Desk<'_, K, V>) -> Step<V> {
        let (cache, now) = (self.cache, Moment::now());
        let footing = cache.coherence.footing(now);
        if footing != Footing::Unsure {
            self.began.get_or_insert(cache.local.marks.tick());
        }

        let (mut purpose, mut has_expired) = (Purpose::Miss, false);
        if let Some((held, standing)) = cache.local.look(&self.text) {
            let may_answer = footing != Footing::Unsure;
            has_expired = now >= held.expires_at;
            if has_expired {
                if may_answer && now < cache.expiry.revalidating_until(&held) {
                    self.refresh_if_due(desk, now);
                    return Step::Answer(held.entry(now, true));
                }
            } else if self.is_current(&held, standing, footing, now) {
                self.refresh_if_due(desk, now);
                return Step::Answer(held.entry(now, false));
            } else if held.value.is_some() {
                let budget = &cache.loader.doorway(&self.key).budget;
                if may_answer && !(self.may_recheck && budget.has_spare()) {
                    return Step::Answer(held.entry(now, true));
                } else if self.may_recheck {
                    purpose = Purpose::Recheck;
                }
            }
        }

        let flight = match desk.attached(&self.text) {
            Some(flight) if self.may_join(desk, flight, footing) => {
                cache.counters.add(Count::MergedMisses, 1);
                Arc::clone(flight)
            }
            _ => {
                cache.counters.add(Count::Expiries, has_expired.into());
                desk.start(&self.key, &self.text, purpose, self.own_loader())
            }
        };
        Step::Wait(flight, purpose)
    }

    /// Gives `None` if the read has to look again.
    async fn wait(&mut self, flight: &Flight<V>, purpose: Purpose) -> Option<Answer<V>> {
        let (cache, marks) = (self.cache, &self.cache.local.marks);
        let landing = cache.loader.landing(&self.key, flight);
        let outcome = match purpose {
            Purpose::Recheck => {
                self.may_recheck = false;
                Box::pin(timeout(RECHECK_WAIT, landing)).await.ok()?
            }
            _ => landing.await,
        };

        // Tags are known only once a value is loaded, so a reader may have joined a flight that a
        // tag had already outdated. One that was there before the invalidation may have the value.
        let is_current =
            |held: &Held<V>| marks.standing(held.tags(), flight.tick) == Standing::Current;
        let was_there = self.began.is_none_or(|began| began <= flight.tick);
        let now = Moment::now();
        match outcome {
            Outcome::Fresh(held) if was_there || is_current(held) => {
                Some(Ok(held.entry(now, false)))
            }
            Outcome::Stale(held) if is_current(held) => {
                self.refresh(&mut Desk::open(cache));
                Some(Ok(held.entry(now, true)))
            }
            Outcome::Failed(error, backup) => {
                let backup = backup.as_ref().filter(|backup| is_current(backup));
                Some(self.make_do(error, backup))
            }
            _ => None,
        }
    }

    /// The answer when no new value can be had: a stale one, the fallback, or the error.
    fn make_do(&self, error: &Error, backup: Option<&Held<V>>) -> Answer<V> {
        let (cache, now) = (self.cache, Moment::now());
        match error {
            Error::Overloaded { .. } | Error::BreakerOpen { .. } => {
                cache.counters.add(Count::Refusals, 1);
            }
            Error::Load(_) | Error::Panicked | Error::TimedOut(_) => {}
            _ => return Err(error.clone()),
        }

        let may_use_local = cache.coherence.footing(now) != Footing::Unsure;
        let local = may_use_local
            .then(|| cache.local.look(&self.text))
            .flatten();
        let stale = (backup.into_iter())
            .chain(local.as_ref().map(|(held, _)| held))
            .filter(|held| now < cache.expiry.backup_until(held))
            .find_map(|held| held.entry(now, true));
        let fallback = || {
            Some(Entry {
                value: Arc::new(cache.hooks.fallback.as_ref()?(&self.key)?),
                age: Duration::ZERO,
                is_stale: true,
            })
        };
        stale
            .or_else(fallback)
            .map(Some)
            .ok_or_else(|| error.clone())
    }

    fn is_current(
        &self,
        held: &Held<V>,
        standing: Standing,
        footing: Footing,
        now: Moment,
    ) -> bool {
        let confirmed = match (footing, standing) {
            (Footing::Trusted, _) => return standing == Standing::Current,
            (Footing::Unsure, _) => return false,
            (Footing::CutOff, Standing::Current) => self.cache.coherence.trust.last_confirmed(),
            (Footing::CutOff, _) => Moment::PAST,
        };
        now < confirmed.max(held.loaded_at) + self.cache.expiry.outage_ttl
    }

    fn may_join(&self, desk: &Desk<'_, K, V>, flight: &Flight<V>, footing: Footing) -> bool {
        let local = &self.cache.local;
        // Without a local tier, the stale value that should answer meanwhile is only in Redis.
        if flight.purpose == Purpose::Refresh && !local.is_enabled {
            return false;
        }
        let is_cleared = local.marks.standing(&[], flight.tick) == Standing::Invalidated;
        !is_cleared && (footing != Footing::Unsure || desk.is_boarding(flight))
    }

    fn refresh_if_due(&self, desk: &mut Desk<'_, K, V>, now: Moment) {
        if (self.cache.local).take_refresh(&self.text, now, now + REFRESH_RETRY) {
            self.refresh(desk);
        }
    }

    fn refresh(&self, desk: &mut Desk<'_, K, V>) {
        desk.refresh(&self.key, &self.text, self.own_loader());
    }

    fn own_loader(&self) -> Option<CallLoader<V>> {
        self.loader.clone().filter(|loader| !loader.is_spent())
    }
}
