//! Runs a follower: decides whether it reads the log, reports its checkpoint, and hands over.
//!
//! Followers take no lock, since an invalidation that is sent twice does no harm. Two of them read
//! the log, each over its own connection. The senior one sends what it reads. The other keeps what
//! it reads until the senior's checkpoint has passed it, and sends it if that doesn't happen.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use seawall::{FollowerReport, Seawall};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::error::Result;
use crate::feed::Feed;
use crate::peers::{MOST_LAG, Peers, State};
use crate::sender::Sender;
use crate::source::{Head, Mapping, Source, in_time};

/// How often a follower reports at least, and reads the others' reports.
const BEAT: Duration = Duration::from_millis(500);
/// How often it reports at most.
const REPORT_PAUSE: Duration = Duration::from_millis(2);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const MOST_PROBES: usize = 600;
/// How long a shutdown waits for another follower to be ready.
const HANDOVER_LIMIT: Duration = Duration::from_secs(10);

pub(crate) struct Coordinator {
    pub wall: Seawall,
    pub source: Arc<dyn Source>,
    pub mapping: Mapping,
    pub feed: Feed,
    id: String,
    state: Mutex<State>,
    /// The heads that the checkpoint has yet to reach, each with the time that it was asked for.
    /// The age of the first is the lag. `None` is a head that the database has not given.
    probes: Mutex<VecDeque<(Instant, Option<Head>)>>,
}

impl Coordinator {
    pub fn new(wall: Seawall, source: Arc<dyn Source>, mapping: Mapping, feed: Feed) -> Self {
        let state = State {
            rules: mapping.ids.clone(),
            ..State::default()
        };
        Self {
            wall,
            source,
            mapping,
            feed,
            id: format!("{:016x}", fastrand::u64(..)),
            state: Mutex::new(state),
            probes: Mutex::default(),
        }
    }

    /// The follower's task.
    pub async fn run(self, sender: Sender, stop: CancellationToken) -> Result<()> {
        let taking_turns = async {
            while stop
                .run_until_cancelled(self.wait_for_room())
                .await
                .is_some()
            {
                tokio::select! {
                    never = self.read_log() => match never {},
                    never = self.probe() => match never {},
                    never = self.report_continually() => match never {},
                    () = self.watch_peers() => {}
                    () = self.hand_over(&stop) => return self.report().await,
                }
                self.give_way().await;
            }
            Ok(())
        };
        tokio::select! {
            outcome = taking_turns => outcome,
            Err(error) = sender.run(&self.mapping, &self.feed) => Err(error),
        }
    }

    /// Returns once this follower should read the log.
    async fn wait_for_room(&self) {
        loop {
            // A follower that cannot reach the database or Redis cannot know that it isn't needed.
            let history = in_time(self.source.history()).await;
            _ = self.read_peers().await;
            let rank = {
                let mut state = self.state.lock();
                state.history = history.unwrap_or_default();
                self.feed.lock().peers.free_rank(&state)
            };
            if let Some(rank) = rank {
                self.state.lock().rank = rank;
                self.probes.lock().clear();
                if self.confirm_room().await {
                    return;
                }
            }
            sleep(BEAT.mul_f64(0.5 + fastrand::f64())).await;
        }
    }

    /// When a fleet starts, all its followers see room at once. They must not all take a slot.
    async fn confirm_room(&self) -> bool {
        _ = self.report().await;
        sleep(BEAT / 10).await;
        _ = self.read_peers().await;
        let has_room = !self.is_surplus();
        if !has_room {
            self.give_way().await;
        }
        has_room
    }

    fn is_surplus(&self) -> bool {
        let state = self.current_state();
        self.feed.lock().peers.is_surplus(&state, &self.id)
    }

    /// Its report would be taken for that of a follower that has died.
    async fn give_way(&self) {
        _ = self.wall.forget_follower(&self.id).await;
        self.feed.end();
    }

    /// It backs off by itself, because this crate uses only Seawall's public API.
    async fn read_log(&self) -> Infallible {
        const FIRST_PAUSE: Duration = Duration::from_millis(100);
        const LONGEST_PAUSE: Duration = Duration::from_secs(2);
        let mut pause = FIRST_PAUSE;
        loop {
            let began = Instant::now();
            let Err(problem) = self.source.follow(&self.mapping, &self.feed).await;
            self.feed.report_problem(&problem);
            if began.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Measures the lag as the time that `caught_up` would take, which needs no common clock.
    async fn probe(&self) -> Infallible {
        loop {
            {
                let mut probes = self.probes.lock();
                if probes.len() == MOST_PROBES {
                    probes.remove(MOST_PROBES / 2);
                }
                probes.push_back((Instant::now(), None));
            }
            let head = in_time(self.source.head()).await.ok();
            if let Some((_, last)) = self.probes.lock().back_mut() {
                *last = head;
            }
            sleep(PROBE_INTERVAL).await;
        }
    }

    fn lag(&self) -> Duration {
        let checkpoint = self.feed.lock().backlog.checkpoint();
        let is_reached = |(_, head): &(Instant, Option<Head>)| {
            let both = head.as_ref().zip(checkpoint.as_ref());
            both.is_some_and(|(head, c)| head.history == c.history && head.position <= c.position)
        };
        let mut probes = self.probes.lock();
        if let Some(last) = probes.iter().rposition(is_reached) {
            probes.drain(..=last);
        }
        (probes.front()).map_or(Duration::ZERO, |(asked, _)| asked.elapsed())
    }

    async fn report_continually(&self) -> Infallible {
        loop {
            let reported = self.current_state();
            if let Err(cause) = self.report().await {
                tracing::debug!(%cause, "cannot report the follower's checkpoint");
            }
            let has_changed = async {
                sleep(REPORT_PAUSE).await;
                while self.current_state() == reported {
                    self.feed.has_advanced.notified().await;
                }
            };
            _ = timeout(BEAT, has_changed).await;
        }
    }

    async fn report(&self) -> Result<()> {
        let mut report = FollowerReport::default();
        report.id.clone_from(&self.id);
        report.database = self.source.name();
        report.lag_millis = self.lag().as_millis() as u64;
        report.state = serde_json::json!(self.current_state());
        {
            let shared = self.feed.lock();
            report.is_leader = shared.is_leader;
            report.invalidations = shared.invalidations;
            report.clears = shared.clears;
            report.problem = (shared.source_problem.clone()).or(shared.key_problem.clone());
        }
        Ok(self.wall.report_follower(report).await?)
    }

    fn current_state(&self) -> State {
        let mut state = self.state.lock().clone();
        let shared = self.feed.lock();
        if !shared.history.is_empty() {
            state.history.clone_from(&shared.history);
        }
        state.has_gap = !shared.is_reading || shared.backlog.has_gap();
        state.checkpoint = shared.backlog.checkpoint().as_deref().cloned();
        state
    }

    /// Returns if this follower should stop reading, because two others read before it did.
    async fn watch_peers(&self) {
        loop {
            // While Redis is away, each follower goes on as it was.
            if self.read_peers().await.is_ok() {
                if self.is_surplus() {
                    return;
                }
                self.forget_replaced(&self.current_state()).await;
            }
            sleep(BEAT / 2).await;
        }
    }

    async fn read_peers(&self) -> Result<()> {
        let reports = self.wall.followers().await?;
        let peers = Peers::new(reports.into_iter().filter(|report| report.id != self.id));
        let state = self.current_state();
        let shared = &mut *self.feed.lock();
        shared.is_leader = peers.is_leader(&state, &self.id);
        shared.peers = peers;
        let before = shared.backlog.checkpoint();
        (shared.backlog).drop_covered(
            &shared.peers,
            &shared.history,
            &self.mapping.ids,
            shared.is_leader,
        );
        if shared.backlog.checkpoint() != before {
            self.feed.has_advanced.notify_one();
        }
        self.feed.has_changes.notify_one();
        Ok(())
    }

    async fn forget_replaced(&self, state: &State) {
        if state.checkpoint.is_none() || self.lag() >= MOST_LAG {
            return;
        }
        let database = self.source.name();
        let replaced: Vec<String> = (self.feed.lock().peers.replaced(state, &database))
            .map(|peer| peer.report.id.clone())
            .collect();
        for id in replaced {
            _ = self.wall.forget_follower(&id).await;
        }
    }

    /// Once told to stop, goes on until the followers that stay can do without this one.
    async fn hand_over(&self, stop: &CancellationToken) {
        stop.cancelled().await;
        self.state.lock().is_leaving = true;
        self.feed.has_advanced.notify_one();
        let began = Instant::now();
        while began.elapsed() < HANDOVER_LIMIT {
            let state = self.current_state();
            let successors = self.feed.lock().peers.successors(&state);
            // A follower that waits for room has no report, and needs a moment to notice.
            let may_have_unseen =
                successors.len() < state.rules.len() && began.elapsed() < 3 * BEAT;
            if !may_have_unseen && successors.iter().all(|&is_ready| is_ready) {
                break;
            }
            sleep(BEAT / 10).await;
        }
    }
}
