//! The invalidation log, as in the Redis store's scripts for it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{MemoryStore, Push, Server, name};
use crate::clock::Moment;
use crate::store::{
    Appended, Change, Continuity, Hint, Log, LogPosition, MEMBERSHIP_TIME, Member, PushMessage,
    RecentTags, ServerClock, ServerRun, StoreResult, Subject, Synced, Tag, View,
};

const MOST_CHANGES: usize = 16_384;

#[derive(Default)]
pub(super) struct LogState {
    end: LogPosition,
    /// The latest changes, encoded.
    changes: VecDeque<Vec<u8>>,
    /// For each member: when its trust has surely ended, and the position that it has applied.
    members: BTreeMap<String, (Moment, u64)>,
    /// The processes that wait for all members to reach a position.
    writers: Vec<(String, u64)>,
    clears: HashMap<String, u64>,
    recent_tags: RecentTags,
    /// See `watched.lua`. Here watched tags never expire.
    watched: HashMap<Tag, u64>,
}

impl LogState {
    pub fn watch(&mut self, tags: &[Tag]) {
        for &tag in tags {
            self.watched.insert(tag, self.unchanged_since(tag));
        }
    }

    pub fn list_members(&self) -> Vec<Member> {
        let member = |(process, (expires_at, applied)): (&String, &(Moment, u64))| Member {
            process: process.clone(),
            behind: self.end.position - applied,
            silent_millis: MEMBERSHIP_TIME
                .saturating_sub(expires_at.remaining())
                .as_millis() as u64,
        };
        self.members.iter().map(member).collect()
    }

    fn unchanged_since(&self, tag: Tag) -> u64 {
        match self.watched.get(&tag) {
            Some(&since) => since,
            None if tag.is_whole_cache() => self.end.position,
            None => self.recent_tags.unchanged_since(tag),
        }
    }

    fn append(&mut self, change: &Change) {
        self.end.position += 1;
        if self.changes.len() == MOST_CHANGES {
            self.changes.pop_front();
        }
        self.changes.push_back(change.encode());
        if change.subject == Subject::Everything {
            self.clears
                .insert(change.cache.to_string(), self.end.position);
        }
        let has_dependents = self.watched.contains_key(&Tag::whole_cache(&change.cache));
        let dependency_tags = change.dependency_tags().filter(|_| has_dependents);
        for tag in change.tags().iter().copied().chain(dependency_tags) {
            self.recent_tags.record(tag, self.end.position);
            self.watched.remove(&tag);
        }
    }
}

impl Server {
    /// The log without the members whose trust has ended. A new epoch begins if there is none.
    pub(super) fn log(&mut self) -> &mut LogState {
        let epoch = if self.run == 1 { 1 } else { self.micros() };
        let now = Moment::now();
        let log = self.data.log.get_or_insert_with(|| LogState {
            end: LogPosition { epoch, position: 0 },
            ..LogState::default()
        });
        log.members.retain(|_, (expires_at, _)| now < *expires_at);
        log
    }

    /// The caller fills in when the reply was received.
    fn view(&mut self, sent: Moment) -> View {
        let clock = ServerClock {
            sent,
            received: Moment::NEVER,
            micros: self.micros(),
        };
        View::new(ServerRun(self.run), self.log().end, clock)
    }

    fn notify_writers(&mut self) {
        let log = self.log();
        let least = log.members.values().map(|&(_, applied)| applied).min();
        let is_done =
            |(_, position): &mut (String, u64)| least.is_none_or(|least| *position <= least);
        let (epoch, done) = (
            log.end.epoch,
            Vec::from_iter(log.writers.extract_if(.., is_done)),
        );
        for (process, position) in done {
            let acknowledged = PushMessage::Acknowledged(LogPosition { epoch, position });
            self.pushes.push((process, Push::Log(acknowledged)));
        }
    }
}

#[async_trait]
impl Log for MemoryStore {
    async fn sync(
        &self,
        applied: LogPosition,
        replay: bool,
        lasts: Duration,
    ) -> StoreResult<Synced> {
        let sent = Moment::now();
        let sync = |server: &mut Server| {
            let mut view = server.view(sent);
            let log = server.log();
            let is_same_epoch = applied.epoch == log.end.epoch;
            let position = if is_same_epoch {
                applied.position.min(log.end.position)
            } else {
                0
            };
            // The member may still have a longer trust from an earlier sync.
            let earlier = log.members.get(&self.client.process);
            let expires_at = earlier.map_or(Moment::PAST, |&(expires_at, _)| expires_at);
            log.members.insert(
                self.client.process.clone(),
                (expires_at.max(Moment::now() + lasts), position),
            );

            let first_missed = log
                .changes
                .len()
                .checked_sub((log.end.position - position) as usize);
            let (continuity, first) = match first_missed {
                Some(first) if is_same_epoch => (Continuity::Unbroken, first),
                Some(first) if replay => (Continuity::NewEpoch, first),
                _ => {
                    view.clears.clone_from(&log.clears);
                    (Continuity::Gap, log.changes.len())
                }
            };
            let synced = Synced {
                view,
                continuity,
                changes: log.changes.range(first..).flatten().copied().collect(),
                members: log.members.len() as u32,
            };
            server.notify_writers();
            synced
        };
        let mut synced = self.client.call(sync).await?;
        synced.view.clock.received = Moment::now();
        Ok(synced)
    }

    async fn acknowledge(&self, applied: LogPosition) -> StoreResult<()> {
        let acknowledge = |server: &mut Server| {
            let log = server.log();
            let member = log.members.get_mut(&self.client.process);
            if let Some((_, position)) = member.filter(|_| applied.epoch == log.end.epoch) {
                *position = applied.position;
                server.notify_writers();
            }
        };
        self.client.call(acknowledge).await
    }

    async fn leave(&self) -> StoreResult<()> {
        let leave = |server: &mut Server| {
            server.log().members.remove(&self.client.process);
            server.notify_writers();
        };
        self.client.call(leave).await
    }

    async fn query(&self, run: ServerRun, _: &str, tags: &[Tag]) -> StoreResult<(View, Vec<u64>)> {
        let sent = Moment::now();
        let query = |server: &mut Server| {
            let (mut view, log) = (server.view(sent), server.log());
            view.clears.clone_from(&log.clears);
            (
                view,
                tags.iter().map(|&tag| log.unchanged_since(tag)).collect(),
            )
        };
        let (mut view, since) = self.client.call_in(run, query).await?;
        view.clock.received = Moment::now();
        Ok((view, since))
    }

    async fn can_append(&self) -> StoreResult<()> {
        self.client.network.check()
    }

    async fn append(&self, changes: &[Arc<Change>], notify: bool) -> StoreResult<Appended> {
        // As in Redis, other calls can come between the deletions and the append.
        let run = crate::store::Entries::run(self).await?;
        let delete = |server: &mut Server| {
            for change in changes {
                change
                    .keys()
                    .iter()
                    .for_each(|key| server.data.invalidate(&change.cache, key));
            }
        };
        self.client.call_in(run, delete).await?;

        let append = |server: &mut Server| {
            for change in changes {
                server.log().append(change);
                let added = server.data.get(&name("added", &change.cache, b""));
                if let (Some(added), Subject::Keys(_)) = (added, &change.subject) {
                    added.extend(change.encode());
                }
            }
            let (micros, log) = (server.micros(), server.log());
            let last_expiry = log
                .members
                .values()
                .map(|&(expires_at, _)| expires_at)
                .max();
            let appended = Appended {
                has_missed_deletions: false,
                stamp: log.end,
                run,
                is_replicated: true,
                member_list_age: Duration::from_micros(micros - log.end.epoch),
                members: log.members.len() as u32,
                members_last: last_expiry.map_or(Duration::ZERO, Moment::remaining),
            };
            if notify && last_expiry.is_some() {
                log.writers
                    .push((self.client.process.clone(), log.end.position));
            }
            for member in Vec::from_iter(log.members.keys().cloned()) {
                let hint = Hint {
                    end: appended.stamp,
                    changes: changes.iter().flat_map(|change| change.encode()).collect(),
                    is_acknowledged: false,
                };
                server
                    .pushes
                    .push((member, Push::Log(PushMessage::Changes(hint))));
            }
            appended
        };
        self.client.call_in(run, append).await
    }
}
