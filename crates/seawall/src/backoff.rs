//! Delays between attempts that grow while the attempts keep failing.

use std::time::Duration;

/// Exponential backoff with jitter.
///
/// The limit of the delay starts at `first` and doubles up to `longest`. Each delay is drawn from
/// the upper half of its limit, so that processes which failed together do not retry together.
#[derive(Clone, Debug)]
pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
    limit: Duration,
}

impl Backoff {
    pub(crate) const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            limit: first,
        }
    }

    /// Returns the delay before the next attempt, and doubles the limit for the one after it.
    pub(crate) fn next_delay(&mut self) -> Duration {
        let delay = self.limit.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.limit = self.limit.saturating_mul(2).min(self.longest);
        delay
    }

    /// Sleeps for the next delay, on tokio's clock.
    pub(crate) async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    /// Starts again from the first delay. Call it after an attempt has succeeded.
    pub(crate) fn reset(&mut self) {
        self.limit = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_longest_and_start_again_after_a_reset() {
        let ms = Duration::from_millis;
        let mut backoff = Backoff::new(ms(10), ms(50));
        for _ in 0..2 {
            for limit in [10, 20, 40, 50, 50].map(ms) {
                assert!((limit / 2..=limit).contains(&backoff.next_delay()));
            }
            backoff.reset();
        }
    }
}
