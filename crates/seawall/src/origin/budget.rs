//! Decides which loads may run now, which wait, and which are refused.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::coop::unconstrained;
use tokio::time::{sleep, timeout};

use super::breaker::Breaker;
use super::depth::{DEEPEST, Depth};
use super::{Origin, OriginStats};
use crate::Error;
use crate::clock::Moment;
use crate::rate_limiter::RateLimiter;

const BURST: Duration = Duration::from_millis(100);

pub(crate) struct Budget {
    pub origin: Origin,
    pub(super) breaker: Breaker,
    seats: Arc<Semaphore>,
    /// One seat for each depth from 1. See [`super::depth`].
    reserves: Vec<Arc<Semaphore>>,
    /// How many reads this origin's loaders are waiting for.
    pub(super) waiting_loaders: watch::Sender<usize>,
    /// Lets only the first of the queue wait for a seat, so that deep loads can pass the rest.
    turnstile: Semaphore,
    background: Arc<Semaphore>,
    queue: Semaphore,
    pace: RateLimiter,
}

/// The right to run one load.
pub(super) struct Permit {
    _seat: OwnedSemaphorePermit,
    _background: Option<OwnedSemaphorePermit>,
}

impl Budget {
    pub(crate) fn new(origin: Origin) -> Self {
        Self {
            breaker: Breaker::new(Arc::clone(&origin.name)),
            reserves: (0..DEEPEST).map(|_| Arc::new(Semaphore::new(1))).collect(),
            waiting_loaders: watch::Sender::new(0),
            turnstile: Semaphore::new(1),
            seats: Arc::new(Semaphore::new(origin.max_concurrent)),
            background: Arc::new(Semaphore::new(origin.background_share())),
            queue: Semaphore::new(origin.max_queued.min(Semaphore::MAX_PERMITS)),
            pace: RateLimiter::new(BURST),
            origin,
        }
    }

    /// Whether a background load could begin now.
    pub(crate) fn has_spare(&self) -> bool {
        let semaphores = [&*self.background, &self.turnstile, &self.seats];
        let is_free = semaphores.iter().all(|s| s.available_permits() > 0);
        is_free && self.breaker.check().is_ok()
    }

    /// For a background load, which never waits. It gets nothing while a caller does.
    pub(super) fn admit_if_spare(&self) -> Result<Permit, Error> {
        self.breaker.check()?;
        let take = |semaphore: &Arc<Semaphore>| {
            let permit = Arc::clone(semaphore).try_acquire_owned();
            permit.map_err(|_| self.overloaded())
        };
        if self.turnstile.available_permits() == 0 {
            return Err(self.overloaded());
        }
        let permit = Permit {
            _background: Some(take(&self.background)?),
            _seat: take(&self.seats)?,
        };
        self.book_start(Moment::PAST)?;
        self.breaker.pass()?;
        Ok(permit)
    }

    /// For a caller's load, which has been waiting `since` then.
    pub(super) async fn admit(&self, since: Moment, depth: &Depth) -> Result<Permit, Error> {
        self.breaker.check()?;
        let deadline = since + self.origin.queue_timeout;
        let mut turn = pin!(unconstrained(self.take_turn(deadline, depth)));
        let permit = match turn.as_mut().now_or_never() {
            Some(permit) => permit?,
            None => {
                let _queued = self.queue.try_acquire().map_err(|_| self.overloaded())?;
                let in_time = timeout(deadline.remaining(), turn).await;
                in_time.map_err(|_| self.overloaded())??
            }
        };
        self.breaker.pass()?;
        Ok(permit)
    }

    pub(super) fn stats(&self) -> OriginStats {
        let taken = |all: usize, semaphore: &Semaphore| {
            (all.min(Semaphore::MAX_PERMITS) - semaphore.available_permits()) as u64
        };
        let (is_breaker_open, breaker_openings) = self.breaker.stats();
        OriginStats {
            name: self.origin.name.to_string(),
            max_concurrent: self.origin.max_concurrent as u64,
            running: taken(self.origin.max_concurrent, &self.seats),
            queued: taken(self.origin.max_queued, &self.queue),
            is_breaker_open,
            breaker_openings,
        }
    }

    pub(super) fn overloaded(&self) -> Error {
        let origin = Arc::clone(&self.origin.name);
        Error::Overloaded { origin }
    }

    async fn take_turn(&self, deadline: Moment, depth: &Depth) -> Result<Permit, Error> {
        let mut depth = depth.watch();
        let seat = loop {
            let present = *depth.borrow_and_update();
            tokio::select! {
                biased;
                seat = self.take_seat(present) => break seat.ok_or(Error::Closed)?,
                Ok(()) = depth.changed() => {}
            }
        };

        // Last, or loads held up by the budget would pass the rate limit in one burst.
        let pause = self.book_start(deadline)?.remaining();
        if !pause.is_zero() {
            sleep(pause).await;
        }
        Ok(Permit {
            _seat: seat,
            _background: None,
        })
    }

    async fn take_seat(&self, depth: usize) -> Option<OwnedSemaphorePermit> {
        if self.turnstile.available_permits() > 0
            && let Ok(seat) = Arc::clone(&self.seats).try_acquire_owned()
        {
            return Some(seat);
        }
        let seat = Arc::clone(&self.seats).acquire_owned();
        let Some(reserve) = depth.checked_sub(1).map(|index| &self.reserves[index]) else {
            let _turn = self.turnstile.acquire().await.ok()?;
            return seat.await.ok();
        };
        let reserve = async {
            let mut waiting = self.waiting_loaders.subscribe();
            waiting.wait_for(|&count| count > 0).await.ok()?;
            Arc::clone(reserve).acquire_owned().await.ok()
        };
        tokio::select! {
            biased;
            seat = seat => seat.ok(),
            reserve = reserve => reserve,
        }
    }

    /// When the rate limit lets the next load begin, if that is now or by `deadline`.
    fn book_start(&self, deadline: Moment) -> Result<Moment, Error> {
        let Some(per_second) = self.origin.per_second else {
            return Ok(Moment::PAST);
        };
        let (now, span) = (Moment::now(), Duration::from_secs(1) / per_second);
        let start = self.pace.reserve(now, span, deadline.max(now));
        start.ok_or_else(|| self.overloaded())
    }
}
