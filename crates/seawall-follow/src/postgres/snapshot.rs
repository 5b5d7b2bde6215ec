//! Which transactions a new reader would see.

use sqlx::PgConnection;

use crate::error::{Error, Result};
use crate::source::in_time;

/// The log gives only the low 32 bits of a transaction's id. PostgreSQL keeps all that matter
/// within half that range of each other, so they compare as they do inside it: on a circle.
pub(super) struct Snapshot {
    /// Every transaction before this one has ended.
    xmin: u32,
    /// None from this one on has.
    xmax: u32,
    running: Vec<u32>,
}

impl Snapshot {
    pub async fn take(connection: &mut PgConnection) -> Result<Self> {
        let query = sqlx::query_scalar("SELECT pg_current_snapshot()::text");
        let text: String = in_time(query.fetch_one(connection)).await?;
        Self::parse(&text).ok_or_else(|| Error::database(format!("bad snapshot {text:?}")))
    }

    /// `XMIN:XMAX:RUNNING,RUNNING`
    fn parse(text: &str) -> Option<Self> {
        let numbers = text.split([':', ',']).filter(|number| !number.is_empty());
        let mut xids = numbers.map(|number| Some(number.parse::<u64>().ok()? as u32));
        Some(Self {
            xmin: xids.next()??,
            xmax: xids.next()??,
            running: xids.collect::<Option<_>>()?,
        })
    }

    pub fn sees(&self, xid: u32) -> bool {
        precedes(xid, self.xmax) && !self.running.contains(&xid)
    }

    pub fn sees_all_before(&self, xid: u32) -> bool {
        !precedes(self.xmin, xid)
    }

    pub fn xmax(&self) -> u32 {
        self.xmax
    }
}

fn precedes(earlier: u32, later: u32) -> bool {
    earlier.wrapping_sub(later).cast_signed() < 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_compare_across_the_wrap_of_their_32_bits() {
        let snapshot = Snapshot::parse("4294967290:4294967306:4294967290,4294967301").unwrap();
        let seen = [4_294_967_289, 4_294_967_290, 4_294_967_295, 4, 5, 9, 10];
        let seen = seen.map(|xid| snapshot.sees(xid));
        assert_eq!(seen, [true, false, true, true, false, true, false]);
        assert!(snapshot.sees_all_before(4_294_967_290) && !snapshot.sees_all_before(3));
    }
}
