//! What followers tell each other in their reports. See `docs/formats.md`.

use std::collections::BTreeMap;
use std::time::Duration;

use seawall::FollowerReport;
use serde::{Deserialize, Serialize};

/// A follower that is further behind than this, or has been silent for this long, is replaced.
pub(crate) const MOST_LAG: Duration = Duration::from_secs(3);
/// How many followers of one mapping read the log at once: a leader and a standby.
const READERS: usize = 2;

/// Every commit up to `position` has been invalidated, in every process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// Names the log. Positions of different histories don't compare.
    pub history: String,
    pub position: u64,
    /// Each rule's id, with a hash of its table's definition if the log doesn't show changes to it.
    pub rules: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    /// The history that it is connected to, or was last.
    pub history: String,
    /// The ids of its rules.
    pub rules: Vec<String>,
    /// Lower for a follower that began to read earlier.
    pub rank: u64,
    /// Whether it is shutting down, or has.
    pub is_leaving: bool,
    /// Whether it has missed a part of the log, so that its checkpoint cannot simply move on.
    pub has_gap: bool,
    pub checkpoint: Option<Checkpoint>,
}

pub(crate) struct Peer {
    pub report: FollowerReport,
    pub state: State,
}

impl Peer {
    pub fn is_running(&self) -> bool {
        Duration::from_millis(self.report.age_millis) < MOST_LAG
    }

    fn is_staying(&self, history: &str) -> bool {
        self.is_running() && !self.state.is_leaving && self.state.history == history
    }

    /// Whether it runs, and reads on from its checkpoint.
    fn is_reading(&self, history: &str) -> bool {
        let checkpoint = self.state.checkpoint.as_ref();
        checkpoint.is_some_and(|checkpoint| checkpoint.history == history)
            && self.is_running()
            && !self.state.has_gap
    }

    /// Whether it also keeps up with the log.
    fn is_current(&self, history: &str) -> bool {
        self.is_reading(history) && Duration::from_millis(self.report.lag_millis) < MOST_LAG
    }

    fn has(&self, rule: &String) -> bool {
        self.state.rules.contains(rule)
    }
}

/// The reports of the namespace's other followers, those that have ended included.
#[derive(Default)]
pub(crate) struct Peers(Vec<Peer>);

impl Peers {
    pub fn new(reports: impl IntoIterator<Item = FollowerReport>) -> Self {
        let peer = |report: FollowerReport| {
            let state = State::deserialize(&report.state).ok()?;
            Some(Peer { report, state })
        };
        Self(reports.into_iter().filter_map(peer).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Peer> {
        self.0.iter()
    }

    pub fn checkpoints(&self) -> impl Iterator<Item = &Checkpoint> {
        self.iter()
            .filter_map(|peer| peer.state.checkpoint.as_ref())
    }

    /// The position up to which this rule's changes have been invalidated, by anyone.
    pub fn covered(&self, rule: &str, history: &str) -> Option<u64> {
        let vouches = |c: &&Checkpoint| c.history == history && c.rules.contains_key(rule);
        self.checkpoints().filter(vouches).map(|c| c.position).max()
    }

    /// Whether another follower with this rule reads the log, and so will soon cover the present.
    pub fn is_read_by_another(&self, rule: &String, history: &str) -> bool {
        self.iter().any(|p| p.is_reading(history) && p.has(rule))
    }

    /// The followers that do the same work as `own`, and mean to go on.
    fn group<'a>(&'a self, own: &'a State) -> impl Iterator<Item = &'a Peer> {
        let is_alike = |p: &&Peer| p.is_staying(&own.history) && p.state.rules == own.rules;
        self.iter().filter(is_alike)
    }

    fn seniors<'a>(&'a self, own: &'a State, id: &'a str) -> impl Iterator<Item = &'a Peer> {
        (self.group(own)).filter(move |p| (p.state.rank, &*p.report.id) < (own.rank, id))
    }

    /// The rank with which `own` may begin to read the log, if there is room for another reader.
    pub fn free_rank(&self, own: &State) -> Option<u64> {
        let next = self
            .group(own)
            .map(|p| p.state.rank.saturating_add(1))
            .max();
        (self.group(own).count() < READERS).then_some(next.unwrap_or(0))
    }

    /// Several followers may have seen the same room. The junior ones give way, unless that would
    /// leave a gap.
    pub fn is_surplus(&self, own: &State, id: &str) -> bool {
        let is_needed = own.checkpoint.is_some() && self.is_leader(own, id);
        self.seniors(own, id).count() >= READERS && !is_needed
    }

    /// Two followers may both take themselves for the leader. That only repeats invalidations.
    pub fn is_leader(&self, own: &State, id: &str) -> bool {
        !self.seniors(own, id).any(|p| p.is_current(&own.history))
    }

    /// For each of `own`'s rules that others have too: whether one of them is ready to take over.
    pub fn successors(&self, own: &State) -> Vec<bool> {
        let is_ready = |rule: &String| {
            let staying = self.iter().filter(|p| p.is_staying(&own.history));
            let others = staying.filter(|p| p.has(rule));
            others.map(|p| p.is_current(&own.history)).max()
        };
        own.rules.iter().filter_map(is_ready).collect()
    }

    /// The followers of `own`'s database that have ended, and whose silence is no cause for alarm:
    /// they were shut down, or others have taken all their rules over. `own` must be current.
    pub fn replaced<'a>(
        &'a self,
        own: &'a State,
        database: &'a str,
    ) -> impl Iterator<Item = &'a Peer> {
        let is_followed =
            |rule| own.rules.contains(rule) || self.is_read_by_another(rule, &own.history);
        self.iter().filter(move |peer| {
            !peer.is_running()
                && (peer.state.history == own.history || peer.report.database == database)
                && (peer.state.is_leaving || peer.state.rules.iter().all(is_followed))
        })
    }
}
