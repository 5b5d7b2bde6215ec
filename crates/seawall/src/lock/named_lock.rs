//! What the handles of all kinds of lock have in common.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::backend::IfBusy;
use super::engine::{Engine, Request};
use super::error::{LockError, Result};
use super::guard::Guard;
use super::info::LockMode;
use super::reentry::OwnedLocks;

const MAX_NAME_BYTES: usize = 1024;

/// A lock's name, with who asks for it and on what settings.
#[derive(Clone)]
pub(super) struct NamedLock {
    pub engine: Arc<Engine>,
    pub name: Arc<str>,
    owner: Option<Arc<OwnedLocks>>,
    pub lease: Option<Duration>,
    pub max_hold: Option<Duration>,
}

impl NamedLock {
    pub fn new(engine: &Arc<Engine>, name: &str, owner: Option<Arc<OwnedLocks>>) -> Self {
        Self {
            engine: engine.clone(),
            name: name.into(),
            owner,
            lease: None,
            max_hold: None,
        }
    }

    pub async fn acquire(&self, mode: LockMode) -> Result<Guard> {
        let guard = self.request(mode, IfBusy::Wait).await?;
        Ok(guard.expect("a waiter never gives up"))
    }

    pub async fn try_acquire(&self, mode: LockMode) -> Result<Option<Guard>> {
        self.request(mode, IfBusy::GiveUp).await
    }

    pub async fn acquire_timeout(&self, mode: LockMode, limit: Duration) -> Result<Guard> {
        with_timeout(limit, |if_busy| self.request(mode, if_busy)).await
    }

    pub async fn request(&self, mode: LockMode, if_busy: IfBusy) -> Result<Option<Guard>> {
        check_name(&self.name)?;
        if let LockMode::Permits { count, limit } = mode
            && !(1..=limit).contains(&count)
        {
            return Err(LockError::Invalid(
                "a claim takes from one permit to all that the semaphore has",
            ));
        }
        let request = Request {
            name: &self.name,
            mode,
            limits: self.engine.limits(self.lease, self.max_hold)?,
            if_busy,
        };
        Ok(match &self.owner {
            Some(owner) => Box::pin(owner.acquire(&self.engine, request))
                .await?
                .map(|(hold, share)| Guard::new(hold, Some(share))),
            None => (self.engine.acquire(request).await?).map(|hold| Guard::new(hold.into(), None)),
        })
    }
}

/// Waits for at most `limit`. A limit of zero still makes one attempt.
pub(super) async fn with_timeout<G, F>(
    limit: Duration,
    acquire: impl FnOnce(IfBusy) -> F,
) -> Result<G>
where
    F: Future<Output = Result<Option<G>>>,
{
    let acquired = if limit.is_zero() {
        acquire(IfBusy::GiveUp).await
    } else {
        let waited = tokio::time::timeout(limit, acquire(IfBusy::Wait)).await;
        waited.unwrap_or(Ok(None))
    };
    acquired?.ok_or(LockError::TimedOut)
}

pub(super) fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return Err(LockError::Invalid("a lock's name has 1 to 1,024 bytes"));
    }
    Ok(())
}

impl fmt::Debug for NamedLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
