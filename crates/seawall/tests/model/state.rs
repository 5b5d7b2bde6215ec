//! What the servers and the processes of the model hold.

/// The member that loads.
pub const LOADER: usize = 0;

/// What the members do. Each scenario is checked by itself, since all of them together have tens of
/// millions of states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scenario {
    /// One member, whose load races with the write.
    Load,
    /// One member, whose replies arrive late or never.
    LateReplies,
    /// Two members, so that one can be cut off while the other goes on.
    TwoMembers,
    /// One member, whose load races with a write that cannot reach the entry's shard.
    ShardAway,
}

/// Which server fails over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failing {
    /// It holds both the log and the entry, and replicates them in one stream.
    OnlyPrimary,
    LogShard,
    EntryShard,
}

/// The set of primaries before the failover, or the one after it. An epoch is named by the run
/// that it began in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Run {
    First,
    Second,
}

/// The row before the write, or after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    Old,
    New,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub value: Value,
    pub epoch: Run,
    /// Whether its load began after the change was in the log.
    pub is_after_change: bool,
}

/// One server's copy of the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shard {
    pub entry: Option<Entry>,
    pub has_lease: bool,
    /// Whether the shard's marker has passed the change.
    pub is_marked: bool,
}

/// One server's copy of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Log {
    pub run: Run,
    pub epoch: Run,
    pub has_change: bool,
    /// Whether it records that the change missed the entry's shard.
    pub has_missed: bool,
    pub members: [Membership; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Membership {
    Listed,
    /// Listed, and known to have applied the change.
    Acknowledged,
    /// No longer a member, but still a witness: some copy may list it.
    Lapsed,
    Forgotten,
}

impl Membership {
    pub fn is_listed(self) -> bool {
        matches!(self, Self::Listed | Self::Acknowledged)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    pub run: Run,
    pub epoch: Run,
    pub has_trust: bool,
    pub has_applied: bool,
    /// Whether its last sync found a record of missed deletions.
    pub knows_missed: bool,
    pub has_vouched: bool,
    pub local: Option<Value>,
    /// The reply to its last sync, while that is on its way.
    pub reply: Option<Reply>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reply {
    pub run: Run,
    pub epoch: Run,
    pub has_change: bool,
    pub has_missed: bool,
    pub grants_trust: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Load {
    pub entry: Entry,
    pub is_detached: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Writer {
    Idle,
    Committed,
    Deleted(Run),
    /// It could not delete.
    Missed(Run),
    /// With the members that it still waits for.
    Appended(Run, [bool; 2]),
    Returned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Failover {
    NotYet,
    /// The old primary may still be answering, since it need not know.
    Promoted,
    /// The log has been carried over to the new primary, or has begun a new epoch there.
    Adopted,
    /// No process uses the old primary any more, or has trust from it.
    Complete,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct State {
    /// The primary's copy, and then the replica's.
    pub shards: [Shard; 2],
    pub logs: [Log; 2],
    /// For each member, whether the replica last heard of it too long ago.
    pub is_too_old: [bool; 2],
    /// Whether the second server is a restart from a snapshot, and not a promoted replica.
    pub has_restarted: bool,
    pub failover: Failover,
    pub members: [Member; 2],
    pub load: Option<Load>,
    pub writer: Writer,
    /// The run in which a member has made the missed deletion, until it removes the record.
    pub repaired_in: Option<Run>,
}

impl State {
    /// The members have trust and hold the old value. So does Redis, unless the key is to be loaded.
    pub fn new(scenario: Scenario) -> Self {
        let (run, epoch, value) = (Run::First, Run::First, Value::Old);
        let shard = Shard {
            entry: (scenario != Scenario::Load).then_some(Entry {
                value,
                epoch,
                is_after_change: false,
            }),
            has_lease: false,
            is_marked: false,
        };
        let mut log = Log {
            run,
            epoch,
            has_change: false,
            has_missed: false,
            members: [Membership::Listed; 2],
        };
        let member = Member {
            run,
            epoch,
            has_trust: true,
            has_applied: false,
            knows_missed: false,
            has_vouched: false,
            local: Some(value),
            reply: None,
        };
        let mut members = [member; 2];
        if scenario != Scenario::TwoMembers {
            log.members[1] = Membership::Forgotten;
            members[1].has_trust = false;
        }
        Self {
            shards: [shard; 2],
            logs: [log; 2],
            is_too_old: [false; 2],
            has_restarted: false,
            failover: Failover::NotYet,
            members,
            load: None,
            writer: Writer::Idle,
            repaired_in: None,
        }
    }

    pub fn row(&self) -> Value {
        match self.writer {
            Writer::Idle => Value::Old,
            _ => Value::New,
        }
    }
}
