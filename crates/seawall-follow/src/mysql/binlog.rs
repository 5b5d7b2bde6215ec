//! Reads the binlog, as a replica does.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::ErrorKind;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use mysql_async::binlog::events::{Event, EventData, RowsEventData};
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, IoError};
use tokio::time::{Instant, timeout};

use super::catalog::{self, Catalog};
use super::connection::{Connection, OFFSET_BITS, position};
use super::statement::{self, Statement};
use super::visibility::{self, Gtid, Mark, Visible};
use super::{MySql, rows};
use crate::changes::Changes;
use crate::column::uuid_text;
use crate::error::{Error, Result};
use crate::feed::Feed;
use crate::held::{Held, TRANSACTIONS_A_ROUND};
use crate::source::{ANSWER_LIMIT, Mapping, in_time};

/// The server's code for a binlog that it cannot send from the position asked for.
const UNREADABLE: u16 = 1236;
const IDLE_ROUND: Duration = Duration::from_secs(1);
/// The changes of this many prepared XA transactions are kept. The commit of another one clears.
const MOST_PREPARED: usize = 1000;
const MOST_PREPARED_BYTES: usize = 16 * 1024;

/// MariaDB's own types of events, which the driver doesn't decode.
const MARIADB_GTID: u8 = 162;
const MARIADB_COMPRESSED_STATEMENT: u8 = 165;
const MARIADB_COMPRESSED_ROWS: std::ops::RangeInclusive<u8> = 166..=171;

pub(super) async fn check_right(mut connection: Connection) -> Result<()> {
    let (status, refusal) = (
        connection.binlog_status().await?,
        connection.missing_right(),
    );
    let first = async {
        open(connection, &status.stem, status.position)
            .await?
            .next()
            .await
            .transpose()
    };
    match first.await {
        Ok(_) => Ok(()),
        Err(mysql_async::Error::Server(error)) if error.message.contains("denied") => Err(refusal),
        Err(error) => Err(error.into()),
    }
}

async fn open(connection: Connection, stem: &str, start: u64) -> mysql_async::Result<BinlogStream> {
    let mut connection = connection.inner;
    // An idle server sends a heartbeat each second, and MariaDB sends its own events as they are.
    let sql = "SET @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000, \
               @mariadb_slave_capability = 4";
    connection.query_drop(sql).await?;
    let file = format!("{stem}.{:06}", start >> OFFSET_BITS);
    // The server drops an earlier replica with the same id. People choose small ones.
    let request = BinlogStreamRequest::new(fastrand::u32(1 << 31..))
        .with_filename(file.as_bytes())
        .with_pos(start % (1 << OFFSET_BITS));
    connection.get_binlog_stream(request).await
}

pub(super) async fn follow(mysql: &MySql, mapping: &Mapping, feed: &Feed) -> Result<Infallible> {
    let mut connection = in_time(mysql.options.connect()).await?;
    let streaming = in_time(mysql.options.connect()).await?;
    if streaming.history != connection.history {
        return Err(Error::database(
            "two connections have reached different servers",
        ));
    }
    feed.begin(&connection.history);
    // A checkpoint that is read first is past the head only if the binlog has been reset.
    let mut resumed = feed.resume_positions(&vec![0; mapping.rules.len()]);
    let status = connection.binlog_status().await?;
    let head = status.position;
    let has_been_reset = resumed.iter().flatten().any(|&position| position > head);
    if has_been_reset {
        feed.push(Changes::all(0..resumed.len()), u64::MAX);
    }
    if has_been_reset || mysql.must_skip.load(Relaxed) {
        resumed.fill(None);
    }
    let start = resumed.iter().flatten().copied().min().unwrap_or(head);

    let mut held = Held::new();
    let mark = visibility::all_up_to(&mut connection, head).await?;
    held.push_gap(mark, Changes::not_resumed(&resumed), head);
    held.skip_to(start);
    let mut reader = Reader {
        stream: in_time(open(streaming, &status.stem, start)).await?,
        catalog: catalog::read(&mut connection, mapping).await?,
        connection,
        mysql,
        mapping,
        feed,
        is_catalog_stale: true,
        is_sound: false,
        position: start,
        open: None,
        prepared: HashMap::new(),
        held,
        heard_at: Instant::now(),
    };
    loop {
        reader.read_round().await?;
        reader.release().await?;
        feed.room().await;
    }
}

#[derive(Default)]
struct Transaction {
    changes: Changes,
    gtid: Option<Gtid>,
    /// Whether it goes on until a commit. Otherwise it is one statement.
    has_begun: bool,
    xa: Option<String>,
}

struct Reader<'a> {
    connection: Connection,
    stream: BinlogStream,
    mysql: &'a MySql,
    mapping: &'a Mapping,
    feed: &'a Feed,
    catalog: Catalog,
    is_catalog_stale: bool,
    /// Whether the rules fit the catalogue.
    is_sound: bool,
    /// The end of the last event.
    position: u64,
    open: Option<Transaction>,
    /// An XA transaction's rows are logged when it is prepared, and visible when it is committed.
    prepared: HashMap<String, Changes>,
    held: Held<Mark>,
    heard_at: Instant,
}

impl Reader<'_> {
    /// Waits for the binlog, unless there is other work, and reads what has arrived.
    async fn read_round(&mut self) -> Result<()> {
        let patience = self.held.retry_after().unwrap_or(IDLE_ROUND);
        let mut next = timeout(patience, self.stream.next()).await.ok();
        for count in 1.. {
            let Some(event) = next else { break };
            let event = event.ok_or_else(|| Error::database("the server has ended the binlog"))?;
            let event = event.inspect_err(|error| self.note_failure(error))?;
            self.mysql.must_skip.store(false, Relaxed);
            self.heard_at = Instant::now();
            self.take(&event).await?;
            if count == TRANSACTIONS_A_ROUND || self.held.is_full() && self.open.is_none() {
                break;
            }
            next = self.stream.next().now_or_never();
        }
        if self.heard_at.elapsed() > ANSWER_LIMIT {
            return Err(Error::database("the server has gone silent"));
        }
        tokio::task::yield_now().await;
        Ok(())
    }

    fn note_failure(&self, error: &mysql_async::Error) {
        let would_recur = match error {
            mysql_async::Error::Server(error) => error.code == UNREADABLE,
            mysql_async::Error::Io(IoError::Io(error)) => error.kind() == ErrorKind::InvalidData,
            _ => false,
        };
        self.mysql.must_skip.fetch_or(would_recur, Relaxed);
    }

    async fn take(&mut self, event: &Event) -> Result<()> {
        let data = event.read_data();
        if !matches!(data, Ok(Some(EventData::HeartbeatEvent))) {
            // The events inside a compressed transaction have no position, and nor have those that
            // the server makes up at the start.
            let file = self.position >> OFFSET_BITS << OFFSET_BITS;
            self.position = self
                .position
                .max(file | u64::from(event.header().log_pos()));
        }
        match data {
            // One that the server makes up may still have its checksum at the end of the name.
            Ok(Some(EventData::RotateEvent(rotate))) => {
                let next = position(&rotate.name(), rotate.position());
                self.position = self.position.max(next.unwrap_or(0));
            }
            Ok(Some(EventData::GtidEvent(gtid))) => {
                let uuid = uuid_text(&gtid.sid()).unwrap_or_default();
                let source = gtid
                    .tag()
                    .map_or(uuid.clone(), |tag| format!("{uuid}:{}", tag.as_str()));
                self.transaction().gtid = Some((source, gtid.gno()));
            }
            Ok(Some(EventData::AnonymousGtidEvent(_))) => _ = self.transaction(),
            Ok(Some(EventData::QueryEvent(query))) => self.take_statement(&query.query()),
            Ok(Some(EventData::RowsEvent(rows))) => {
                self.take_rows(rows.table_id(), Some(&rows)).await?
            }
            Ok(Some(EventData::XidEvent(_))) => self.commit(),
            // Its first byte says whether it is a commit in one phase.
            Ok(Some(EventData::XaPrepareLogEvent(data))) if data.first() == Some(&1) => {
                self.commit()
            }
            Ok(Some(EventData::XaPrepareLogEvent(_))) => self.prepare(),
            Ok(Some(EventData::ExecuteLoadQueryEvent(_) | EventData::IncidentEvent(_)))
            | Err(_) => {
                self.take_unknown_write();
            }
            Ok(None) => self.take_mariadb_event(event).await?,
            Ok(Some(_)) => {}
        }
        if self.open.is_none() {
            self.held.skip_to(self.position);
        }
        Ok(())
    }

    async fn take_mariadb_event(&mut self, event: &Event) -> Result<()> {
        match event.header().event_type_raw() {
            // The lowest bit of its flags says that one statement follows, without a commit.
            MARIADB_GTID => {
                self.transaction().has_begun =
                    event.data().get(12).is_some_and(|flags| flags & 1 == 0);
            }
            MARIADB_COMPRESSED_STATEMENT => self.take_unknown_write(),
            kind if MARIADB_COMPRESSED_ROWS.contains(&kind) => {
                let id = event
                    .data()
                    .iter()
                    .take(6)
                    .rev()
                    .fold(0, |id, &byte| id << 8 | u64::from(byte));
                self.take_rows(id, None).await?;
            }
            _ => {}
        }
        Ok(())
    }

    async fn take_rows(&mut self, table_id: u64, event: Option<&RowsEventData<'_>>) -> Result<()> {
        self.refresh_catalog().await?;
        let changes = &mut self.open.get_or_insert_default().changes;
        match self.stream.get_tme(table_id) {
            Some(map) => rows::add(changes, event, map, &self.catalog, self.mapping),
            None => *changes = Changes::all(0..self.mapping.rules.len()),
        }
        Ok(())
    }

    fn take_statement(&mut self, sql: &str) {
        match statement::classify(sql) {
            Statement::Begin => self.transaction().has_begun = true,
            Statement::End => return self.commit(),
            Statement::XaEnd(id) => self.transaction().xa = Some(id.to_owned()),
            Statement::XaCommit(id) => {
                let everything = Changes::all(0..self.mapping.rules.len());
                let changes = self.prepared.remove(id).unwrap_or(everything);
                self.transaction().changes.merge(changes);
                self.transaction().xa = Some(id.to_owned());
                return self.commit();
            }
            Statement::XaRollback(id) => {
                self.prepared.remove(id);
                return self.commit();
            }
            Statement::Definition => {
                let tables = &self.catalog.tables;
                let named =
                    (0..tables.len()).filter(|&r| statement::concerns(sql, &tables[r].name));
                let altered = Changes::all(named);
                self.transaction().changes.merge(altered);
                self.is_catalog_stale = true;
            }
            Statement::Harmless => {}
            Statement::Write => return self.take_unknown_write(),
        }
        self.end_statement();
    }

    fn take_unknown_write(&mut self) {
        self.transaction().changes = Changes::all(0..self.mapping.rules.len());
        self.is_catalog_stale |= !self.transaction().has_begun;
        self.end_statement();
    }

    fn transaction(&mut self) -> &mut Transaction {
        self.open.get_or_insert_default()
    }

    fn end_statement(&mut self) {
        if !self.transaction().has_begun {
            self.commit();
        }
    }

    fn commit(&mut self) {
        let Transaction {
            changes, gtid, xa, ..
        } = self.open.take().unwrap_or_default();
        let (end, gtids) = (self.position, gtid.into_iter().collect());
        self.held.push(Mark { end, gtids, xa }, changes, end);
    }

    fn prepare(&mut self) {
        let Transaction {
            mut changes, xa, ..
        } = self.open.take().unwrap_or_default();
        if changes.bytes() > MOST_PREPARED_BYTES {
            changes.forget_rows();
        }
        if let Some(id) = xa.filter(|_| self.prepared.len() < MOST_PREPARED) {
            self.prepared.insert(id, changes);
        }
    }

    /// Hands on the transactions that have become visible, and makes a checkpoint.
    async fn release(&mut self) -> Result<()> {
        if !self.held.is_empty() {
            let has_xa = self.held.marks().any(|mark| mark.xa.is_some());
            let visible = Visible::ask(&mut self.connection, has_xa).await?;
            self.held.release(self.feed, |mark| visible.includes(mark));
        }
        if self.held.is_empty() {
            self.refresh_catalog().await?;
        }
        if let Some(released) = self.held.released().filter(|_| self.is_sound) {
            self.feed
                .checkpoint(released, &vec![0; self.mapping.rules.len()]);
        }
        Ok(())
    }

    async fn refresh_catalog(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_catalog_stale) {
            self.catalog = catalog::read(&mut self.connection, self.mapping).await?;
            self.is_sound = self.feed.take_inspection(self.catalog.types(self.mapping));
        }
        Ok(())
    }
}
