//! Keeps a few thousand of each second's keys, however many are read, without allocating.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

/// How many samples it aims for between two takes.
const AIM: u64 = 8192;
const LEAST_BYTES: usize = 1024;
const MOST_BYTES: usize = 256 * 1024;
/// Once the buffer is full, reads only need to be counted.
const STRIDE_WHEN_FULL: u32 = 256;
/// Longer keys are cut.
const KEY_BYTES: usize = u8::MAX as usize;

/// How a read ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadKind {
    /// With a value from memory.
    Hit,
    /// With a value or an error, after a wait.
    Miss,
    /// With `None`, from wherever.
    Unknown,
}

impl ReadKind {
    pub(crate) const ALL: [Self; 3] = [Self::Hit, Self::Miss, Self::Unknown];
}

pub(super) struct Sampler {
    /// Each key after its length.
    buffer: Mutex<Vec<u8>>,
    /// One read in about this many is sampled.
    stride: AtomicU32,
    /// How many reads there had been at the last take.
    taken: AtomicU64,
}

impl Default for Sampler {
    fn default() -> Self {
        Self {
            buffer: Mutex::new(Vec::with_capacity(LEAST_BYTES)),
            stride: AtomicU32::new(1),
            taken: AtomicU64::new(0),
        }
    }
}

impl Sampler {
    /// Keeps the key if there is room, and says which read from now to offer next.
    pub fn offer(&self, text: &[u8]) -> u32 {
        let text = &text[..text.len().min(KEY_BYTES)];
        if let Some(mut buffer) = self.buffer.try_lock() {
            if buffer.len() + text.len() < buffer.capacity() {
                buffer.push(text.len() as u8);
                buffer.extend_from_slice(text);
            } else {
                self.stride.fetch_max(STRIDE_WHEN_FULL, Relaxed);
            }
        }
        // Random, or a loop over keys could keep in step with it.
        fastrand::u32(1..2 * self.stride.load(Relaxed))
    }

    /// Takes the samples of the reads up to `total`, and fits the stride and the buffer to them.
    pub fn take(&self, total: u64) -> Samples {
        let reads = total.saturating_sub(self.taken.swap(total, Relaxed));
        if reads == 0 {
            return Samples::default();
        }
        let mut buffer = self.buffer.lock();
        let mut samples = Samples {
            bytes: std::mem::take(&mut *buffer),
            weight: 0.0,
        };
        let count = samples.keys().count().max(1);
        let sample_bytes = samples.bytes.len().div_ceil(count).max(1);
        let wanted = reads.min(AIM).min((MOST_BYTES / 2 / sample_bytes) as u64);
        buffer.reserve_exact((2 * wanted as usize * sample_bytes).max(LEAST_BYTES));
        let stride = (reads / wanted).min(1 << 20);
        self.stride.store(stride as u32, Relaxed);

        samples.weight = reads as f64 / count as f64;
        samples
    }
}

#[derive(Default)]
pub(crate) struct Samples {
    bytes: Vec<u8>,
    /// How many reads each stands for.
    pub weight: f64,
}

impl Samples {
    pub(crate) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            let length = *rest.split_off_first()?;
            rest.split_off(..length.into())
        })
    }

    /// A sampled key as people read it. One that may have been cut ends with `…`.
    pub(crate) fn show(key: &[u8]) -> String {
        let mark = if key.len() < KEY_BYTES { "" } else { "…" };
        let whole = String::from_utf8_lossy(&key[..key.len().min(KEY_BYTES)]);
        format!("{whole}{mark}")
    }

    /// Whether a key that was [shown](Self::show) has lost nothing.
    pub(crate) fn is_whole(shown: &str) -> bool {
        shown.len() < KEY_BYTES && !shown.contains(char::REPLACEMENT_CHARACTER)
    }
}
