//! Spares a busy thread most readings of the clock, which cost as much as the rest of a local hit.
//!
//! The processor's cycle counter is read instead. If it has hardly moved since this thread last
//! read the clock, then neither has the clock. It is the counter that the kernel's clock comes
//! from, so it runs through every pause; and a suspend takes far more cycles than are let pass.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Duration;

use super::Moment;

const MOST_CYCLES: u64 = 1 << 20;
/// Longer than those take on any processor.
const SLACK: Duration = Duration::from_millis(4);

/// The kernel picks the counter only if it is steady and the same on all cores.
static IS_STEADY: LazyLock<bool> = LazyLock::new(|| {
    let source = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    std::fs::read(source).is_ok_and(|name| name == b"tsc\n")
});

#[derive(Clone, Copy)]
struct Reading {
    cycle: u64,
    /// Zero if the counter is of no use.
    good_for: u64,
    bound: Moment,
}

thread_local! {
    static LAST: Cell<Reading> = const {
        Cell::new(Reading { cycle: 0, good_for: 0, bound: Moment::PAST })
    };
}

#[inline]
pub(super) fn soon() -> Moment {
    let (cycle, last) = (safe_arch::read_timestamp_counter(), LAST.get());
    match cycle.wrapping_sub(last.cycle) < last.good_for {
        true => last.bound,
        false => read_the_clock(cycle),
    }
}

pub(super) fn forget_last_reading() {
    LAST.set(Reading {
        good_for: 0,
        ..LAST.get()
    });
}

#[cold]
fn read_the_clock(cycle: u64) -> Moment {
    // A test's clock jumps, which the counter cannot show.
    if let Some(now) = super::test_clock::now() {
        return now;
    }
    let good_for = if *IS_STEADY { MOST_CYCLES } else { 0 };
    let bound = Moment::now() + SLACK;
    LAST.set(Reading {
        cycle,
        good_for,
        bound,
    });
    bound
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_never_early_and_never_far_ahead() {
        for pause in [0, 0, 1, 5, 20] {
            std::thread::sleep(Duration::from_millis(pause));
            for _ in 0..50_000 {
                let (before, soon, after) = (Moment::now(), soon(), Moment::now());
                assert!(before <= soon && soon <= after + SLACK);
            }
        }
    }
}
