//! Lets a test replace the system's clock with tokio's, which can be paused, on its own thread.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

use super::Moment;

thread_local! {
    /// One instant as both clocks name it, while this thread is on tokio's clock.
    static ANCHOR: Cell<Option<(Moment, Instant)>> = const { Cell::new(None) };
}

/// The time on the test clock, if this thread uses one.
#[inline]
pub(super) fn now() -> Option<Moment> {
    let (moment, instant) = ANCHOR.get()?;
    Some(moment + instant.elapsed())
}

/// Puts this thread on tokio's clock until the current runtime, which must be single-threaded,
/// is dropped.
pub(crate) fn install() {
    struct Uninstall;
    impl Drop for Uninstall {
        fn drop(&mut self) {
            ANCHOR.set(None);
        }
    }

    if ANCHOR.get().is_none() {
        ANCHOR.set(Some((Moment::now(), Instant::now())));
        Moment::forget_last_reading();
        let uninstall = Uninstall;
        tokio::spawn(async move {
            let _uninstall = uninstall;
            std::future::pending::<()>().await;
        });
    }
}

/// Moves the test clock forward without moving tokio's. Returns `false` if there is no test clock.
pub(crate) fn jump(span: Duration) -> bool {
    ANCHOR.set(
        ANCHOR
            .get()
            .map(|(moment, instant)| (moment + span, instant)),
    );
    ANCHOR.get().is_some()
}
