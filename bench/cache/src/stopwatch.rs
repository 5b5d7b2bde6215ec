//! Times calls that take nanoseconds.

use std::hash::Hash;
use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use harness::quantile;
use tokio::runtime::Handle;

pub const BARE_MAP: &str = "a bare map";

const SLICE: Duration = Duration::from_millis(40);
const SLICES: usize = 5;
const MOST_CALLS_BETWEEN_CLOCK_READS: usize = 1024;

/// The seconds that one `call` takes while `threads` threads do nothing else. It is given a
/// number that counts up. The threads are not tokio's workers, which stay free for upkeep.
pub fn seconds_a_call(threads: usize, call: impl AsyncFn(usize) + Sync) -> f64 {
    let (runtime, start) = (Handle::current(), Barrier::new(threads));
    let run = |thread: usize| {
        start.wait();
        runtime.block_on(median_slice(thread * 500_009, &call))
    };
    thread::scope(|scope| {
        let running: Vec<_> = (0..threads)
            .map(|thread| scope.spawn(move || run(thread)))
            .collect();
        let seconds = running.into_iter().map(|thread| thread.join().unwrap());
        seconds.sum::<f64>() / threads as f64
    })
}

/// The seconds of a look-up in a hash table of `held`, with no lock, clock or reference count.
/// The length of `reads` is a power of two.
pub fn bare_map<K: Hash + Eq + Sync>(
    held: impl IntoIterator<Item = K>,
    reads: &[K],
    threads: usize,
) -> f64 {
    let map = foldhash::HashMap::from_iter(held.into_iter().zip(0_u64..));
    seconds_a_call(threads, async |number| {
        black_box(map[black_box(&reads[number & (reads.len() - 1)])]);
    })
}

async fn median_slice(mut number: usize, call: &impl AsyncFn(usize)) -> f64 {
    let mut slices = Vec::new();
    for _ in 0..SLICES {
        let (began, first) = (Instant::now(), number);
        while began.elapsed() < SLICE {
            for _ in 0..(number - first).clamp(1, MOST_CALLS_BETWEEN_CLOCK_READS) {
                call(number).await;
                number += 1;
            }
        }
        slices.push(began.elapsed().as_secs_f64() / (number - first) as f64);
    }
    quantile(&slices, 0.5)
}
