//! Lets a loader read another cache without deadlocking on the budget.
//!
//! A load needs a *place*, which it keeps to its end, and a *seat*; an origin has as many of each
//! as its budget. A loader gives its seat up while it waits for another cache, and a cache that
//! loaders wait for needs no places. So the inner load can always run, and loads that are really
//! at the database never outnumber the seats.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SetOnce};

tokio::task_local! {
    static SEAT: Arc<Seat>;
}

struct Seat {
    seats: Arc<Semaphore>,
    state: Mutex<State>,
}

struct State {
    permit: Option<OwnedSemaphorePermit>,
    /// How many reads the loader is waiting for.
    reads: usize,
}

/// Runs a loader on its seat.
pub(super) async fn seated<T>(permit: OwnedSemaphorePermit, loader: impl Future<Output = T>) -> T {
    let seat = Seat {
        seats: Arc::clone(permit.semaphore()),
        state: Mutex::new(State {
            permit: Some(permit),
            reads: 0,
        }),
    };
    SEAT.scope(Arc::new(seat), loader).await
}

/// Awaits `read`. If the caller is a loader, it lends its seat meanwhile, and sets `is_inner`
/// for the cache that it reads.
pub(crate) async fn while_seat_is_lent<T>(
    is_inner: &SetOnce<()>,
    read: impl Future<Output = T>,
) -> T {
    let Ok(seat) = SEAT.try_with(Arc::clone) else {
        return read.await;
    };
    let _ = is_inner.set(());
    let loan = Loan::new(&seat);
    let outcome = read.await;
    drop(loan);

    if seat.state.lock().wants_permit() {
        let permit = Arc::clone(&seat.seats).acquire_owned().await.ok();
        let mut state = seat.state.lock();
        if state.wants_permit() {
            state.permit = permit;
        }
    }
    outcome
}

impl State {
    fn wants_permit(&self) -> bool {
        self.reads == 0 && self.permit.is_none()
    }
}

struct Loan<'a>(&'a Seat);

impl<'a> Loan<'a> {
    fn new(seat: &'a Seat) -> Self {
        let mut state = seat.state.lock();
        state.reads += 1;
        state.permit = None;
        Self(seat)
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.reads -= 1;
        // A cancelled read cannot wait for a seat, but takes one that is free.
        if state.wants_permit() {
            state.permit = Arc::clone(&self.0.seats).try_acquire_owned().ok();
        }
    }
}
