//! The invalidation log's calls.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use redis::Pipeline;
use tokio::runtime::Handle;
use tokio::time::sleep;

use super::carry_over::{LastSync, PENDING_PAUSE, is_pending};
use super::leases::MOST_TAGS;
use super::missed::{MissedRange, NewRanges, for_readers};
use super::{RedisStore, run_of, shared};
use crate::clock::Moment;
use crate::redis::{Call, Connection, Failure, Script};
use crate::store::timing::{HINT_PAUSE_PER_MEMBER, UNPACED_MEMBERS};
use crate::store::{
    Appended, Change, Continuity, Durability, Log, LogPosition, ServerClock, ServerRun,
    StoreResult, Subject, Synced, Tag, Tail, View,
};

macro_rules! script {
    ($($file:literal),+) => {
        Script::new(concat!($(include_str!($file)),+))
    };
}
pub(super) use script;

static SYNC: Script = script!(
    "head.lua",
    "epoch.lua",
    "sweep.lua",
    "notify.lua",
    "sync.lua"
);
static ACKNOWLEDGE: Script = script!("notify.lua", "acknowledge.lua");
static LEAVE: Script = script!("head.lua", "epoch.lua", "notify.lua", "leave.lua");
static QUERY: Script = script!("head.lua", "epoch.lua", "watched.lua", "query.lua");
static APPEND: Script = script!(
    "head.lua",
    "epoch.lua",
    "watched.lua",
    "sweep.lua",
    "hint.lua",
    "missed.lua",
    "append.lua"
);
static LATE_HINT: Script = script!("head.lua", "hint.lua", "late_hint.lua");

/// How long an append waits for a carry-over. It is longer than the log waits for a witness.
const CARRY_OVER_PATIENCE: Duration = Duration::from_secs(3);

/// The epoch, the position, the server's time, and the records of missed deletions.
type Head = (u64, u64, u64, String);
type Clears = Vec<(String, u64)>;
/// See `sync.lua`.
type SyncReply = (Head, Clears, String, Vec<u8>, u32, bool, bool);
/// See `append.lua`.
type AppendReply = (u64, u64, u64, u32, u64, u64, i64, bool);

#[async_trait]
impl Log for RedisStore {
    fn runtime(&self) -> Option<&Handle> {
        Some(&self.runtime)
    }

    async fn carry_over(&self, tail: &Tail) -> StoreResult<()> {
        self.carry_over_if_needed(tail).await.map_err(shared)
    }

    async fn durability(&self, appended: &Appended) -> StoreResult<Durability> {
        self.check_durability(appended).await.map_err(shared)
    }

    async fn sync(
        &self,
        applied: LogPosition,
        replay: bool,
        lasts: Duration,
    ) -> StoreResult<Synced> {
        self.sync_once(applied, replay, lasts).await.map_err(shared)
    }

    async fn acknowledge(&self, applied: LogPosition) -> StoreResult<()> {
        let connection = self.log_connection().await.map_err(shared)?;
        let [head, _, _, acks, writers, ..] = &self.keys.log;
        let mut call = ACKNOWLEDGE.call(&[head, acks, writers]);
        call.arg(&self.keys.inbox)
            .arg(applied.epoch)
            .arg(applied.position);
        connection.run(&call).await.map_err(shared)
    }

    async fn leave(&self) -> StoreResult<()> {
        let connection = self.log.connection().await.map_err(shared)?;
        let mut call = begin(&LEAVE, &self.keys.log, &connection);
        call.arg(&self.keys.inbox);
        connection.run(&call).await.map_err(shared)
    }

    async fn query(
        &self,
        run: ServerRun,
        cache: &str,
        tags: &[Tag],
    ) -> StoreResult<(View, Vec<u64>)> {
        let connection = self.data_connection(run).await?;
        self.noted(self.query_log(&connection, cache, tags).await)
    }

    async fn can_append(&self) -> StoreResult<()> {
        self.log_connection().await.map(drop).map_err(shared)
    }

    async fn append(&self, changes: &[Arc<Change>], notify: bool) -> StoreResult<Appended> {
        let began = Moment::now();
        loop {
            match self.append_once(changes, notify).await {
                Err(failure) if is_pending(&failure) && began.elapsed() < CARRY_OVER_PATIENCE => {
                    sleep(4 * PENDING_PAUSE).await;
                }
                outcome => return outcome.map_err(shared),
            }
        }
    }
}

impl RedisStore {
    async fn sync_once(
        &self,
        applied: LogPosition,
        replay: bool,
        lasts: Duration,
    ) -> Result<Synced, Failure> {
        let connection = self.log_connection().await?;
        let replicas = self.replicas(&connection).await?;
        let has_shards = connection.has_independent_shards();
        let mut call = begin(&SYNC, &self.keys.log, &connection);
        call.arg(&self.keys.inbox)
            .arg(applied.epoch)
            .arg(applied.position)
            .arg(replay)
            .arg(lasts.as_micros().div_ceil(1000))
            .arg(connection.primary_of(self.keys.head()).id())
            .arg(replicas.online)
            .arg(replicas.known)
            .arg(has_shards || replicas.online > 0)
            .arg(has_shards);

        let sent = Moment::now();
        let (head, clears, continuity, changes, members, has_lapsed, should_mark): SyncReply =
            connection.run(&call).await?;
        let (view, missed) = view(&connection, sent, head, clears);
        self.note_log_on(&connection);
        *self.last_sync.lock() = Some(Arc::new(LastSync::new(
            &connection,
            self.keys.head(),
            view.clock,
        )));
        if has_lapsed {
            self.forget_lapsed_witnesses(&connection, replicas);
        }
        if should_mark {
            self.maintain_shards(&connection, view.stamp, missed);
        }
        Ok(Synced {
            view,
            continuity: match continuity.as_str() {
                "unbroken" => Continuity::Unbroken,
                "carried" => Continuity::CarriedOver,
                "epoch" => Continuity::NewEpoch,
                _ => Continuity::Gap,
            },
            changes,
            members,
        })
    }

    async fn query_log(
        &self,
        connection: &Connection,
        cache: &str,
        tags: &[Tag],
    ) -> Result<(View, Vec<u64>), Failure> {
        let query = async |tags: &[Tag]| {
            let mut call = begin(&QUERY, &self.keys.log, connection);
            call.arg(cache);
            tags.iter().for_each(|tag| _ = call.arg(tag.0));
            connection.run::<(Head, u64, Vec<u64>, u64)>(&call).await
        };
        let (first, rest) = tags.split_at(tags.len().min(MOST_TAGS));
        let rest: Vec<_> = rest.chunks(MOST_TAGS).map(query).collect();
        let sent = Moment::now();
        let ((head, cleared, mut since, repaired), more) =
            tokio::try_join!(biased; query(first), try_join_all(rest))?;
        for ((epoch, ..), _, more_since, _) in more {
            // Positions of two epochs cannot be compared.
            let in_first_epoch = |position| if epoch == head.0 { position } else { u64::MAX };
            since.extend(more_since.into_iter().map(in_first_epoch));
        }
        let clears = vec![(cache.to_owned(), cleared)];
        let (mut view, _) = view(connection, sent, head, clears);
        // The caller may have sent a read along with this query. That read may have found an entry
        // just before a repair deleted it, and this reply no longer has the record that outdates it.
        if (view.clock.server(sent)..=view.clock.micros).contains(&repaired) {
            view.missed = for_readers(&[MissedRange::everything(view.stamp.position)]);
        }
        Ok((view, since))
    }

    async fn append_once(
        &self,
        changes: &[Arc<Change>],
        notify: bool,
    ) -> Result<Appended, Failure> {
        let connection = self.log_connection().await?;
        let replicas = self.replicas(&connection).await?;
        let mut deletions = Pipeline::new();
        (self.keys).add_deletions(&mut deletions, changes.iter().map(Arc::as_ref), |_| true);
        let failed = self.delete_on_shards(&connection, &mut deletions).await?;
        let mut missed = NewRanges::default();
        missed.add_shards(&connection, &failed, Some(0));
        let call = self.append_call(&APPEND, &connection, changes, notify, &missed);
        let (reply, replicated): (AppendReply, _) = connection.run_after(deletions, &call).await?;
        let (epoch, position, age_ms, members, members_last, hint_in, counted, has_lapsed) = reply;

        if hint_in > 0 {
            self.send_hint_after(Duration::from_micros(hint_in), &connection, position);
        }
        if has_lapsed {
            self.forget_lapsed_witnesses(&connection, replicas);
        }
        Ok(Appended {
            stamp: LogPosition { epoch, position },
            run: run_of(&connection),
            member_list_age: Duration::from_millis(age_ms),
            is_replicated: replicated >= replicas.needed(counted),
            has_missed_deletions: !failed.is_empty(),
            members,
            members_last: Duration::from_millis(members_last),
        })
    }

    /// A call of a script that ends in `append.lua`.
    pub(super) fn append_call(
        &self,
        script: &'static Script,
        connection: &Connection,
        changes: &[Arc<Change>],
        notify: bool,
        missed: &NewRanges,
    ) -> Call {
        let mut keys = self.keys.log.to_vec();
        keys.extend(changes.iter().map(|change| self.keys.added(&change.cache)));
        let mut call = begin(script, &keys, connection);
        call.arg(&self.keys.hints)
            .arg(&self.keys.inbox)
            .arg(UNPACED_MEMBERS)
            .arg(HINT_PAUSE_PER_MEMBER.as_micros())
            .arg(notify)
            .arg(&missed.0);
        for change in changes {
            let kind = match &change.subject {
                Subject::Keys(_) => "keys",
                Subject::Tags(_) => "tags",
                Subject::Everything => "clear",
            };
            call.arg(change.encode()).arg(kind).arg(&*change.cache);
            call.arg(in_decimal(change.tags().iter().copied()));
            call.arg(Tag::whole_cache(&change.cache).0);
            call.arg(in_decimal(change.dependency_tags()));
        }
        call
    }

    /// If this fails, the members get the changes with the next hint or their next sync.
    fn send_hint_after(&self, pause: Duration, connection: &Arc<Connection>, position: u64) {
        let mut call = begin(&LATE_HINT, &self.keys.log, connection);
        call.arg(&self.keys.hints).arg(position);
        let connection = Arc::clone(connection);
        self.late_hint.start(async move {
            sleep(pause).await;
            connection.run(&call).await
        });
    }
}

pub(super) fn begin(script: &'static Script, keys: &[String], connection: &Connection) -> Call {
    let mut call = script.call(keys);
    call.arg(connection.run_and_primaries());
    call
}

/// The tags as one argument, which costs the script nothing unless it reads them.
fn in_decimal(tags: impl Iterator<Item = Tag>) -> String {
    tags.fold(String::new(), |list, tag| {
        list + itoa::Buffer::new().format(tag.0) + " "
    })
}

fn view(
    connection: &Connection,
    sent: Moment,
    head: Head,
    clears: Clears,
) -> (View, Vec<MissedRange>) {
    let (epoch, position, micros, missed) = head;
    let clock = ServerClock {
        sent,
        received: Moment::now(),
        micros,
    };
    let missed = MissedRange::parse_all(&missed, position);
    let mut view = View::new(run_of(connection), LogPosition { epoch, position }, clock);
    view.clears.extend(clears);
    view.missed = for_readers(&missed);
    (view, missed)
}
