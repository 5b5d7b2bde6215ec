//! For each promise, a history that breaks it and a near one that doesn't.

use std::time::Duration;

use super::Promise::{self, *};
use crate::history::{Event, Key, Lock, Operation};
use crate::nemesis::{Fault, FaultPeriod};

/// The worker, the milliseconds when it began and ended, and what it did.
type Step = (usize, u64, u64, Operation);

const STALL: Operation = Operation::Stall;
const LOAD: Operation = Operation::Load(Key::Cold(1));
const LOSS: Operation = Operation::Loss { lock: Lock::Slow };
const GRANT: Operation = Operation::Wait {
    lock: Lock::Slow,
    is_granted: true,
};
const OTHER_GRANT: Operation = Operation::Wait {
    lock: Lock::Busy,
    is_granted: true,
};
const WRITE: Operation = Operation::Write {
    key: Key::Row(0),
    version: 2,
    is_confirmed: true,
};
const OLD_READ: Operation = Operation::Read {
    key: Key::Row(0),
    version: 1,
    is_stale: false,
};

fn event(&(worker, began, ended, operation): &Step) -> Event {
    Event {
        worker,
        process: worker as u32,
        began: Duration::from_millis(began),
        ended: Duration::from_millis(ended),
        operation,
    }
}

/// The fault strikes worker 1, for the first five seconds.
fn broken(steps: &[Step], fault: Option<Fault>) -> Vec<Promise> {
    let period = fault.map(|fault| FaultPeriod {
        fault,
        began: Duration::ZERO,
        ended: Duration::from_secs(5),
        victim: Some(1),
    });
    let mut events: Vec<Event> = steps.iter().map(event).collect();
    events.sort_by_key(|event| event.began);
    let (_, violations) = super::judge(&events, period.as_slice());
    violations.iter().map(|(promise, ..)| *promise).collect()
}

#[test]
fn a_second_load_of_a_cold_key_needs_a_fault_of_one_of_the_loaders() {
    let by = |first, second| [(first, 0, 9, LOAD), (second, 5, 9, LOAD)];
    assert_eq!(broken(&by(0, 1), None), [C1]);
    assert_eq!(broken(&by(0, 1), Some(Fault::Silence)), []);
    assert_eq!(broken(&by(1, 0), Some(Fault::Silence)), []);
    assert_eq!(broken(&by(0, 2), Some(Fault::Silence)), [C1]);
    assert_eq!(broken(&by(0, 2), Some(Fault::DenyShard)), []);
    assert_eq!(broken(&by(1, 0), Some(Fault::KillClient)), []);
    assert_eq!(broken(&by(0, 1), Some(Fault::KillClient)), [C1]);

    let around_the_victim = [(0, 0, 9, LOAD), (1, 3, 9, LOAD), (2, 5, 9, LOAD)];
    assert_eq!(broken(&around_the_victim, Some(Fault::Silence)), [C1]);
}

#[test]
fn a_worker_has_no_excuse_once_it_has_recovered() {
    let reset = |steps: &[Step]| broken(steps, Some(Fault::Reset));
    let (first, second) = ((0, 6500, 6509, LOAD), (1, 6505, 6509, LOAD));
    assert_eq!(reset(&[first, second]), []);
    assert_eq!(reset(&[(1, 6100, 6110, WRITE), first, second]), [C1]);
    assert_eq!(reset(&[(1, 5100, 5110, WRITE), first, second]), []);
    assert_eq!(reset(&[(0, 6100, 6110, WRITE), first, second]), []);
    // A write that is still waiting does not make the time to recover any longer.
    let late = [
        (1, 4000, 9000, WRITE),
        (0, 8100, 8109, LOAD),
        (1, 8105, 8109, LOAD),
    ];
    assert_eq!(reset(&late), [C1]);

    let loss = (1, 6500, 7000, LOSS);
    assert_eq!(reset(&[(1, 6100, 6110, WRITE), loss]), []);
    assert_eq!(reset(&[(1, 6100, 6110, GRANT), loss]), [L3]);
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
fn a_shard_that_is_away_excuses_no_old_value_and_no_waiting_writer() {
    let away = |steps: &[Step]| broken(steps, Some(Fault::PauseShard));
    assert_eq!(away(&[(0, 10, 20, WRITE), (1, 21, 30, OLD_READ)]), [C2]);

    let waiting = (1, 10, 4500, WRITE);
    assert_eq!(away(&[waiting]), [C9]);
    assert_eq!(away(&[waiting, (0, 2000, 2010, WRITE)]), [C9]);
    assert_eq!(away(&[waiting, (1, 2000, 2010, WRITE)]), []);
    assert_eq!(away(&[waiting, (2, 1000, 3000, STALL)]), []);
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
fn a_lost_lock_needs_a_fault_of_its_holder() {
    let lost_by = |worker, fault| broken(&[(worker, 0, 9, LOSS)], fault);
    assert_eq!(lost_by(1, None), [L3]);
    assert_eq!(lost_by(1, Some(Fault::PauseClient)), []);
    assert_eq!(lost_by(0, Some(Fault::PauseClient)), [L3]);
    assert_eq!(lost_by(1, Some(Fault::MoveSlots)), [L3]);
}

#[test]
fn a_waiter_whose_request_has_arrived_is_not_overtaken() {
    let granted_at = |first, its_next| {
        let steps = [
            (1, 0, first, GRANT),
            (1, 10, its_next, OTHER_GRANT),
            (0, 900, 2500, GRANT),
        ];
        broken(&steps, None)
    };
    assert_eq!(granted_at(2000, 20), []);
    assert_eq!(granted_at(3000, 20), [L4]);
    assert_eq!(granted_at(3000, 1000), []);
}

#[test]
fn a_long_stall_excuses_what_a_timeout_explains_and_only_for_a_while() {
    let around = |stalls: &[(u64, u64)]| {
        let mut steps = vec![
            (0, 990, 2100, LOAD),
            (1, 2050, 2100, LOAD),
            (1, 500, 2050, LOSS),
        ];
        steps.extend(
            stalls
                .iter()
                .map(|&(began, ended)| (2, began, ended, STALL)),
        );
        broken(&steps, None)
    };
    assert_eq!(around(&[]), [C1, L3]);
    assert_eq!(around(&[(1000, 2000)]), []);
    assert_eq!(around(&[(1000, 1200), (1210, 1450)]), []);
    assert_eq!(around(&[(1000, 1300)]), [C1, L3]);
    assert_eq!(around(&[(1000, 1300), (1000, 1300)]), [C1, L3]);
    assert_eq!(around(&[(2200, 3200)]), [C1, L3]);
    assert_eq!(
        broken(&[(2, 0, 1000, STALL), (1, 4100, 4200, LOSS)], None),
        [L3]
    );
}

#[test]
fn time_limits_count_only_while_the_machine_runs() {
    let overtaken = |at| {
        [
            (1, 0, 3000, GRANT),
            (1, 2, 5, OTHER_GRANT),
            (0, at, 2000, GRANT),
            (2, 10, 310, STALL),
        ]
    };
    assert_eq!(broken(&overtaken(700), None), []);
    assert_eq!(broken(&overtaken(900), None), [L4]);

    let slow_read = |ended| [(0, 0, ended, OLD_READ), (2, 10, 5010, STALL)];
    assert_eq!(broken(&slow_read(12_000), None), []);
    assert_eq!(broken(&slow_read(14_000), None), [C1]);
}

#[test]
fn a_stall_excuses_no_second_holder_and_no_old_value_from_before_it() {
    let hold = |token| Operation::Hold {
        lock: Lock::Busy,
        is_exclusive: true,
        token,
    };
    let stall = (2, 100, 2000, STALL);
    assert_eq!(
        broken(
            &[stall, (0, 0, 2010, hold(1)), (1, 2005, 2010, hold(2))],
            None
        ),
        [L1]
    );
    assert_eq!(
        broken(
            &[stall, (0, 10, 20, WRITE), (1, 2005, 2010, OLD_READ)],
            None
        ),
        [C2]
    );
}

#[test]
fn the_pause_of_one_worker_is_no_stall_of_the_machine() {
    let seen_by = |worker| [(worker, 10, 4990, STALL), (0, 0, 4000, LOSS)];
    assert_eq!(broken(&seen_by(1), Some(Fault::PauseClient)), [L3]);
    assert_eq!(broken(&seen_by(2), Some(Fault::PauseClient)), []);
}

#[test]
fn a_write_deferred_between_faults_is_an_outage_behind_hidden_shards_or_if_starved() {
    let deferred = Operation::Write {
        key: Key::Row(0),
        version: 2,
        is_confirmed: false,
    };
    let fault = FaultPeriod {
        fault: Fault::Failover,
        began: Duration::ZERO,
        ended: Duration::from_secs(1),
        victim: None,
    };
    let steps = [
        (0, 100, 200, deferred),
        (0, 3000, 3100, WRITE),
        (0, 4900, 4904, LOAD),
        (0, 5000, 5100, deferred),
        (1, 5300, 5400, LOAD),
        (1, 5500, 5600, deferred),
    ];
    let (events, faults) = (steps.each_ref().map(event), [fault]);
    let found = |has_hidden_shards| {
        let outages = super::outages::unplanned(&events, &faults, has_hidden_shards);
        let span = |it: &FaultPeriod| (it.victim, it.began.as_millis(), it.ended.as_millis());
        Vec::from_iter(outages.iter().map(span))
    };
    assert_eq!(found(true), [(None, 5000, 5600)]);
    assert_eq!(found(false), [(Some(1), 5500, 5600)]);
}
