use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{RedisStore, run_of, shared};
use crate::clock::Moment;
use crate::redis::{Call, Connection, Failure, Script};
use crate::store::{
    Appended, Change, Continuity, Log, LogPosition, SYNC_PAUSE_PER_MEMBER, ServerClock, ServerRun,
    StoreResult, Subject, Synced, Tag, UNPACED_MEMBERS, View,
};

macro_rules! script {
    ($($file:literal),+) => {
        Script::new(concat!($(include_str!($file)),+))
    };
}

static SYNC: Script = script!("head.lua", "notify.lua", "sync.lua");
static ACKNOWLEDGE: Script = script!("notify.lua", "acknowledge.lua");
static LEAVE: Script = script!("head.lua", "notify.lua", "leave.lua");
static ASK: Script = script!("head.lua", "query.lua");
static APPEND: Script = script!("head.lua", "append.lua");

/// Epoch, position, the server's time, and the floor of tags.
type Head = (u64, u64, u64, u64);
type Clears = Vec<(String, u64)>;
type Tags = Vec<(u64, u64)>;

#[async_trait]
impl Log for RedisStore {
    async fn sync(
        &self,
        applied: LogPosition,
        replay: bool,
        lasts: Duration,
    ) -> StoreResult<Synced> {
        let connection = self.log.connection().await.map_err(shared)?;
        let mut call = begin(&SYNC, &self.keys.log, &connection);
        call.arg(&self.keys.inbox)
            .arg(applied.epoch)
            .arg(applied.position)
            .arg(replay)
            .arg(lasts.as_millis());

        let sent = Moment::now();
        let (head, clears, tags, continuity, changes, members): (_, _, _, String, _, _) =
            connection.run(&call).await.map_err(shared)?;
        Ok(Synced {
            view: view(&connection, sent, (head, clears, tags)),
            continuity: match continuity.as_str() {
                "unbroken" => Continuity::Unbroken,
                "epoch" => Continuity::NewEpoch,
                _ => Continuity::Gap,
            },
            changes,
            members,
        })
    }

    async fn acknowledge(&self, applied: LogPosition) -> StoreResult<()> {
        let [head, _, _, acks, writers, ..] = &self.keys.log;
        let mut call = ACKNOWLEDGE.call(&[head, acks, writers]);
        call.arg(&self.keys.inbox)
            .arg(applied.epoch)
            .arg(applied.position);
        self.log.run(&call).await.map_err(shared)
    }

    async fn leave(&self) -> StoreResult<()> {
        let connection = self.log.connection().await.map_err(shared)?;
        let mut call = begin(&LEAVE, &self.keys.log, &connection);
        call.arg(&self.keys.inbox);
        connection.run(&call).await.map_err(shared)
    }

    async fn ask(&self, run: ServerRun, cache: &str, tags: &[Tag]) -> StoreResult<View> {
        let connection = self.data_connection(run).await?;
        let mut call = begin(&ASK, &self.keys.log, &connection);
        call.arg(cache);
        for tag in tags {
            call.arg(tag.0);
        }
        let sent = Moment::now();
        let reply = self.noted(connection.run(&call).await)?;
        Ok(view(&connection, sent, reply))
    }

    async fn can_append(&self) -> StoreResult<()> {
        self.log.connection().await.map(drop).map_err(shared)
    }

    async fn append(&self, changes: &[Arc<Change>], notify: bool) -> StoreResult<Appended> {
        let (epoch, position, epoch_age, members, members_last) =
            self.append_all(changes, notify).await.map_err(shared)?;
        Ok(Appended {
            stamp: LogPosition { epoch, position },
            epoch_age: Duration::from_millis(epoch_age),
            members,
            members_last: Duration::from_millis(members_last),
        })
    }
}

impl RedisStore {
    async fn append_all(
        &self,
        changes: &[Arc<Change>],
        notify: bool,
    ) -> Result<(u64, u64, u64, u32, u64), Failure> {
        let connection = self.log.connection().await?;

        // Apart from the script, since entries lie in other slots than the log. The lease goes
        // first: deleted second, it could refill the entry in between.
        let mut deletions = redis::pipe();
        for change in changes {
            for key in change.keys() {
                let lease = self.keys.lease(&change.cache, key);
                deletions.cmd("HDEL").arg(lease).arg("token");
                deletions
                    .cmd("DEL")
                    .arg(self.keys.entry(&change.cache, key));
            }
        }

        let mut keys = self.keys.log.to_vec();
        keys.extend(changes.iter().map(|change| self.keys.added(&change.cache)));
        let mut call = begin(&APPEND, &keys, &connection);
        call.arg(&self.keys.hints)
            .arg(&self.keys.inbox)
            .arg(UNPACED_MEMBERS)
            .arg(SYNC_PAUSE_PER_MEMBER.as_micros())
            .arg(notify);
        for change in changes {
            let (kind, tags) = match &change.subject {
                Subject::Keys(_) => ("keys", &[][..]),
                Subject::Tags(tags) => ("tags", &tags[..]),
                Subject::Everything => ("clear", &[][..]),
            };
            call.arg(change.encode()).arg(kind).arg(&*change.cache);
            call.arg(tags.len());
            for tag in tags {
                call.arg(tag.0);
            }
        }
        connection.run_after(deletions, &call).await
    }
}

fn begin(script: &'static Script, keys: &[String], connection: &Connection) -> Call {
    let mut call = script.call(keys);
    call.arg(connection.run_id());
    call
}

fn view(connection: &Connection, sent: Moment, reply: (Head, Clears, Tags)) -> View {
    let ((epoch, position, micros, floor), clears, tags) = reply;
    let clock = ServerClock {
        sent,
        received: Moment::now(),
        micros,
    };
    let mut view = View::new(run_of(connection), LogPosition { epoch, position }, clock);
    view.clears.extend(clears);
    view.tags.floor = floor;
    for (tag, position) in tags {
        view.tags.mark(Tag(tag), position);
    }
    view
}
