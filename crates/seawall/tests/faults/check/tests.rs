//! For each promise, a history that breaks it and a near one that doesn't.

use std::time::Duration;

use super::Promise::{self, *};
use crate::history::{Event, Key, Lock, Operation};
use crate::nemesis::{Fault, FaultPeriod};

/// The worker, the milliseconds when it began and ended, and what it did.
type Step = (usize, u64, u64, Operation);

fn broken(steps: &[Step], fault: Option<Fault>) -> Vec<Promise> {
    let event = |&(worker, began, ended, operation): &Step| Event {
        worker,
        process: worker as u32,
        began: Duration::from_millis(began),
        ended: Duration::from_millis(ended),
        operation,
    };
    let period = fault.map(|fault| FaultPeriod {
        fault,
        began: Duration::ZERO,
        ended: Duration::from_secs(5),
        victim: Some(1),
    });
    let events: Vec<Event> = steps.iter().map(event).collect();
    let violations = super::violations(&events, period.as_slice());
    violations.iter().map(|(promise, ..)| *promise).collect()
}

#[test]
fn a_second_load_of_a_cold_key_needs_a_fault() {
    let load = Operation::Load(Key::Cold(1));
    let twice = [(0, 0, 9, load), (1, 5, 9, load)];
    assert_eq!(broken(&twice, None), [C1]);
    assert_eq!(broken(&twice, Some(Fault::Silence)), []);
}

#[test]
fn an_old_value_is_judged_by_when_and_where_it_was_read() {
    let key = Key::Row(0);
    let broken_promise = |worker, began, version, is_stale, fault| {
        let write = Operation::Write {
            key,
            version: 2,
            is_confirmed: true,
        };
        let read = Operation::Read {
            key,
            version,
            is_stale,
        };
        broken(
            &[(0, 10, 20, write), (worker, began, began + 9, read)],
            fault,
        )
    };
    let cut_off = Some(Fault::Silence);
    assert_eq!(broken_promise(1, 19, 1, false, None), []);
    assert_eq!(broken_promise(1, 21, 2, false, None), []);
    assert_eq!(broken_promise(1, 21, 1, false, None), [C2]);
    assert_eq!(broken_promise(1, 21, 1, true, None), [C2]);
    assert_eq!(broken_promise(1, 21, 0, false, None), [C5]);
    assert_eq!(
        broken_promise(1, 21, 1, false, Some(Fault::PauseClient)),
        [C2]
    );
    assert_eq!(broken_promise(2, 21, 1, false, cut_off), [C2]);
    assert_eq!(broken_promise(1, 21, 1, false, cut_off), []);
    assert_eq!(broken_promise(1, 2000, 1, true, cut_off), []);
    assert_eq!(broken_promise(1, 2000, 1, false, cut_off), [C4]);
    assert_eq!(broken_promise(0, 21, 1, true, cut_off), [C4]);
}

#[test]
fn no_fault_excuses_a_load_past_the_budget() {
    let loads = [(1, 0, 9, Operation::Load(Key::Row(0))); 4];
    assert_eq!(broken(&loads[1..], None), []);
    assert_eq!(broken(&loads, Some(Fault::Silence)), [C3]);
}

#[test]
fn no_fault_excuses_two_holders_or_a_falling_token() {
    let broken_promise = |began, token| {
        let hold = |token| Operation::Hold {
            lock: Lock::Busy,
            is_exclusive: true,
            token,
            was_lost: false,
        };
        broken(
            &[(0, 0, 9, hold(5)), (1, began, 20, hold(token))],
            Some(Fault::Silence),
        )
    };
    assert_eq!(broken_promise(10, 6), []);
    assert_eq!(broken_promise(8, 6), [L1]);
    assert_eq!(broken_promise(10, 5), [L2]);
}

#[test]
fn a_lost_lock_needs_a_fault() {
    let lost = Operation::Hold {
        lock: Lock::Slow,
        is_exclusive: true,
        token: 1,
        was_lost: true,
    };
    assert_eq!(broken(&[(1, 0, 9, lost)], None), [L3]);
    assert_eq!(broken(&[(1, 0, 9, lost)], Some(Fault::PauseClient)), []);
}

#[test]
fn a_waiter_is_not_overtaken() {
    let wait = Operation::Wait {
        lock: Lock::Slow,
        is_granted: true,
    };
    assert_eq!(
        broken(&[(1, 0, 2000, wait), (0, 900, 3000, wait)], None),
        []
    );
    assert_eq!(
        broken(&[(1, 0, 3000, wait), (0, 900, 2000, wait)], None),
        [L4]
    );
}
