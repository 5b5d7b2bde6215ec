//! What the processes of a fleet share: entries with their leases, the log, and gates.
//!
//! `memory://` has no store, and takes the path that a process takes while its store is away.

mod change;
mod entry;
mod lease;
#[cfg(feature = "redis")]
mod redis;
mod tags;
mod timing;
mod view;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub(crate) use change::{Change, Subject};
pub use entry::Codec;
pub(crate) use entry::{Header, MAX_TAGS, identity};
pub(crate) use lease::{LEASE_TIME, Lease, Wait, Wake};
pub(crate) use tags::{Tag, TagMarks};
pub(crate) use timing::{MEMBERSHIP_TIME, SYNC_PAUSE_PER_MEMBER, TRUST_TIME, UNPACED_MEMBERS};
pub(crate) use view::{LogPosition, ServerClock, View};

#[cfg(feature = "redis")]
pub(crate) use self::redis::RedisStore;
use crate::SharedError;

/// Every call has a time limit; after an error its outcome is unknown.
pub(crate) type StoreResult<T> = Result<T, SharedError>;

pub(crate) trait Store: Entries + Log + Gates + ReportStore + Send + Sync {}

impl<T: Entries + Log + Gates + ReportStore + Send + Sync> Store for T {}

/// Names one run of one server. Another run may have lost deletions, so what it holds counts
/// only under an epoch of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ServerRun(u64);

#[async_trait]
pub(crate) trait Entries {
    /// Whether calls have been failing.
    fn is_away(&self) -> bool;

    /// The run that calls reach now. Calls that name a run fail if another would answer.
    async fn run(&self) -> StoreResult<ServerRun>;

    async fn read(
        &self,
        run: ServerRun,
        cache: &str,
        keys: &[&[u8]],
    ) -> StoreResult<Vec<Option<Vec<u8>>>>;

    /// For each key: a new entry if one has arrived, else the lease, else a place among its waiters.
    async fn claim(
        &self,
        run: ServerRun,
        cache: &str,
        claims: &[Claim<'_>],
    ) -> StoreResult<Vec<Claimed>>;

    /// Ends each lease, stores its entry if the lease still stood, and wakes its waiters.
    async fn fill(&self, fills: Vec<Fill>) -> StoreResult<()>;

    /// Gives up every lease that this process holds.
    async fn release_all(&self);
}

pub(crate) struct Claim<'a> {
    pub key: &'a [u8],
    /// The [`identity`] of the entry that the caller has seen and cannot use, or empty.
    pub rejected: &'a [u8],
}

pub(crate) enum Claimed {
    Entry(Vec<u8>),
    Lease(Lease),
    Busy(Wait),
}

pub(crate) struct Fill {
    pub lease: Lease,
    /// `None` only gives the lease up.
    pub entry: Option<(Vec<u8>, Keep)>,
}

#[derive(Clone, Copy)]
pub(crate) enum Keep {
    For(Duration),
    Forever,
    /// The entry goes to the waiters alone, and the one before it is deleted.
    Not,
}

#[async_trait]
pub(crate) trait Log {
    /// Renews this process's membership for `lasts`, acknowledges `applied`, and reads on from
    /// there. `replay` asks for a new epoch's entries from the first, rather than a fresh start.
    async fn sync(
        &self,
        applied: LogPosition,
        replay: bool,
        lasts: Duration,
    ) -> StoreResult<Synced>;

    /// Acknowledges `applied`, and does nothing else.
    async fn acknowledge(&self, applied: LogPosition) -> StoreResult<()>;

    async fn leave(&self) -> StoreResult<()>;

    /// The log's end now, with the marks of one cache and some tags.
    async fn ask(&self, run: ServerRun, cache: &str, tags: &[Tag]) -> StoreResult<View>;

    /// Fails at once if an append could not even be sent.
    async fn can_append(&self) -> StoreResult<()>;

    /// Deletes the changes' entries and leases, then appends them. With `notify`, a
    /// [`PushMessage::Acknowledged`] follows once every member has applied them.
    async fn append(&self, changes: &[Arc<Change>], notify: bool) -> StoreResult<Appended>;
}

pub(crate) struct Synced {
    /// The log's end. It has marks only after a [`Continuity::Gap`].
    pub view: View,
    pub continuity: Continuity,
    /// The encoded changes that lead up to the view's position.
    pub changes: Vec<u8>,
    pub members: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Continuity {
    Unbroken,
    /// The store lost data. The changes are all those of the new epoch.
    NewEpoch,
    /// Changes were missed that the log no longer has.
    Gap,
}

#[derive(Clone, Copy)]
pub(crate) struct Appended {
    /// Where the last change stands.
    pub stamp: LogPosition,
    pub epoch_age: Duration,
    pub members: u32,
    /// When the last of the members that the append found runs out of trust; zero if none has to
    /// acknowledge.
    pub members_last: Duration,
}

/// What a store pushes to its process. Any of it can be lost.
pub(crate) enum PushMessage {
    Changes(Hint),
    /// Every member has applied the log up to this stamp.
    Acknowledged(LogPosition),
    /// Hints have been lost, or are about to be left out.
    SyncDue,
}

pub(crate) struct Hint {
    /// Where the last change stands.
    pub end: LogPosition,
    /// The encoded changes, or nothing if they are large.
    pub changes: Vec<u8>,
    /// Whether they are this process's own, and count as acknowledged by it.
    pub is_acknowledged: bool,
}

/// A published gate is a manifest (an ordinary entry), chunks, and the keys added since.
#[async_trait]
pub(crate) trait Gates {
    /// Starts the list of added keys anew, headed by `publication`.
    async fn begin_added(&self, cache: &str, publication: u64, keep: Duration) -> StoreResult<()>;

    /// The publication that heads the list, unless the list is gone or has overflowed.
    async fn added_since(&self, cache: &str) -> StoreResult<Option<u64>>;

    /// The encoded changes in the list, if `publication` heads it.
    async fn read_added(&self, cache: &str, publication: u64) -> StoreResult<Option<Vec<u8>>>;

    async fn write_chunk(
        &self,
        cache: &str,
        index: u32,
        chunk: &[u8],
        keep: Duration,
    ) -> StoreResult<()>;

    async fn read_chunk(&self, cache: &str, index: u32) -> StoreResult<Option<Vec<u8>>>;
}

/// Where processes, and the followers of databases, leave their reports.
#[async_trait]
pub(crate) trait ReportStore {
    /// Replaces this process's report.
    async fn write_report(&self, report: &[u8], keep: Duration) -> StoreResult<()>;

    /// Each process's last report, after its age.
    async fn reports(&self) -> StoreResult<Vec<(Duration, Vec<u8>)>>;

    async fn members(&self) -> StoreResult<Vec<Member>>;

    async fn write_follower(&self, id: &str, report: &[u8], keep: Duration) -> StoreResult<()>;

    async fn remove_follower(&self, id: &str) -> StoreResult<()>;

    /// Each follower's last report, after its age.
    async fn followers(&self) -> StoreResult<Vec<(Duration, Vec<u8>)>>;
}

/// A process that answers from memory, and so has to acknowledge each invalidation.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Member {
    /// Its name, as in [`Snapshot::process`](crate::Snapshot::process).
    pub process: String,
    /// How many changes it has not acknowledged.
    pub behind: u64,
    /// The time since Redis last heard from it. A healthy member calls every 250 ms.
    pub silent_millis: u64,
}
