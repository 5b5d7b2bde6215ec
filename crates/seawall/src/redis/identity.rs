//! Tells whether two connections reach the same data, with nothing lost in between.
//!
//! Redis says so in `INFO`: `run_id` changes with a restart, and `master_replid2` with a promotion.
//! Many services and proxies leave those fields out or fill them with constants. For them the id
//! also includes a [generation](super::generation) that the clients keep up themselves.

use std::collections::HashSet;

use redis::InfoDict;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::node::Node;

const PARTIAL: &str = "partial";

/// What a connection found out about its servers when it opened.
#[derive(Clone, Default)]
pub(super) struct Identity {
    /// What the servers say of themselves. It doesn't depend on the kind of URL that led to them.
    reported: Vec<String>,
    /// Whether a primary is away, and so has said nothing.
    pub is_partial: bool,
    /// When the first server process started, in seconds on its own clock.
    started: Option<i64>,
    process_id: Option<u64>,
    /// Only if the servers hide their identity.
    pub generation: Option<String>,
}

impl Identity {
    pub(super) fn of(nodes: &[Node]) -> Self {
        let reachable = nodes.iter().filter(|node| !node.is_away());
        let mut reported: Vec<_> = reachable.map(|node| server_id(&node.info)).collect();
        reported.sort();
        let info = &nodes[0].info;
        let times = info
            .get("server_time_usec")
            .zip(info.get("uptime_in_seconds"));
        Self {
            is_partial: reported.len() < nodes.len(),
            reported,
            started: times
                .map(|(micros, uptime): (i64, i64)| (micros / 1_000_000).wrapping_sub(uptime)),
            process_id: info.get("process_id"),
            generation: None,
        }
    }

    /// The id that the cache's log and the locks are stored with. Every release must compute the
    /// same one for an ordinary Redis, or their processes would take each other for a failover.
    pub(super) fn run_id(&self) -> String {
        let parts = self.reported.concat()
            + self.generation.as_deref().unwrap_or_default()
            + if self.is_partial { PARTIAL } else { "" };
        format!("{:032x}", xxh3_128(parts.as_bytes()))
    }

    pub(super) fn run_and_primaries(&self) -> String {
        let run = match self.is_partial {
            true => PARTIAL.to_owned(),
            false => self.run_id(),
        };
        let add = |list, id: &String| format!("{list} {:016x}", xxh3_64(id.as_bytes()));
        self.reported.iter().fold(run, add)
    }

    /// Whether another process reports the same id as `earlier` did, which makes the id worthless.
    pub(super) fn repeats_id_of(&self, earlier: &Self) -> bool {
        let starts = self.started.zip(earlier.started);
        let has_restarted = starts.is_some_and(|(now, then)| now.abs_diff(then) > 2);
        self.reported == earlier.reported
            && (has_restarted || self.process_id != earlier.process_id)
    }
}

/// Whether `INFO` has the fields that change with every restart and promotion.
pub(super) fn is_reported(info: &InfoDict) -> bool {
    // A real one is 40 random hex digits. A placeholder such as `0` or 40 zeros has few distinct ones.
    let looks_random = |id: String| id.len() == 40 && id.bytes().collect::<HashSet<_>>().len() > 4;
    info.get("run_id").is_some_and(looks_random) && info.contains_key(&"master_replid2")
}

pub(super) fn server_id(info: &InfoDict) -> String {
    info.get::<String>("run_id").unwrap_or_default() + &promotion_id(info)
}

/// Identifies the server's last promotion. A process that is demoted and promoted again can lose
/// data without a restart. `master_replid` won't do, since it also changes when a first replica
/// attaches.
pub(super) fn promotion_id(info: &InfoDict) -> String {
    let fields = ["master_replid2", "second_repl_offset"];
    fields
        .map(|name| info.get::<String>(name).unwrap_or_default())
        .concat()
}
