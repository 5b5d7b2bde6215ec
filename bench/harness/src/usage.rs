//! What processes use of the machine.

use std::fs;

use testkit::Redis;

/// The resident memory of this process.
pub fn resident_bytes() -> f64 {
    let stats = memory_stats::memory_stats().expect("cannot read this process's memory");
    stats.physical_mem as f64
}

/// The most resident memory that a process has had, if it still runs.
pub fn peak_bytes(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<f64>().ok()? * 1024.0)
}

/// The processor time of a process so far, in steps of 10 ms.
pub fn cpu_seconds(process: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let user_and_system = stat.split(' ').skip(13).take(2);
    let ticks = user_and_system.map(|ticks| ticks.parse::<f64>().unwrap());
    ticks.sum::<f64>() / 100.0
}

/// A number from Redis's `INFO`.
pub fn of_redis(redis: &Redis, field: &str) -> f64 {
    redis.info(field).unwrap().parse().unwrap()
}

/// Awaits `work`, and also gives the share of a core that Redis used meanwhile.
pub async fn share_of_a_core<T>(redis: &Redis, work: impl Future<Output = T>) -> (f64, T) {
    let used = || of_redis(redis, "used_cpu_user") + of_redis(redis, "used_cpu_sys");
    let (before, began) = (used(), std::time::Instant::now());
    let outcome = work.await;
    ((used() - before) / began.elapsed().as_secs_f64(), outcome)
}
