//! Finds a cluster's primaries.

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use redis::{AsyncConnectionConfig, Cmd, ConnectionAddr, Value, from_redis_value_ref};

use super::Failure;
use super::dialer::Connector;
use super::server::Primary;
use super::slots::SLOTS;

/// Several nodes are asked at once, so that a silent one doesn't use up the time limit.
const ASKED_AT_ONCE: usize = 3;

/// The nodes that can be asked about the cluster.
pub(super) struct Seeds {
    named: Vec<ConnectionAddr>,
    /// The nodes of the last slot map. They may still exist when all those in the URL are gone.
    learnt: Mutex<Vec<ConnectionAddr>>,
}

impl Seeds {
    pub(super) fn new(named: Vec<ConnectionAddr>) -> Self {
        let learnt = Mutex::default();
        Self { named, learnt }
    }

    pub(super) async fn discover(&self, connector: &Connector) -> Result<Vec<Primary>, Failure> {
        let mut addrs = self.learnt.lock().clone();
        addrs.retain(|addr| !self.named.contains(addr));
        addrs.extend_from_slice(&self.named);
        fastrand::shuffle(&mut addrs);

        let ask = async |addr: ConnectionAddr| {
            let socket = connector
                .open(&addr, AsyncConnectionConfig::new(), Default::default())
                .await?;
            SlotMap::read(
                &SlotMap::command().query_async(&mut socket.handle()).await?,
                &addr,
            )
        };
        let requests: Vec<_> = addrs.into_iter().map(ask).collect();
        let mut answers = stream::iter(requests).buffer_unordered(ASKED_AT_ONCE);
        let mut failure = Failure::broken("the URL names no node");
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(map) => {
                    *self.learnt.lock() = map.nodes;
                    return Ok(map.primaries);
                }
                // An error from a node explains more than another node being unreachable.
                Err(_) if matches!(failure, Failure::Refused(_)) => {}
                Err(latest) => failure = latest,
            }
        }
        Err(failure)
    }
}

/// One node's reply to `CLUSTER SLOTS`.
pub(super) struct SlotMap {
    /// Those that have slots; at least one.
    pub primaries: Vec<Primary>,
    nodes: Vec<ConnectionAddr>,
}

impl SlotMap {
    pub(super) fn command() -> Cmd {
        redis::cmd("CLUSTER").arg("SLOTS").clone()
    }

    pub(super) fn read(reply: &Value, asked: &ConnectionAddr) -> Result<Self, Failure> {
        let map = Self::try_read(reply, asked).filter(|map| !map.primaries.is_empty());
        map.ok_or_else(|| Failure::broken(format!("{asked} knows of no primary with slots")))
    }

    /// Each range is its first slot, its last, its primary, and then the replicas.
    fn try_read(reply: &Value, asked: &ConnectionAddr) -> Option<Self> {
        let (mut primaries, mut nodes) = (Vec::<Primary>::new(), Vec::new());
        for range in reply.as_sequence()? {
            let [first, last, primary, replicas @ ..] = range.as_sequence()? else {
                return None;
            };
            let slot = |value| {
                from_redis_value_ref(value)
                    .ok()
                    .filter(|slot| *slot < SLOTS)
            };
            let (slots, addr) = (slot(first)?..=slot(last)?, read_addr(primary, asked)?);
            if let Some(known) = primaries.iter_mut().find(|known| known.addr == addr) {
                known.slots.push(slots);
                continue;
            }
            nodes.push(addr.clone());
            nodes.extend(replicas.iter().filter_map(|node| read_addr(node, asked)));
            primaries.push(Primary {
                addr,
                replicas: replicas.len(),
                slots: vec![slots],
            });
        }
        Some(Self { primaries, nodes })
    }
}

fn read_addr(node: &Value, asked: &ConnectionAddr) -> Option<ConnectionAddr> {
    let [host, port, ..] = node.as_sequence()? else {
        return None;
    };
    let host: Option<String> = from_redis_value_ref(host).ok()?;
    let port = from_redis_value_ref(port).ok()?;
    Some(addr(&host.unwrap_or_default(), port, asked))
}

/// The address of a node that `asked` has named. An empty host means the host of `asked` itself.
pub(super) fn addr(host: &str, port: u16, asked: &ConnectionAddr) -> ConnectionAddr {
    match asked {
        ConnectionAddr::Tcp(same, _) if host.is_empty() => ConnectionAddr::Tcp(same.clone(), port),
        _ => ConnectionAddr::Tcp(host.to_owned(), port),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_slot_maps_do_no_harm() {
        let sample = b"*1\r\n*4\r\n:0\r\n:16383\r\n*2\r\n$1\r\na\r\n:7000\r\n*2\r\n_\r\n:7001\r\n";
        let asked = ConnectionAddr::Tcp("seed".into(), 7000);
        let read = |bytes: &[u8]| {
            let map = SlotMap::read(&redis::parse_redis_value(bytes).ok()?, &asked).ok()?;
            let mut ranges = map.primaries.iter().flat_map(|primary| &primary.slots);
            assert!(ranges.all(|range| *range.end() < SLOTS));
            Some(())
        };
        assert!(read(sample).is_some());
        crate::fuzz::survives(&[sample], read);
    }
}
