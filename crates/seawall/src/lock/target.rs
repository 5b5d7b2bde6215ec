use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::backend::IfBusy;
use super::engine::{Engine, Hold};
use super::error::{LockError, Result};
use super::owner::Holdings;
use super::{Guard, LockMode};

const MAX_NAME_BYTES: usize = 1024;

/// A named lock and who asks for it: what the handles of every kind have in common.
#[derive(Clone)]
pub(super) struct Target {
    pub engine: Arc<Engine>,
    pub name: Arc<str>,
    pub owner: Option<Arc<Holdings>>,
}

impl Target {
    pub async fn acquire(&self, mode: LockMode) -> Result<Guard> {
        let guard = self.enter(mode, IfBusy::Wait).await?;
        Ok(guard.expect("a waiter never gives up"))
    }

    pub async fn try_acquire(&self, mode: LockMode) -> Result<Option<Guard>> {
        self.enter(mode, IfBusy::GiveUp).await
    }

    pub async fn acquire_timeout(&self, mode: LockMode, limit: Duration) -> Result<Guard> {
        within(limit, |if_busy| self.enter(mode, if_busy)).await
    }

    pub async fn enter(&self, mode: LockMode, if_busy: IfBusy) -> Result<Option<Guard>> {
        check_name(&self.name)?;
        if let LockMode::Permits { count, limit } = mode
            && !(1..=limit).contains(&count)
        {
            return Err(LockError::Invalid(
                "a claim takes from one permit to all that the semaphore has",
            ));
        }
        match &self.owner {
            Some(holdings) => Box::pin(holdings.enter(self, mode, if_busy)).await,
            None => {
                let hold = Hold::acquire(&self.engine, &self.name, mode, if_busy).await?;
                Ok(hold.map(|hold| Guard::new(Arc::new(hold), None)))
            }
        }
    }
}

/// Waits for at most `limit`. A limit of zero still makes one attempt.
pub(super) async fn within<G, F>(limit: Duration, enter: impl FnOnce(IfBusy) -> F) -> Result<G>
where
    F: Future<Output = Result<Option<G>>>,
{
    let entered = if limit.is_zero() {
        enter(IfBusy::GiveUp).await
    } else {
        let waited = tokio::time::timeout(limit, enter(IfBusy::Wait)).await;
        waited.unwrap_or(Ok(None))
    };
    entered?.ok_or(LockError::TimedOut)
}

pub(super) fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return Err(LockError::Invalid("a lock's name has 1 to 1,024 bytes"));
    }
    Ok(())
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
