//! The latest changes that a member has applied, which it replays to a new primary that lacks them.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Change, LogPosition};

/// Room for about 7,500 changes of one short key each.
const MOST_BYTES: usize = 2 * 1024 * 1024;

#[derive(Default)]
pub(crate) struct Tail {
    /// Where the last change stands.
    end: LogPosition,
    changes: VecDeque<Arc<Change>>,
    bytes: usize,
}

impl Tail {
    pub(crate) fn starting_after(end: LogPosition) -> Self {
        Self {
            end,
            ..Self::default()
        }
    }

    pub(crate) fn end(&self) -> LogPosition {
        self.end
    }

    /// Adds the next change, and forgets the oldest ones to stay within the limit.
    pub(crate) fn push(&mut self, change: Arc<Change>) {
        self.end.position += 1;
        self.bytes += change.weight();
        self.changes.push_back(change);
        while self.bytes > MOST_BYTES
            && let Some(oldest) = self.changes.pop_front()
        {
            self.bytes -= oldest.weight();
        }
    }

    /// The changes that come after `position`, or `None` if some of them are not here.
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    pub(crate) fn after(&self, position: u64) -> Option<Vec<Arc<Change>>> {
        let count = usize::try_from(self.end.position.saturating_sub(position)).ok()?;
        let first = self.changes.len().checked_sub(count)?;
        Some(self.changes.range(first..).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Subject;

    #[test]
    fn a_tail_gives_all_changes_after_a_position_or_none() {
        let mut tail = Tail::starting_after(LogPosition {
            epoch: 1,
            position: 10,
        });
        let push = |tail: &mut Tail| tail.push(Change::new(&"rows".into(), Subject::Everything));
        (0..3).for_each(|_| push(&mut tail));
        let count = |tail: &Tail, position| tail.after(position).map(|changes| changes.len());
        assert_eq!(count(&tail, 9), None);
        assert_eq!(count(&tail, 10), Some(3));
        assert_eq!(count(&tail, 20), Some(0));

        (0..20_000).for_each(|_| push(&mut tail));
        assert_eq!(count(&tail, 10), None);
        assert_eq!(count(&tail, 20_000), Some(13));
    }
}
