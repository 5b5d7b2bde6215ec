//! Finds a cluster's primaries.

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use redis::{AsyncConnectionConfig, Cmd, ConnectionAddr, Value, from_redis_value_ref};

use super::Failure;
use super::dialer::Dial;
use super::server::Primary;
use super::slots::SLOTS;

/// More than one, so that a silent node doesn't use up the attempt.
const ASKED_AT_ONCE: usize = 3;

/// The nodes that can be asked about the cluster.
pub(super) struct Seeds {
    named: Vec<ConnectionAddr>,
    /// The nodes of the last answer, which may outlive all the named ones.
    learnt: Mutex<Vec<ConnectionAddr>>,
}

impl Seeds {
    pub(super) fn new(named: Vec<ConnectionAddr>) -> Self {
        let learnt = Mutex::default();
        Self { named, learnt }
    }

    pub(super) async fn discover(&self, dial: &Dial) -> Result<Vec<Primary>, Failure> {
        let mut places = self.learnt.lock().clone();
        places.retain(|place| !self.named.contains(place));
        places.extend_from_slice(&self.named);
        fastrand::shuffle(&mut places);

        let ask = async |place: ConnectionAddr| {
            let socket = dial
                .open(&place, AsyncConnectionConfig::new(), Default::default())
                .await?;
            Map::read(
                &Map::question().query_async(&mut socket.handle()).await?,
                &place,
            )
        };
        let questions: Vec<_> = places.into_iter().map(ask).collect();
        let mut answers = stream::iter(questions).buffer_unordered(ASKED_AT_ONCE);
        let mut failure = Failure::broken("the URL names no node");
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(map) => {
                    *self.learnt.lock() = map.nodes;
                    return Ok(map.primaries);
                }
                // What a node said tells more than that another is away.
                Err(_) if matches!(failure, Failure::Refused(_)) => {}
                Err(latest) => failure = latest,
            }
        }
        Err(failure)
    }
}

/// One node's picture of the cluster.
pub(super) struct Map {
    /// Those that have slots; at least one.
    pub primaries: Vec<Primary>,
    nodes: Vec<ConnectionAddr>,
}

impl Map {
    pub(super) fn question() -> Cmd {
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
            let (slots, place) = (slot(first)?..=slot(last)?, read_place(primary, asked)?);
            if let Some(known) = primaries.iter_mut().find(|known| known.place == place) {
                known.slots.push(slots);
                continue;
            }
            nodes.push(place.clone());
            nodes.extend(replicas.iter().filter_map(|node| read_place(node, asked)));
            primaries.push(Primary {
                place,
                replicas: replicas.len(),
                slots: vec![slots],
            });
        }
        Some(Self { primaries, nodes })
    }
}

fn read_place(node: &Value, asked: &ConnectionAddr) -> Option<ConnectionAddr> {
    let [host, port, ..] = node.as_sequence()? else {
        return None;
    };
    let host: Option<String> = from_redis_value_ref(host).ok()?;
    let port = from_redis_value_ref(port).ok()?;
    Some(place(&host.unwrap_or_default(), port, asked))
}

/// A node leaves out the host where it is the one that the client used to reach the node.
pub(super) fn place(host: &str, port: u16, asked: &ConnectionAddr) -> ConnectionAddr {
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
            let map = Map::read(&redis::parse_redis_value(bytes).ok()?, &asked).ok()?;
            let mut ranges = map.primaries.iter().flat_map(|primary| &primary.slots);
            assert!(ranges.all(|range| *range.end() < SLOTS));
            Some(())
        };
        assert!(read(sample).is_some());
        crate::fuzz::survives(&[sample], read);
    }
}
