//! Decides which loads may run now, which wait, and which are refused.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SetOnce};
use tokio::task::coop::unconstrained;
use tokio::time::{sleep, timeout};

use super::Origin;
use super::breaker::Breaker;
use crate::Error;
use crate::clock::Moment;
use crate::pace::Pace;

const BURST: Duration = Duration::from_millis(100);

pub(crate) struct Budget {
    pub origin: Origin,
    pub(super) breaker: Breaker,
    /// See [`super::seat`].
    places: Arc<Semaphore>,
    seats: Arc<Semaphore>,
    background: Arc<Semaphore>,
    queue: Semaphore,
    pace: Pace,
}

/// The right to run one load.
pub(super) struct Permit {
    pub seat: OwnedSemaphorePermit,
    /// Its place, and its part of the background share.
    pub kept: [Option<OwnedSemaphorePermit>; 2],
}

impl Budget {
    pub(crate) fn new(origin: Origin) -> Self {
        Self {
            breaker: Breaker::new(Arc::clone(&origin.name)),
            places: Arc::new(Semaphore::new(origin.max_concurrent)),
            seats: Arc::new(Semaphore::new(origin.max_concurrent)),
            background: Arc::new(Semaphore::new(origin.background_share())),
            queue: Semaphore::new(origin.max_queued.min(Semaphore::MAX_PERMITS)),
            pace: Pace::new(BURST),
            origin,
        }
    }

    /// Whether a background load could begin now.
    pub(crate) fn has_spare(&self) -> bool {
        let is_free = |semaphore: &&Arc<Semaphore>| semaphore.available_permits() > 0;
        let all = [&self.background, &self.places, &self.seats];
        all.iter().all(is_free) && self.breaker.check().is_ok()
    }

    /// For a background load, which never waits. The semaphores are fair, so it gets nothing while
    /// a caller waits.
    pub(super) fn admit_if_spare(&self) -> Result<Permit, Error> {
        self.breaker.check()?;
        let take = |semaphore: &Arc<Semaphore>| {
            let permit = Arc::clone(semaphore).try_acquire_owned();
            permit.map_err(|_| self.overloaded())
        };
        let kept = [Some(take(&self.background)?), Some(take(&self.places)?)];
        let seat = take(&self.seats)?;
        self.book_start(Moment::PAST)?;
        self.breaker.pass()?;
        Ok(Permit { seat, kept })
    }

    /// For a caller's load, which has been waiting `since` then.
    pub(super) async fn admit(
        &self,
        since: Moment,
        is_inner: &SetOnce<()>,
    ) -> Result<Permit, Error> {
        self.breaker.check()?;
        let deadline = since + self.origin.queue_timeout;
        let mut turn = pin!(unconstrained(self.take_turn(deadline, is_inner)));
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

    pub(super) fn overloaded(&self) -> Error {
        let origin = Arc::clone(&self.origin.name);
        Error::Overloaded { origin }
    }

    async fn take_turn(&self, deadline: Moment, is_inner: &SetOnce<()>) -> Result<Permit, Error> {
        let place = tokio::select! {
            biased;
            _ = is_inner.wait() => None,
            place = Arc::clone(&self.places).acquire_owned() => place.ok(),
        };
        let seat = Arc::clone(&self.seats).acquire_owned().await;
        let seat = seat.map_err(|_| Error::Closed)?;

        // Last, or loads held up by the budget would pass the rate limit in one burst.
        let pause = self.book_start(deadline)?.remaining();
        if !pause.is_zero() {
            sleep(pause).await;
        }
        let kept = [place, None];
        Ok(Permit { seat, kept })
    }

    /// When the rate limit lets the next load begin, if that is now or by `deadline`.
    fn book_start(&self, deadline: Moment) -> Result<Moment, Error> {
        let Some(per_second) = self.origin.per_second else {
            return Ok(Moment::PAST);
        };
        let (now, span) = (Moment::now(), Duration::from_secs(1) / per_second);
        let start = self.pace.book(now, span, deadline.max(now));
        start.ok_or_else(|| self.overloaded())
    }
}
