//! The names and the data of a lock's children, which are its claims.

use serde::{Deserialize, Serialize};
use zookeeper_client::Stat;

use crate::lock::info::LockMode;

/// What Curator writes to ask a holder to let go.
pub(super) const REVOKED: &[u8] = b"__REVOKE__";
const MARKERS: [(&str, LockMode); 3] = [
    ("lock-", LockMode::Mutex),
    ("__WRIT__", LockMode::Write),
    ("__READ__", LockMode::Read),
];
const PERMITS: &str = "-permits-";

#[derive(Clone)]
pub(super) struct Child {
    pub name: String,
    pub mode: LockMode,
    pub sequence: i32,
}

impl Child {
    /// `None` for a child that is no claim, such as the node of a lock further down.
    pub fn parse(name: &str) -> Option<Self> {
        let rest = name.strip_prefix("_c_")?;
        let marked = |(marker, mode)| Some((mode, rest.rsplit_once::<&str>(marker)?.1));
        let permits = || {
            let (before, digits) = rest.rsplit_once(PERMITS)?;
            let (count, limit) = before.rsplit_once('-')?.1.split_once("of")?;
            let (count, limit) = (count.parse().ok()?, limit.parse().ok()?);
            Some((LockMode::Permits { count, limit }, digits))
        };
        let (mode, digits) = MARKERS.into_iter().find_map(marked).or_else(permits)?;
        let (name, sequence) = (name.into(), digits.parse().ok()?);
        Some(Self {
            name,
            mode,
            sequence,
        })
    }

    /// Whether the parent's counter has run out, and so no longer gives the order of creation.
    pub fn is_past_wrap(&self) -> bool {
        !(0..i32::MAX).contains(&self.sequence)
    }
}

/// The start of a claim's name, by which its client finds it after a lost reply.
pub(super) fn prefix(client: &str, serial: u64) -> String {
    let mut uuid = format!("{client}{serial:016x}");
    [20, 16, 12, 8]
        .into_iter()
        .for_each(|at| uuid.insert(at, '-'));
    format!("_c_{uuid}-")
}

/// What stands between the prefix and the sequence number.
pub(super) fn marker(mode: LockMode) -> String {
    match mode {
        LockMode::Permits { count, limit } => format!("{count}of{limit}{PERMITS}"),
        _ => MARKERS
            .iter()
            .filter(|m| m.1 == mode)
            .map(|m| m.0)
            .collect(),
    }
}

/// The data of our nodes. Curator's hold an IP address.
#[derive(Serialize, Deserialize, Clone)]
pub(super) struct NodeData {
    pub version: u8,
    pub host: String,
    pub pid: u32,
    pub lease_ms: u64,
    /// After a downgrade, the czxid of the write node that this one replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<u64>,
}

impl NodeData {
    pub fn read(data: &[u8]) -> Option<Self> {
        serde_json::from_slice(data).ok()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("the fields are plain data")
    }
}

pub(super) fn grant(data: &[u8], stat: &Stat) -> u64 {
    let inherited = NodeData::read(data).and_then(|node_data| node_data.grant);
    inherited.unwrap_or(stat.czxid as u64)
}
