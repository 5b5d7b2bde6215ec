use std::fmt;
use std::time::SystemTime;

/// What a claim asks of a lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LockMode {
    /// Exclusive hold of a mutex.
    Mutex,
    /// The exclusive side of a read-write lock.
    Write,
    /// The shared side of a read-write lock.
    Read,
    /// Permits of a semaphore.
    Permits {
        /// How many permits the claim takes.
        count: u32,
        /// How many the semaphore has.
        limit: u32,
    },
}

impl LockMode {
    pub(super) fn is_exclusive(self) -> bool {
        matches!(self, Self::Mutex | Self::Write)
    }

    /// The mode as backends store it: a code, the permits taken, and their limit.
    pub(super) fn to_parts(self) -> (u8, u32, u32) {
        match self {
            Self::Mutex => (1, 0, 0),
            Self::Write => (2, 0, 0),
            Self::Read => (3, 0, 0),
            Self::Permits { count, limit } => (4, count, limit),
        }
    }

    pub(super) fn from_parts(code: u8, count: u32, limit: u32) -> Option<Self> {
        let modes = [
            Self::Mutex,
            Self::Write,
            Self::Read,
            Self::Permits { count, limit },
        ];
        modes.into_iter().find(|mode| mode.to_parts().0 == code)
    }

    /// The kind of lock that has this mode, for messages.
    pub(super) fn kind(self) -> String {
        match self {
            Self::Mutex => "a mutex".into(),
            Self::Write | Self::Read => "a read-write lock".into(),
            Self::Permits { limit, .. } => format!("a semaphore of {limit} permits"),
        }
    }
}

impl fmt::Display for LockMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mutex => f.write_str("mutex"),
            Self::Write => f.write_str("write"),
            Self::Read => f.write_str("read"),
            Self::Permits { count, limit } => write!(f, "{count} of {limit} permits"),
        }
    }
}

/// Who holds a lock and who waits for it, as the backend saw it at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockInfo {
    /// The lock's name.
    pub name: String,
    /// The claims that were granted.
    pub holders: Vec<ClaimInfo>,
    /// The claims that wait, next first. All tasks of a process share one claim on a mutex.
    pub waiters: Vec<ClaimInfo>,
}

/// One holder or waiter. A field is `None` where another client's layout does not record it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClaimInfo {
    /// What the claim asks for.
    pub mode: LockMode,
    /// The name of the claimant's machine.
    pub host: Option<String>,
    /// The claimant's process id.
    pub pid: Option<u32>,
    /// When the claim was queued, by the backend's clock. On Redis a holder's is when it was granted.
    pub since: Option<SystemTime>,
    /// The first fencing token given out under this grant.
    pub token: Option<u64>,
    /// Whether the claim was unlocked by force, and only waits out its lease.
    pub is_revoked: bool,
}

impl LockInfo {
    /// Splits a queue into holders, which are the claims with a token, and waiters.
    pub(super) fn from_queue(name: &str, queue: impl IntoIterator<Item = ClaimInfo>) -> Self {
        let (holders, waiters) = queue.into_iter().partition(|claim| claim.token.is_some());
        Self {
            name: name.into(),
            holders,
            waiters,
        }
    }

    /// Whether nobody holds the lock or waits for it.
    pub fn is_free(&self) -> bool {
        self.holders.is_empty() && self.waiters.is_empty()
    }
}
