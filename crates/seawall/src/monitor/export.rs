//! Gives each round's figures to the `metrics` recorder. Every label is a name that the program
//! chose, never a key. `docs/monitoring.md` lists them.

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};

use super::{Alarm, FollowerReport, Snapshot};
use crate::Footing;
use crate::stats::Count;

type Labels = Vec<(&'static str, String)>;

/// The counters of a cache are described by the documentation of `CacheStats`.
const COUNTERS: &[(&str, &str)] = &[
    ("seawall_invalidations_total", "Calls that invalidate."),
    (
        "seawall_invalidation_micros_total",
        "The time that invalidations took, in microseconds.",
    ),
    ("seawall_lock_waits_total", "Attempts to take a lock."),
    (
        "seawall_lock_wait_micros_total",
        "The time spent waiting for locks, in microseconds.",
    ),
    ("seawall_lock_grants_total", "Attempts that got their lock."),
    (
        "seawall_lock_holds_total",
        "Holds of a lock that have ended.",
    ),
    (
        "seawall_lock_hold_micros_total",
        "The time that ended holds lasted, in microseconds.",
    ),
    (
        "seawall_lock_losses_total",
        "Locks that were lost while held.",
    ),
    ("seawall_alarms_total", "Alarms that were raised."),
];

const GAUGES: &[(&str, &str)] = &[
    (
        "seawall_trusted",
        "1 while the process may answer from its memory.",
    ),
    ("seawall_cut_off", "1 while the process does without Redis."),
    (
        "seawall_deferred_invalidations",
        "Invalidations that wait for Redis to come back.",
    ),
    (
        "seawall_local_entries",
        "Values and absences in the process's memory.",
    ),
    (
        "seawall_local_bytes",
        "The estimated size of the entries in memory.",
    ),
    (
        "seawall_gate_open",
        "1 while the gate's filter is not in use.",
    ),
    ("seawall_origin_budget", "How many queries may run at once."),
    ("seawall_origin_running", "Queries that are running."),
    ("seawall_origin_queued", "Queries that wait for their turn."),
    (
        "seawall_breaker_open",
        "1 while the origin's breaker is open.",
    ),
    ("seawall_locks_waiting", "Tasks that wait for a lock."),
    ("seawall_locks_held", "Locks that are held."),
    (
        "seawall_follower_lag_seconds",
        "How far invalidation is behind the database.",
    ),
];

/// It is repeated in each round, because a program may install its recorder after it has connected.
fn describe() {
    let of_caches = Count::ALL.map(|count| (count.metric(), count.description()));
    for &(name, description) in COUNTERS.iter().chain(&of_caches) {
        describe_counter!(name, description);
    }
    for &(name, description) in GAUGES {
        describe_gauge!(name, description);
    }
    describe_histogram!(
        "seawall_query_seconds",
        "How long calls of the loader took."
    );
}

/// Counters rise by the difference, so that several handles in one process add up.
pub(super) fn export(namespace: &str, now: &Snapshot, before: &Snapshot) {
    describe();
    let labels = |more: &[(&'static str, &str)]| -> Labels {
        let all = more.iter().copied().chain([("namespace", namespace)]);
        all.map(|(label, name)| (label, name.to_owned())).collect()
    };
    let add = |name: &'static str, labels: &Labels, now: u64, before: u64| {
        counter!(name, labels).increment(now.saturating_sub(before));
    };
    let set = |name: &'static str, labels: &Labels, value: u64| {
        gauge!(name, labels).set(value as f64);
    };

    let own = &labels(&[]);
    let (writer, earlier) = (&now.writer, &before.writer);
    set(
        "seawall_trusted",
        own,
        (now.footing == Footing::Trusted).into(),
    );
    set(
        "seawall_cut_off",
        own,
        (now.footing == Footing::CutOff).into(),
    );
    set("seawall_deferred_invalidations", own, writer.deferred);
    add(
        "seawall_invalidations_total",
        own,
        writer.invalidations,
        earlier.invalidations,
    );
    add(
        "seawall_invalidation_micros_total",
        own,
        writer.wait_micros,
        earlier.wait_micros,
    );

    for cache in &now.caches {
        let own = &labels(&[("cache", &cache.name)]);
        let earlier = before.caches.binary_search_by(|c| c.name.cmp(&cache.name));
        let earlier = earlier
            .map(|at| before.caches[at].total)
            .unwrap_or_default();
        for count in Count::ALL {
            add(
                count.metric(),
                own,
                cache.total.count(count),
                earlier.count(count),
            );
        }
        set("seawall_local_entries", own, cache.total.local_entries);
        set("seawall_local_bytes", own, cache.total.local_bytes);
        set("seawall_gate_open", own, cache.is_gate_open.into());
    }

    for origin in &now.origins {
        let own = &labels(&[("origin", &origin.name)]);
        set("seawall_origin_budget", own, origin.max_concurrent);
        set("seawall_origin_running", own, origin.running);
        set("seawall_origin_queued", own, origin.queued);
        set("seawall_breaker_open", own, origin.is_breaker_open.into());
    }

    for (name, locks) in &now.locks {
        let own = &labels(&[("locks", name)]);
        let earlier = before.locks.iter().find(|(earlier, _)| earlier == name);
        let earlier = earlier.map(|(_, stats)| stats.clone()).unwrap_or_default();
        add("seawall_lock_waits_total", own, locks.waits, earlier.waits);
        add(
            "seawall_lock_wait_micros_total",
            own,
            locks.wait_micros,
            earlier.wait_micros,
        );
        add(
            "seawall_lock_grants_total",
            own,
            locks.grants,
            earlier.grants,
        );
        add("seawall_lock_holds_total", own, locks.holds, earlier.holds);
        add(
            "seawall_lock_hold_micros_total",
            own,
            locks.hold_micros,
            earlier.hold_micros,
        );
        add(
            "seawall_lock_losses_total",
            own,
            locks.losses,
            earlier.losses,
        );
        set("seawall_locks_waiting", own, locks.waiting);
        set("seawall_locks_held", own, locks.held);
    }
}

/// A database's lag is the largest of its leaders', since a standby lags a little by design.
pub(super) fn export_followers(namespace: &str, reports: &[FollowerReport]) {
    for reports in reports.chunk_by(|a, b| a.database == b.database) {
        let leaders = reports.iter().filter(|report| report.is_leader);
        let lag = leaders.map(FollowerReport::lag).max();
        let lag = lag.or_else(|| reports.iter().map(FollowerReport::lag).min());
        let labels = [
            ("namespace", namespace.to_owned()),
            ("database", reports[0].database.clone()),
        ];
        gauge!("seawall_follower_lag_seconds", &labels).set(lag.unwrap_or_default());
    }
}

pub(super) fn count_alarm(namespace: &str, alarm: &Alarm) {
    let labels = [
        ("namespace", namespace.to_owned()),
        ("kind", alarm.kind.to_string()),
        ("subject", alarm.subject.clone()),
    ];
    counter!("seawall_alarms_total", &labels).increment(1);
}
