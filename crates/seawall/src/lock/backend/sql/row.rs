//! Stored claims, and the queues that they form.

use std::time::{Duration, SystemTime};

use sqlx::{ColumnIndex, Database, Decode};

use crate::lock::backend::queue::count_holders;
use crate::lock::info::{ClaimInfo, LockInfo, LockMode};
use crate::lock::token::first_token;

/// The columns of a claim. A query selects these, and then the database's time.
pub(super) const COLUMNS: &str = "name, host, place, client, number, mode, permits, permit_limit, \
                                  queued_at, expires_at, revoked, pid";

pub(super) struct Row {
    pub name: String,
    /// Orders the lock's queue, and is the claim's grant once it holds the lock.
    pub place: u64,
    pub client: i64,
    pub serial: u64,
    pub mode: LockMode,
    pub revoked: bool,
    pub time_left: Duration,
    queued_at: u64,
    host: String,
    pid: u32,
}

impl Row {
    pub fn decode<R, DB>(row: &R) -> sqlx::Result<Self>
    where
        R: sqlx::Row<Database = DB>,
        DB: Database,
        usize: ColumnIndex<R>,
        i64: for<'r> Decode<'r, DB>,
        Vec<u8>: for<'r> Decode<'r, DB>,
    {
        let number = |column: usize| row.try_get_unchecked::<i64, _>(column);
        let text = |column: usize| -> sqlx::Result<String> {
            let bytes: Vec<u8> = row.try_get_unchecked(column)?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        let mode = LockMode::from_parts(number(5)? as u8, number(6)? as u32, number(7)? as u32);
        let micros_left = number(9)?.saturating_sub(number(12)?);
        Ok(Self {
            name: text(0)?,
            host: text(1)?,
            place: number(2)? as u64,
            client: number(3)?,
            serial: number(4)? as u64,
            mode: mode.ok_or_else(|| sqlx::Error::Decode("a claim has an unknown mode".into()))?,
            queued_at: number(8)? as u64,
            time_left: Duration::from_micros(micros_left.try_into().unwrap_or(0)),
            revoked: number(10)? != 0,
            pid: number(11)? as u32,
        })
    }
}

/// Sorts rows into the queue of each lock.
pub(super) fn queues(rows: &mut Vec<Row>) -> impl Iterator<Item = &[Row]> {
    rows.sort_by(|a, b| (&a.name, a.place).cmp(&(&b.name, b.place)));
    rows.dedup_by(|a, b| (a.client, a.serial) == (b.client, b.serial));
    rows.chunk_by(|a, b| a.name == b.name)
}

pub(super) fn holders(queue: &[Row]) -> &[Row] {
    &queue[..count_holders(queue.iter().map(|row| row.mode))]
}

pub(super) fn describe(name: &str, queue: &[Row]) -> LockInfo {
    let holding = holders(queue).len();
    let claims = queue.iter().enumerate().map(|(position, row)| ClaimInfo {
        mode: row.mode,
        host: Some(row.host.clone()),
        pid: Some(row.pid),
        since: SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(row.queued_at)),
        token: (position < holding).then(|| first_token(row.place)),
        is_revoked: row.revoked,
    });
    LockInfo::from_queue(name, claims)
}
