//! The rules of a lock's queue, for backends that apply them in Rust.

use crate::lock::error::{LockError, Result};
use crate::lock::info::LockMode;

pub(super) const MAX_QUEUE: usize = 10_000;
pub(super) const QUEUE_FULL: LockError = LockError::Full("one lock may have 10,000");

/// How many claims at the front of a queue may hold the lock together.
///
/// Whether a claim holds depends only on those before it, so a later claim can never displace it.
pub(super) fn count_holders(queue: impl IntoIterator<Item = LockMode>) -> usize {
    let (mut permits_taken, mut exclusive) = (0, false);
    let fits = |&(position, mode): &(usize, LockMode)| {
        exclusive |= mode.is_exclusive();
        match mode {
            LockMode::Permits { count, limit } => {
                permits_taken += u64::from(count);
                permits_taken <= u64::from(limit)
            }
            _ => position == 0 || !exclusive,
        }
    };
    queue.into_iter().enumerate().take_while(fits).count()
}

/// Whether a new claim may join a queue of `length` claims whose first is `front`.
pub(super) fn check_can_join(mode: LockMode, front: Option<LockMode>, length: usize) -> Result<()> {
    let limit = |mode| match mode {
        LockMode::Permits { limit, .. } => Some(limit),
        _ => None,
    };
    match front {
        Some(in_use) if limit(in_use) != limit(mode) => Err(LockError::Mismatch { in_use }),
        _ if length >= MAX_QUEUE => Err(QUEUE_FULL),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::LockMode::{Mutex, Read, Write};
    use super::*;

    #[test]
    fn readers_share_up_to_the_first_writer() {
        assert_eq!(count_holders([]), 0);
        assert_eq!(count_holders([Mutex, Mutex]), 1);
        assert_eq!(count_holders([Write, Read]), 1);
        assert_eq!(count_holders([Read, Read, Write, Read]), 2);
    }

    #[test]
    fn a_small_claim_does_not_overtake_a_large_one() {
        let of_five = |count| LockMode::Permits { count, limit: 5 };
        assert_eq!(count_holders([2, 3, 1].map(of_five)), 2);
        assert_eq!(count_holders([2, 4, 1].map(of_five)), 1);
    }
}
