//! Follows PostgreSQL's logical replication.
//!
//! The slot is temporary, so the server keeps no log for a follower that is gone. It follows that
//! no connection can resume where another ended: each begins with a gap, which a follower that was
//! running meanwhile vouches for, or else the caches are cleared. For the same reason the log is
//! confirmed as soon as it is read, and not once it is invalidated.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::FutureExt;
use sqlx::PgConnection;
use tokio::time::{Instant, timeout};

use super::catalog::{self, Catalog};
use super::connection::{ReplicationConnection, Streamed};
use super::pgoutput::{self, Message, Tuple};
use super::snapshot::Snapshot;
use super::{MARKER, Postgres, history, mark, publication};
use crate::changes::Changes;
use crate::column::ColumnTypes;
use crate::error::{Error, Result};
use crate::feed::Feed;
use crate::held::{Held, TRANSACTIONS_A_ROUND};
use crate::source::{ANSWER_LIMIT, Mapping, in_time};

const CONFIRM_INTERVAL: Duration = Duration::from_millis(500);
/// A round ends after this many messages, so that a large transaction starves nothing.
const MESSAGES_A_ROUND: usize = 20 * TRANSACTIONS_A_ROUND;

pub(super) async fn prepare(
    postgres: &Postgres,
    connection: &mut PgConnection,
    mapping: &Mapping,
) -> Result<ColumnTypes> {
    publication::check_server(connection).await?;
    publication::check_free_slot(connection).await?;
    if let Err(refusal) = ReplicationConnection::open(&postgres.options).await {
        // When a whole fleet starts at once, its checks alone can take all the server's senders.
        if !refusal.to_string().contains("max_wal_senders") {
            return Err(publication::explain_refusal(connection, refusal).await);
        }
    }
    publication::inspect(&publication::complete(connection, mapping).await?, mapping)
}

pub(super) async fn follow(
    postgres: &Postgres,
    mut connection: PgConnection,
    mapping: &Mapping,
    feed: &Feed,
) -> Result<Infallible> {
    feed.begin(&history(&mut connection).await?);
    publication::check_server(&mut connection).await?;
    // The server cannot decode a part of the log from before the publication was made.
    let catalog = publication::complete(&mut connection, mapping).await?;
    if catalog
        .iter()
        .flatten()
        .all(|table| table.publication.is_none())
    {
        publication::inspect(&catalog, mapping)?;
    }

    let mut stream = in_time(ReplicationConnection::open(&postgres.options)).await?;
    let slot = format!("seawall_{:016x}", fastrand::u64(..));
    tokio::select! {
        created = stream.create_temporary_slot(&slot) => created?,
        Err(lost) = watch_connection(&mut connection) => return Err(lost),
    }
    in_time(stream.start_streaming(&slot, publication::NAME)).await?;
    // Both connections must have reached the same server.
    let query = sqlx::query("SELECT FROM pg_replication_slots WHERE slot_name = $1").bind(&slot);
    in_time(query.fetch_one(&mut connection)).await?;

    let mut reader = Reader {
        catalog: catalog::read(&mut connection, mapping).await?,
        connection,
        stream,
        mapping,
        feed,
        relations: HashMap::new(),
        open: None,
        held: Held::new(),
        marked: None,
        checked: 0,
        confirmed_at: Instant::now(),
        heard_at: Instant::now(),
    };
    reader.hold_gap().await?;
    loop {
        reader.read_round().await?;
        reader.release().await?;
        feed.room().await;
    }
}

/// A wait without a limit would never end if the network dropped the connection in silence.
async fn watch_connection(connection: &mut PgConnection) -> Result<Infallible> {
    loop {
        tokio::time::sleep(ANSWER_LIMIT / 3).await;
        history(connection).await?;
    }
}

/// When the changes of a held transaction can be seen.
enum Visible {
    With(u32),
    /// Once every transaction before this one has ended.
    AfterAllBefore(u32),
}

struct Relation {
    /// Each column's name, and whether the log has its old value.
    columns: Vec<(String, bool)>,
    /// The rules that follow it, each with the positions of its columns if the log has them.
    rules: Vec<(usize, Option<Vec<usize>>)>,
}

struct Reader<'a> {
    connection: PgConnection,
    stream: ReplicationConnection,
    mapping: &'a Mapping,
    feed: &'a Feed,
    catalog: Catalog,
    relations: HashMap<u32, Relation>,
    /// The transaction that is being read: its id, its changes, and whether it is a marker.
    open: Option<(u32, Changes, bool)>,
    held: Held<Visible>,
    /// The end of the latest marker, until a checkpoint has passed it.
    marked: Option<u64>,
    /// The position of the last look at the catalogue.
    checked: u64,
    confirmed_at: Instant,
    heard_at: Instant,
}

impl Reader<'_> {
    /// A commit from just before the slot was made may still be invisible. The marker's own
    /// transaction ends after all of those began, so the snapshot's `xmax` is past them.
    async fn hold_gap(&mut self) -> Result<()> {
        let marker = mark(&mut self.connection).await?;
        let xmax = Snapshot::take(&mut self.connection).await?.xmax();
        let everything = Changes::all(0..self.mapping.rules.len());
        (self.held).push_gap(Visible::AfterAllBefore(xmax), everything, marker.position);
        Ok(())
    }

    /// Waits for the log, unless there is other work, and reads what has arrived.
    async fn read_round(&mut self) -> Result<()> {
        let mut patience = Some(self.held.retry_after().unwrap_or(CONFIRM_INTERVAL));
        let mut wants_reply = false;
        for _ in 0..MESSAGES_A_ROUND {
            match self.stream.take_streamed()? {
                Some(Streamed::Data(data)) => self.take(&data).await?,
                Some(Streamed::KeepAlive {
                    position,
                    wants_reply: now,
                }) => {
                    wants_reply |= now;
                    if self.open.is_none() {
                        self.held.skip_to(position);
                    }
                }
                None => {
                    let received = match patience {
                        Some(patience) => timeout(patience, self.stream.receive()).await.ok(),
                        None => self.stream.receive().now_or_never(),
                    };
                    let Some(received) = received else { break };
                    received?;
                    self.heard_at = Instant::now();
                }
            }
            patience = None;
            if self.held.is_full() && self.open.is_none() {
                break;
            }
        }

        // While the server decodes a large transaction of other tables, it answers only rarely.
        if self.heard_at.elapsed() > 2 * ANSWER_LIMIT {
            return Err(Error::database("the server has gone silent"));
        }
        if wants_reply || self.confirmed_at.elapsed() >= CONFIRM_INTERVAL {
            in_time(self.stream.confirm(self.held.read())).await?;
            self.confirmed_at = Instant::now();
        }
        tokio::task::yield_now().await;
        Ok(())
    }

    async fn take(&mut self, data: &[u8]) -> Result<()> {
        let message = pgoutput::decode(data);
        let message = message.ok_or_else(|| Error::database("the log has a damaged message"))?;
        match (message, &mut self.open) {
            (Message::Begin { xid }, open) => *open = Some((xid, Changes::default(), false)),
            (Message::Commit { end }, open) => {
                if let Some((xid, changes, is_marker)) = open.take() {
                    self.held.push(Visible::With(xid), changes, end);
                    self.marked = is_marker.then_some(end).or(self.marked);
                }
            }
            (Message::Logical { prefix: MARKER }, Some((_, _, is_marker))) => *is_marker = true,
            (Message::Relation { oid, columns }, _) => {
                let columns = columns.iter().map(|c| (c.name.to_owned(), c.is_identity));
                let (columns, rules) = (columns.collect(), Vec::new());
                self.relations.insert(oid, Relation { columns, rules });
                self.match_relations();
                // It may be a new partition of a followed table.
                if self.relations[&oid].rules.is_empty() {
                    self.check_catalog().await?;
                }
            }
            (Message::Row { oid, old, new }, Some((_, changes, _))) => {
                if let Some(relation) = self.relations.get(&oid) {
                    relation.add_row(changes, old.as_ref(), new.as_ref());
                }
            }
            (Message::Truncate { oids }, Some((_, changes, _))) => {
                let relations = oids.iter().filter_map(|oid| self.relations.get(oid));
                for (rule, _) in relations.flat_map(|relation| &relation.rules) {
                    changes.add_all(*rule);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Columns are found by name in the log's own description, which is that of the row's time.
    fn match_relations(&mut self) {
        for (oid, relation) in &mut self.relations {
            let position = |name: &String| {
                let is_wanted = |(column, is_logged): &(String, bool)| column == name && *is_logged;
                relation.columns.iter().position(is_wanted)
            };
            let tables = self.catalog.iter().zip(&self.mapping.rules).enumerate();
            relation.rules = tables
                .filter(|(_, (table, _))| {
                    table.iter().flat_map(|t| &t.parts).any(|p| p.oid == *oid)
                })
                .map(|(index, (_, rule))| (index, rule.columns.iter().map(position).collect()))
                .collect();
        }
    }

    /// Hands on the transactions that have become visible, and makes a checkpoint after a marker.
    async fn release(&mut self) -> Result<()> {
        if !self.held.is_empty() {
            let snapshot = Snapshot::take(&mut self.connection).await?;
            self.held.release(self.feed, |visible| match *visible {
                Visible::With(xid) => snapshot.sees(xid),
                Visible::AfterAllBefore(xid) => snapshot.sees_all_before(xid),
            });
        }
        let is_due = |&released: &u64| self.marked.is_some() && released > self.checked;
        let Some(released) = self.held.released().filter(is_due) else {
            return Ok(());
        };
        self.check_catalog().await?;
        // What that has just held may concern commits before this position.
        if self.held.released() != Some(released) {
            return Ok(());
        }
        self.checked = released;
        self.marked.take_if(|&mut marked| marked <= released);
        let inspection = publication::inspect(&self.catalog, self.mapping);
        if self.feed.take_inspection(inspection) {
            self.feed.checkpoint(released, &vec![0; self.catalog.len()]);
        }
        Ok(())
    }

    /// Clears the caches of the tables that have been altered, or have been out of the publication.
    async fn check_catalog(&mut self) -> Result<()> {
        let catalog = publication::complete(&mut self.connection, self.mapping).await?;
        if catalog == self.catalog {
            return Ok(());
        }
        let [before, now] =
            [&self.catalog, &catalog].map(|c| catalog::fingerprints(c, self.mapping));
        let altered = Changes::altered(&before, &now);
        // A follower whose checkpoint is past this marker has looked at the catalogue since.
        let marker = mark(&mut self.connection).await?;
        self.feed.push(altered, marker.position);

        // A transaction that is still open may have written to a table before it was published.
        let [before, now] = [&self.catalog, &catalog].map(catalog::memberships);
        let xmax = Snapshot::take(&mut self.connection).await?.xmax();
        let published = Changes::altered(&before, &now);
        (self.held).push_ahead(Visible::AfterAllBefore(xmax), published, marker.position);
        self.catalog = catalog;
        self.match_relations();
        Ok(())
    }
}

impl Relation {
    fn add_row(&self, changes: &mut Changes, old: Option<&Tuple<'_>>, new: Option<&Tuple<'_>>) {
        for (rule, positions) in &self.rules {
            for tuple in [old, new].into_iter().flatten() {
                if !changes.has_all(*rule) {
                    let values = positions.as_ref().and_then(|at| tuple.values(at, old));
                    changes.add_row(*rule, values);
                }
            }
        }
    }
}
