//! Which transactions of the binlog a new reader would see.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use super::connection::{Connection, position};
use crate::error::Result;

/// Its source's UUID, with `:TAG` after it if it has a tag, and its number.
pub(super) type Gtid = (String, u64);

pub(super) struct Mark {
    pub end: u64,
    /// On MySQL, the transactions that must have been executed.
    pub gtids: Vec<Gtid>,
    /// The id of the XA transaction that it commits.
    pub xa: Option<String>,
}

pub(super) enum Visible {
    /// The position of a consistent snapshot, and the XA transactions that are still prepared.
    /// `SHOW MASTER STATUS` and `gtid_binlog_pos` move before a commit is visible.
    MariaDb(u64, HashSet<String>),
    /// MySQL adds a transaction to `gtid_executed` after the storage engine has committed it.
    MySql(GtidSet),
}

impl Visible {
    pub async fn ask(connection: &mut Connection, has_xa: bool) -> Result<Self> {
        if !connection.is_mariadb {
            let executed: String = connection.one("SELECT @@GLOBAL.gtid_executed").await?;
            return Ok(Self::MySql(GtidSet::parse(&executed)));
        }
        let status = connection
            .all("SHOW STATUS LIKE 'Binlog_snapshot_%'")
            .await?;
        let status: HashMap<String, String> = status.into_iter().collect();
        let field = |name: &str| status.get(name).map_or("", String::as_str);
        let offset = field("Binlog_snapshot_position").parse().unwrap_or(0);
        let snapshot = position(field("Binlog_snapshot_file"), offset)?;

        let prepared = match has_xa {
            true => connection.all("XA RECOVER").await?,
            false => Vec::new(),
        };
        Ok(Self::MariaDb(
            snapshot,
            prepared.into_iter().map(xa_id).collect(),
        ))
    }

    pub fn includes(&self, mark: &Mark) -> bool {
        match self {
            Self::MariaDb(snapshot, prepared) => {
                mark.end <= *snapshot && mark.xa.as_ref().is_none_or(|id| !prepared.contains(id))
            }
            Self::MySql(executed) => mark.gtids.iter().all(|gtid| executed.contains(gtid)),
        }
    }
}

/// The mark of every transaction that the binlog has up to `head`.
pub(super) async fn all_up_to(connection: &mut Connection, head: u64) -> Result<Mark> {
    let owned: String = match connection.is_mariadb {
        true => String::new(),
        false => connection.one("SELECT @@GLOBAL.gtid_owned").await?,
    };
    // Each is a GTID, `#`, and the thread that is committing it.
    let gtid = |owned: &str| {
        let (source, number) = owned.trim().split_once('#')?.0.rsplit_once(':')?;
        Some((source.to_owned(), number.parse().ok()?))
    };
    Ok(Mark {
        end: head,
        gtids: owned.split([',', '\n']).filter_map(gtid).collect(),
        xa: None,
    })
}

/// Writes a row of `XA RECOVER` as the binlog has the id.
fn xa_id((format, split, _, bytes): (i64, usize, usize, Vec<u8>)) -> String {
    let (global, branch) = bytes.split_at(split.min(bytes.len()));
    format!(
        "X'{}',X'{}',{format}",
        hex::encode(global),
        hex::encode(branch)
    )
}

pub(super) struct GtidSet(Vec<(String, RangeInclusive<u64>)>);

impl GtidSet {
    /// `UUID:1-5:7:TAG:1-3,UUID:1`
    fn parse(text: &str) -> Self {
        let mut ranges = Vec::new();
        for mut parts in text.split(',').map(|set| set.trim().split(':')) {
            let uuid = parts.next().unwrap_or_default();
            let mut source = uuid.to_owned();
            for part in parts {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                match (first.parse(), last.parse()) {
                    (Ok(first), Ok(last)) => ranges.push((source.clone(), first..=last)),
                    _ => source = format!("{uuid}:{part}"),
                }
            }
        }
        Self(ranges)
    }

    fn contains(&self, (source, number): &Gtid) -> bool {
        (self.0.iter()).any(|(own, range)| own == source && range.contains(number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_has_ranges_for_each_source_and_tag() {
        let set = GtidSet::parse("a-1:1-5:7:red:1-3,\nb-2:9");
        let has = |source: &str, number| set.contains(&(source.to_owned(), number));
        assert!(has("a-1", 5) && has("a-1", 7) && has("a-1:red", 3) && has("b-2", 9));
        assert!(!has("a-1", 6) && !has("a-1:red", 4) && !has("b-2", 1));
    }
}
