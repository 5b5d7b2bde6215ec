//! Decides which loads run now, which wait, and which are refused.
//!
//! A load runs while it has a *permit*. Each cache has its own queue, and a free permit goes to the
//! cache that holds the fewest. No cache can take all permits, so a sick one starves no neighbour.
//!
//! A loader that waits for another cache *releases* its permit, and gets one again before it goes
//! on. Otherwise loaders could hold every permit while they wait for loads that need one. If it
//! also waits for something else, which may be a query, it only *pauses*: it keeps the permit, and
//! loses it only if a load can get no permit in any other way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{SetOnce, oneshot};
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::clock::Moment;
use crate::rate_limiter::RateLimiter;

const BURST: Duration = Duration::from_millis(100);
/// After this long, another load may take a paused loader's permit. The loader is then more likely
/// to wait for a timeout of its own than for a query.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// However short the queue, this many nested loads may wait.
const LEAST_NESTED_LOADS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Limits {
    pub name: Arc<str>,
    pub max_concurrent: usize,
    pub max_queued: usize,
    pub queue_timeout: Duration,
    pub per_second: Option<u32>,
}

/// Why a load wants a permit. Within a cache, the earlier kinds go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// It has begun already, or is half of a failed batch that a caller waits for.
    Resume,
    /// It checks a held value during an outage. Only a few of these queue, and the rest run as
    /// background loads.
    Recheck,
    /// A loader waits for it.
    Nested,
    Caller,
    /// Half of a failed batch that nobody waits for. It queues, so that the other halves' work is not lost.
    BackgroundHalf,
    /// Nobody waits for it. It runs only if a permit is free, and is otherwise refused.
    Background,
}

impl Priority {
    pub(super) fn is_background(self) -> bool {
        matches!(
            self,
            Self::Recheck | Self::BackgroundHalf | Self::Background
        )
    }
}

pub(super) struct Budget {
    pub limits: Limits,
    rate: RateLimiter,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    accounts: BTreeMap<u64, Account>,
    /// The accounts whose queue is not empty.
    backlogged: BTreeSet<u64>,
    permits: usize,
    /// The loads that have been admitted and have not ended, whether or not they have a permit.
    loads: usize,
    background_loads: usize,
    nested_loads: usize,
    /// The account of each paused load and when it paused, by its ticket.
    paused: BTreeMap<u64, (u64, Moment)>,
    next_number: u64,
}

/// One cache's part of the budget.
#[derive(Default)]
struct Account {
    permits: usize,
    paused: usize,
    loads: usize,
    /// It is set if the cache's loader reads this same cache.
    recursion: Arc<SetOnce<()>>,
    queue: BTreeMap<(Priority, u64), oneshot::Sender<()>>,
}

/// One cache's handle on a budget.
pub(super) struct BudgetShare {
    pub budget: Arc<Budget>,
    account: u64,
}

/// One load's place in the budget, from its admission until it is dropped.
pub(super) struct Permit {
    share: Arc<BudgetShare>,
    priority: Priority,
    state: PermitState,
}

#[derive(Clone, Copy, PartialEq)]
enum PermitState {
    Queued(Priority, u64),
    Held,
    Paused(u64),
    Released,
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            rate: RateLimiter::new(BURST),
            state: Mutex::default(),
        }
    }

    /// How many loads have a permit, and how many do not.
    pub fn usage(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.permits, state.loads - state.permits)
    }

    pub fn background_share(&self) -> usize {
        (self.limits.max_concurrent / 2).max(1)
    }

    pub fn overloaded(&self) -> Error {
        let origin = Arc::clone(&self.limits.name);
        Error::Overloaded { origin }
    }
}

impl State {
    fn account(&mut self, account: u64) -> &mut Account {
        self.accounts.entry(account).or_default()
    }

    fn new_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }

    /// How much of a limit one cache may use.
    fn share_of(&self, limit: usize) -> usize {
        match self.accounts.len() {
            1 => limit,
            _ => limit - (limit / 4).max(usize::from(limit > 1)),
        }
    }

    fn may_take(&self, limits: &Limits, account: &Account, priority: Priority) -> bool {
        // Paused loaders must not crowd out the loads that they wait for.
        let paused_loader_may_need_it = priority == Priority::Resume
            || (priority == Priority::Nested && account.recursion.initialized());
        let held = account.permits
            - if paused_loader_may_need_it {
                account.paused
            } else {
                0
            };
        let free = limits.max_concurrent - self.permits;
        let is_last_permit_reserved =
            free == 1 && self.accounts.values().any(|account| account.permits == 0);
        free > 0
            && (held == 0
                || (held < self.share_of(limits.max_concurrent) && !is_last_permit_reserved))
    }

    fn take(&mut self, account: u64) {
        self.permits += 1;
        self.account(account).permits += 1;
    }

    fn give_back(&mut self, account: u64) {
        self.permits -= 1;
        self.account(account).permits -= 1;
    }

    /// Takes a load out of its queue. Returns `None` if it has been given a permit meanwhile.
    fn dequeue(&mut self, account: u64, place: (Priority, u64)) -> Option<oneshot::Sender<()>> {
        let waiter = self.account(account).queue.remove(&place);
        if self.account(account).queue.is_empty() {
            self.backlogged.remove(&account);
        }
        waiter
    }

    /// Ends a pause. Returns `false` if the permit has been taken away meanwhile.
    fn unpause(&mut self, ticket: u64) -> bool {
        let paused = self.paused.remove(&ticket);
        paused
            .map(|(account, _)| self.account(account).paused -= 1)
            .is_some()
    }

    fn grant(&mut self, account: u64, place: (Priority, u64)) {
        if let Some(waiter) = self.dequeue(account, place) {
            self.take(account);
            let _ = waiter.send(());
        }
    }

    /// Gives free permits to queued loads.
    fn dispatch(&mut self, limits: &Limits) {
        let next = |state: &Self| {
            let candidates = state.backlogged.iter().filter_map(|number| {
                let account = &state.accounts[number];
                let place = *account.queue.first_key_value()?.0;
                state.may_take(limits, account, place.0).then_some((
                    account.permits,
                    place,
                    *number,
                ))
            });
            candidates.min()
        };
        while let Some((_, place, account)) = next(self) {
            self.grant(account, place);
        }
    }

    /// If only paused loaders stand in the way of this cache, gives the oldest one's permit to the
    /// first load in its queue.
    fn break_deadlock(&mut self, number: u64) {
        let account = &self.accounts[&number];
        let Some((&place, _)) = account.queue.first_key_value() else {
            return;
        };
        let may_block_paused_loader =
            account.permits == 0 || account.recursion.initialized() || place.0 == Priority::Resume;
        if let Some((&ticket, &(holder, since))) = self.paused.first_key_value()
            && account.permits == account.paused
            && may_block_paused_loader
            && since.elapsed() >= LONGEST_PAUSE
        {
            self.unpause(ticket);
            self.give_back(holder);
            self.grant(number, place);
        }
    }
}

impl BudgetShare {
    pub fn new(budget: Arc<Budget>, recursion: Arc<SetOnce<()>>) -> Arc<Self> {
        let mut state = budget.state.lock();
        let account = state.new_number();
        state.account(account).recursion = recursion;
        drop(state);
        Arc::new(Self { budget, account })
    }

    /// Whether a load would be admitted now.
    pub fn has_room(&self, priority: Priority) -> bool {
        self.admits(&self.budget.state.lock(), priority)
    }

    /// Waits for a permit, until the queue's timeout has passed since `since`.
    pub async fn acquire(
        self: &Arc<Self>,
        priority: Priority,
        since: Moment,
    ) -> Result<Permit, Error> {
        let (budget, limits) = (&self.budget, &self.budget.limits);
        let mut permit = {
            let mut state = budget.state.lock();
            if !self.admits(&state, priority) {
                return Err(budget.overloaded());
            }
            state.loads += 1;
            state.background_loads += usize::from(priority.is_background());
            state.nested_loads += usize::from(priority == Priority::Nested);
            state.account(self.account).loads += 1;
            Permit {
                share: Arc::clone(self),
                priority,
                state: PermitState::Released,
            }
        };
        let deadline = if priority == Priority::Background {
            Moment::PAST
        } else {
            since + limits.queue_timeout
        };
        if !permit.wait(priority, deadline).await {
            return Err(budget.overloaded());
        }

        // The rate limit comes last. Otherwise loads that the budget held up would begin in a burst.
        if let Some(per_second) = limits.per_second {
            let (now, interval) = (Moment::now(), Duration::from_secs(1) / per_second);
            let start = budget.rate.reserve(now, interval, deadline.max(now));
            let start = start.ok_or_else(|| budget.overloaded())?;
            if start > now {
                sleep(start.since(now)).await;
            }
        }
        Ok(permit)
    }

    fn admits(&self, state: &State, priority: Priority) -> bool {
        let (limits, account) = (&self.budget.limits, &state.accounts[&self.account]);
        let most_loads = limits.max_concurrent.saturating_add(limits.max_queued);
        let share = state
            .share_of(limits.max_concurrent)
            .saturating_add(state.share_of(limits.max_queued));
        let has_background_room = state.background_loads < self.budget.background_share();
        let is_spare = || has_background_room && state.may_take(limits, account, priority);
        match priority {
            Priority::Resume => true,
            Priority::Recheck => {
                state.background_loads < (limits.max_concurrent / 4).max(1) || is_spare()
            }
            // These have a limit of their own, because the loaders that wait for them fill the queue.
            Priority::Nested => state.nested_loads < most_loads.max(LEAST_NESTED_LOADS),
            Priority::Caller => {
                state.loads - state.nested_loads < most_loads && account.loads < share
            }
            Priority::BackgroundHalf => has_background_room,
            Priority::Background => is_spare(),
        }
    }
}

impl Drop for BudgetShare {
    fn drop(&mut self) {
        let mut state = self.budget.state.lock();
        state.accounts.remove(&self.account);
        state.dispatch(&self.budget.limits);
    }
}

impl Permit {
    /// Keeps the permit, but lets a load take it that could not otherwise run.
    pub fn pause(&mut self) {
        let (account, mut state) = (self.share.account, self.share.budget.state.lock());
        let ticket = state.new_number();
        state.paused.insert(ticket, (account, Moment::now()));
        state.account(account).paused += 1;
        state.dispatch(&self.share.budget.limits);
        self.state = PermitState::Paused(ticket);
    }

    pub fn release(&mut self) {
        self.leave(&mut self.share.budget.state.lock());
        self.state = PermitState::Released;
    }

    /// Resolves once the load has its permit again, after a pause or a release.
    pub async fn resume(&mut self) {
        if let PermitState::Paused(ticket) = self.state {
            self.state = match self.share.budget.state.lock().unpause(ticket) {
                true => PermitState::Held,
                false => PermitState::Released,
            };
        }
        if self.state == PermitState::Released {
            self.wait(Priority::Resume, Moment::NEVER).await;
        }
    }

    /// Returns whether it got the permit before the deadline.
    async fn wait(&mut self, priority: Priority, deadline: Moment) -> bool {
        let (budget, account) = (&self.share.budget, self.share.account);
        let mut granted = {
            let mut state = budget.state.lock();
            // A queued load that could use a free permit would have it by now, so this jumps no queue.
            if state.may_take(&budget.limits, &state.accounts[&account], priority) {
                state.take(account);
                self.state = PermitState::Held;
                return true;
            }
            let ((waiter, granted), ticket) = (oneshot::channel(), state.new_number());
            state
                .account(account)
                .queue
                .insert((priority, ticket), waiter);
            state.backlogged.insert(account);
            self.state = PermitState::Queued(priority, ticket);
            granted
        };
        loop {
            budget.state.lock().break_deadlock(account);
            if timeout(deadline.remaining().min(LONGEST_PAUSE), &mut granted)
                .await
                .is_ok()
            {
                self.state = PermitState::Held;
                return true;
            } else if deadline <= Moment::now() {
                return false;
            }
        }
    }

    /// Leaves the queue, or gives the permit to the next load.
    fn leave(&self, state: &mut State) {
        let account = self.share.account;
        let has_permit = match self.state {
            PermitState::Queued(priority, ticket) => {
                state.dequeue(account, (priority, ticket)).is_none()
            }
            PermitState::Held => true,
            PermitState::Paused(ticket) => state.unpause(ticket),
            PermitState::Released => false,
        };
        if has_permit {
            state.give_back(account);
            state.dispatch(&self.share.budget.limits);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.share.budget.state.lock();
        self.leave(&mut state);
        state.loads -= 1;
        state.background_loads -= usize::from(self.priority.is_background());
        state.nested_loads -= usize::from(self.priority == Priority::Nested);
        state.account(self.share.account).loads -= 1;
    }
}
