//! What the processes of a fleet share: entries with their leases, the log, and gates.
//!
//! There are two stores: Redis, and one in memory for tests. `memory://` has no store at all, and
//! takes the path that a process takes while its store is away.

mod change;
#[cfg(test)]
mod conformance;
mod entry;
mod lease;
mod memory;
mod missed;
#[cfg(feature = "redis")]
mod redis;
mod tags;
mod tail;
mod timing;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub(crate) use change::{Change, Subject};
pub(crate) use entry::{Fingerprints, Header, identity};
pub(crate) use lease::{LEASE_TIME, Lease, LeaseEnd, LeaseWait};
pub(crate) use memory::{MemoryServer, Network};
pub(crate) use missed::MissedDeletions;
pub(crate) use tags::{ALL_CACHES, RecentTags, Tag};
pub(crate) use tail::Tail;
pub(crate) use timing::{MEMBERSHIP_TIME, TRUST_TIME, hint_pause, membership_time};
use tokio::runtime::Handle;
pub(crate) use view::{LogPosition, ServerClock, View};

#[cfg(feature = "redis")]
pub(crate) use self::redis::{RedisStore, connected_namespaces};
use crate::SharedError;

/// Every call has a time limit; after an error its outcome is unknown.
pub(crate) type StoreResult<T> = Result<T, SharedError>;

pub(crate) trait Store:
    Entries + Log + Gates + Registry + ReportStore + Send + Sync
{
}

impl<T: Entries + Log + Gates + Registry + ReportStore + Send + Sync> Store for T {}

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

    /// Fails if the key's shard is away.
    async fn check_reaches(&self, _key: &[u8]) -> StoreResult<()> {
        Ok(())
    }

    /// A key whose shard is away has no entry.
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

    /// Ends the lease, stores the entry unless the lease was revoked, and wakes its waiters. With
    /// no entry it only gives the lease up.
    async fn fill(&self, lease: Lease, entry: Option<NewEntry>) -> StoreResult<()>;

    /// Gives up every lease that this process holds.
    async fn release_all(&self);

    /// Deletes the cache's entries whose load began before `valid_from`, or in another epoch.
    async fn delete_outdated(&self, cache: &str, valid_from: LogPosition) -> StoreResult<()>;
}

pub(crate) struct Claim<'a> {
    pub key: &'a [u8],
    /// The [`identity`] of the entry that the caller has seen and cannot use, or empty.
    pub rejected: &'a [u8],
}

pub(crate) enum Claimed {
    Entry(Vec<u8>),
    Lease(Lease),
    Busy(LeaseWait),
    /// The key's shard is away, and the others are not.
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    Unreachable(SharedError),
}

pub(crate) struct NewEntry {
    pub bytes: Vec<u8>,
    /// How long the store keeps it. With zero it goes only to the waiters, and the entry before it
    /// is deleted.
    pub keep: Duration,
    /// The tags in its header, which the store watches for as long as it keeps the entry.
    pub tags: Vec<Tag>,
}

#[async_trait]
pub(crate) trait Log {
    /// Where the log reader is to run, if not on the application's runtime.
    fn runtime(&self) -> Option<&Handle> {
        None
    }

    /// If the store's servers have changed since the last sync, tries to keep their entries valid by
    /// replaying what they lack of `tail`. A member calls it before each sync.
    async fn carry_over(&self, _tail: &Tail) -> StoreResult<()> {
        Ok(())
    }

    /// Whether an append that was not [replicated](Appended::is_replicated) would by now survive a
    /// carry-over.
    async fn durability(&self, _appended: &Appended) -> StoreResult<Durability> {
        Ok(Durability::Safe)
    }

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

    /// The log's end now with the last `clear` of one cache, and for each tag the position since
    /// which it has not been invalidated.
    async fn query(
        &self,
        run: ServerRun,
        cache: &str,
        tags: &[Tag],
    ) -> StoreResult<(View, Vec<u64>)>;

    /// Fails at once if an append could not even be sent.
    async fn can_append(&self) -> StoreResult<()>;

    /// Deletes the changes' entries and leases, then appends them. With `notify`, a
    /// [`PushMessage::Acknowledged`] follows once every member has applied them.
    async fn append(&self, changes: &[Arc<Change>], notify: bool) -> StoreResult<Appended>;
}

pub(crate) struct Synced {
    /// The log's end. It lists the caches' clears only after a [`Continuity::Gap`].
    pub view: View,
    pub continuity: Continuity,
    /// The encoded changes that lead up to the view's position.
    pub changes: Vec<u8>,
    pub members: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Continuity {
    Unbroken,
    /// The log has been carried over to other servers. The changes are all that may have been
    /// missed, but under new positions.
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    CarriedOver,
    /// The store lost data. The changes are all those of the new epoch.
    NewEpoch,
    /// Changes were missed that the log no longer has.
    Gap,
}

#[derive(Clone, Copy)]
pub(crate) struct Appended {
    /// Where the last change stands.
    pub stamp: LogPosition,
    pub run: ServerRun,
    /// How long the log has known its members: since its epoch began, or since it was carried over.
    pub member_list_age: Duration,
    /// Whether every replica that the log could be carried over to has the changes.
    pub is_replicated: bool,
    /// Whether a shard was away, and so may still have the changes' entries.
    pub has_missed_deletions: bool,
    pub members: u32,
    /// When the last of the members that the append found runs out of trust; zero if none has to
    /// acknowledge.
    pub members_last: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "redis"), allow(dead_code))]
pub(crate) enum Durability {
    Safe,
    /// A replica lacks the changes, and so does a member that could carry that replica's log over.
    AtRisk,
    /// The servers have changed, and may lack the changes.
    Lost,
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

/// The caches that a namespace has, each with the shape of its keys. A cache that is not
/// registered has an empty registration.
#[async_trait]
pub(crate) trait Registry {
    async fn registration(&self, cache: &str) -> StoreResult<Vec<u8>>;

    async fn registrations(&self) -> StoreResult<BTreeMap<String, Vec<u8>>>;

    /// Replaces the registration if it is still `old`, and tells whether it was.
    async fn swap_registration(&self, cache: &str, old: &[u8], new: &[u8]) -> StoreResult<bool>;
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
    /// The time since Redis last heard from it. A healthy member calls at least every 250 ms.
    pub silent_millis: u64,
}
