use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;

use super::leases::MOST_TAGS;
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
static QUERY: Script = script!("head.lua", "watched.lua", "query.lua");
static APPEND: Script = script!("head.lua", "watched.lua", "append.lua");

/// The epoch, the position, and the server's time.
type Head = (u64, u64, u64);
type Clears = Vec<(String, u64)>;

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
        let (head, clears, continuity, changes, members): (_, _, String, _, _) =
            connection.run(&call).await.map_err(shared)?;
        Ok(Synced {
            view: view(&connection, sent, head, clears),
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

    async fn query(
        &self,
        run: ServerRun,
        cache: &str,
        tags: &[Tag],
    ) -> StoreResult<(View, Vec<u64>)> {
        let connection = self.data_connection(run).await?;
        let query = async |tags: &[Tag]| {
            let mut call = begin(&QUERY, &self.keys.log, &connection);
            call.arg(cache);
            tags.iter().for_each(|tag| _ = call.arg(tag.0));
            connection.run::<(Head, u64, Vec<u64>)>(&call).await
        };
        let (first, rest) = tags.split_at(tags.len().min(MOST_TAGS));
        let rest: Vec<_> = rest.chunks(MOST_TAGS).map(query).collect();
        let sent = Moment::now();
        let replies = tokio::try_join!(biased; query(first), try_join_all(rest));
        let ((head, cleared, mut since), more) = self.noted(replies)?;
        for ((epoch, ..), _, more_since) in more {
            // Positions of two epochs cannot be compared.
            let in_first_epoch = |position| if epoch == head.0 { position } else { u64::MAX };
            since.extend(more_since.into_iter().map(in_first_epoch));
        }
        Ok((
            view(&connection, sent, head, vec![(cache.to_owned(), cleared)]),
            since,
        ))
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
        connection.run_after(deletions, &call).await
    }
}

fn begin(script: &'static Script, keys: &[String], connection: &Connection) -> Call {
    let mut call = script.call(keys);
    call.arg(connection.run_id());
    call
}

/// The tags as one argument, which costs the script nothing unless it reads them.
fn in_decimal(tags: impl Iterator<Item = Tag>) -> String {
    tags.fold(String::new(), |list, tag| {
        list + itoa::Buffer::new().format(tag.0) + " "
    })
}

fn view(connection: &Connection, sent: Moment, head: Head, clears: Clears) -> View {
    let (epoch, position, micros) = head;
    let clock = ServerClock {
        sent,
        received: Moment::now(),
        micros,
    };
    let mut view = View::new(run_of(connection), LogPosition { epoch, position }, clock);
    view.clears.extend(clears);
    view
}
