//! What is measured, whatever the backend.

use std::time::Duration;

use harness::{Runner, SEAWALL, Sheet, Target, Unit, bare, quantile};

use crate::contender::{Comparison, Contender, RunResult};

pub const RECIPE: &str = "SET NX";
const PROCESSES: usize = 4;
const TASKS: usize = 16;
const HAND_OVERS: usize = 21;

/// The targets are for one task, for many names, and for one mutex under contention.
pub async fn overview(
    runner: &Runner,
    name: &'static str,
    mut comparison: Comparison<'_>,
    [one, many, mutex]: [Target; 3],
) {
    let round = async |sheet: &mut Sheet| {
        distinct(sheet, &mut comparison, 1, one).await;
        distinct(sheet, &mut comparison, TASKS, many).await;
        contended(sheet, &mut comparison, (mutex, Target::None)).await;
        hand_over(sheet, &mut comparison, Target::None).await;
    };
    runner.run(name, 3, round).await;
}

/// Lock and unlock with nothing between, each task on a name of its own.
pub async fn distinct(
    sheet: &mut Sheet,
    comparison: &mut Comparison<'_>,
    tasks: usize,
    target: Target,
) {
    let label = match tasks {
        1 => format!("{}: lock and unlock, one task", comparison.backend),
        _ => format!("{}: lock and unlock, {tasks} names", comparison.backend),
    };
    let has_recipe = comparison.contenders.iter().any(|c| c.label == RECIPE);
    for contender in &mut comparison.contenders {
        contender.warm_up(1, tasks, "distinct").await;
        let (who, rate) = (
            contender.label,
            contender.run(1, tasks, "distinct", 1.0).await.per_second,
        );
        // The recipe is no library: it renews nothing. It gets a row of its own.
        if tasks == 1 || who != RECIPE {
            sheet.row(&label, Unit::PerSecond, target).record(who, rate);
        }
        if tasks > 1 && has_recipe && [SEAWALL, RECIPE].contains(&who) {
            let row = sheet.row(
                "… beside the bare recipe",
                Unit::PerSecond,
                Target::Times(1.0),
            );
            row.record(who, rate);
        }
    }
    if let Some((name, seconds)) = comparison.lower_bound.measure(tasks) {
        let row = sheet.row(&label, Unit::PerSecond, target);
        row.record_limit(&format!("two {name}s"), tasks as f64 / (2.0 * seconds));
    }
}

/// Every task on one mutex, adding one to a counter in Redis.
pub async fn contended(
    sheet: &mut Sheet,
    comparison: &mut Comparison<'_>,
    targets: (Target, Target),
) {
    let label = format!("{}: one mutex, 4 × 16 tasks", comparison.backend);
    for contender in &mut comparison.contenders {
        contender.warm_up(PROCESSES, TASKS, "mutex").await;
        comparison.data.run(&["SET", "counter", "0"]);
        let RunResult {
            per_second,
            longest_wait,
            sections,
        } = contender.run(PROCESSES, TASKS, "mutex", 2.0).await;
        let (who, counted) = (
            contender.label,
            comparison.data.query::<f64>(&["GET", "counter"]),
        );
        if counted != sections.iter().sum::<f64>() {
            assert_ne!(who, SEAWALL, "an update was lost");
            eprintln!("{who} lost updates");
        }

        let spread = quantile(&sections, 1.0) / quantile(&sections, 0.0).max(1.0);
        sheet
            .row(&label, Unit::PerSecond, targets.0)
            .record(who, per_second);
        sheet
            .row("… longest wait", Unit::Seconds, targets.1)
            .record(who, longest_wait);
        let fairness = "… luckiest task over unluckiest";
        sheet
            .row(fairness, Unit::Factor, Target::AtMost(2.0))
            .record(who, spread);
    }
    let row = sheet.row(&label, Unit::PerSecond, targets.0);
    row.record_limit(
        "the section alone",
        0.5 / bare::round_trip(comparison.data.port()),
    );
}

/// Every task on one `rwlock` or one `semaphore`.
pub async fn shared(sheet: &mut Sheet, comparison: &mut Comparison<'_>, work: &str) {
    let label = format!("{}: one {work}, 4 × 16 tasks", comparison.backend);
    for contender in &mut comparison.contenders {
        contender.warm_up(PROCESSES, TASKS, work).await;
        let (who, result) = (
            contender.label,
            contender.run(PROCESSES, TASKS, work, 2.0).await,
        );
        sheet
            .row(&label, Unit::PerSecond, Target::Times(2.0))
            .record(who, result.per_second);
        sheet
            .row("… longest wait", Unit::Seconds, Target::None)
            .record(who, result.longest_wait);
    }
}

/// From the call of `unlock` in one process to the return of `lock` in another.
pub async fn hand_over(sheet: &mut Sheet, comparison: &mut Comparison<'_>, target: Target) {
    let label = format!("{}: hand-over to another process", comparison.backend);
    for contender in &mut comparison.contenders {
        contender.warm_up(PROCESSES, TASKS, "mutex").await;
        let median = quantile(&hand_overs(contender).await, 0.5);
        sheet
            .row(&label, Unit::Seconds, target)
            .record(contender.label, median);
    }
    if let Some((name, seconds)) = comparison.lower_bound.measure(1) {
        let row = sheet.row(&label, Unit::Seconds, target);
        row.record_limit(&format!("one {name}"), seconds);
    }
}

async fn hand_overs(contender: &mut Contender) -> Vec<f64> {
    let take = format!("take {}", contender.lock_name("hand-over"));
    let [holder, waiter] = contender.workers(2).await else {
        unreachable!("two were asked for");
    };
    let (mut holder, mut waiter, mut delays) = (holder, waiter, Vec::new());
    let micros = |line: String| line.parse::<f64>().unwrap();
    holder.say(&take);
    holder.hear().await;
    for _ in 0..HAND_OVERS {
        waiter.say(&take);
        // Long enough to settle into waiting, and out of step with any polling.
        tokio::time::sleep(Duration::from_micros(fastrand::u64(10_000..20_000))).await;
        holder.say("give");
        let (taken, given) = (micros(waiter.hear().await), micros(holder.hear().await));
        delays.push((taken - given) / 1e6);
        (holder, waiter) = (waiter, holder);
    }
    holder.say("give");
    holder.hear().await;
    delays
}
