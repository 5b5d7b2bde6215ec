//! Notices when the machine stands still, as a busy or virtual one does now and then.

use std::thread::{self, sleep};
use std::time::Duration;

use crate::history::{Operation, Recorder, now};

const TICK: Duration = Duration::from_millis(10);
/// A shorter delay is ordinary scheduling, which the checker's time limits have room for.
const SHORTEST: Duration = Duration::from_millis(50);
/// A stall of this length can time a call out. The shortest timeout is the locks', at 500 ms.
pub const LONG: Duration = Duration::from_millis(400);
/// So that a trial ends even on a machine that never stops stalling.
const MOST_RESTARTS: usize = 5;

/// Records each stall of this process. It uses a thread of its own, so that a runtime which
/// Seawall blocks does not pass for a stall.
pub fn record_all(recorder: Recorder) {
    let mut last_tick = now();
    thread::spawn(move || {
        loop {
            sleep(TICK);
            let (due, time) = (last_tick + TICK, now());
            last_tick = time;
            if time >= due + SHORTEST {
                recorder.record_span(due, time, Operation::Stall);
                recorder.flush();
            }
        }
    });
}

/// Sleeps until `span` has passed without a long stall.
pub fn sleep_without_one(span: Duration) {
    let (mut time, mut restarts) = (now(), 0);
    let mut until = time + span;
    while time < until {
        sleep(TICK);
        let last_tick = std::mem::replace(&mut time, now());
        if time - last_tick >= LONG && restarts < MOST_RESTARTS {
            (until, restarts) = (time + span, restarts + 1);
        }
    }
}
