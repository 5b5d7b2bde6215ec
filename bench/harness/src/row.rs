//! The figures of one benchmark, gathered over its rounds.

use crate::Unit;

/// The name under which Seawall's own figure is recorded. Any other is a peer's.
pub const SEAWALL: &str = "Seawall";

/// What Seawall aims for on a row.
#[derive(Clone, Copy)]
pub enum Target {
    None,
    /// At least this many times as good as the best peer.
    Times(f64),
    /// At least this many times as good as the named peer. Below 1, it allows Seawall to be worse.
    TimesOf(&'static str, f64),
    /// A limit that must hold in every round, so the row shows everyone's worst, not the median.
    AtMost(f64),
    AtLeast(f64),
}

/// The rows of one benchmark.
#[derive(Default)]
pub struct Sheet {
    pub(crate) rows: Vec<Row>,
}

impl Sheet {
    /// The row with this label, which is added the first time.
    pub fn row(&mut self, label: &str, unit: Unit, target: Target) -> &mut Row {
        let known = self.rows.iter().position(|row| row.label == label);
        let index = known.unwrap_or_else(|| {
            self.rows.push(Row {
                label: label.to_owned(),
                unit,
                target,
                samples: Vec::new(),
            });
            self.rows.len() - 1
        });
        &mut self.rows[index]
    }
}

/// One figure, for Seawall and for each peer.
pub struct Row {
    pub(crate) label: String,
    pub(crate) unit: Unit,
    pub(crate) target: Target,
    samples: Vec<(String, Vec<f64>)>,
}

impl Row {
    /// Adds one round's figure for `contender`.
    pub fn record(&mut self, contender: &str, value: f64) {
        match self.samples.iter_mut().find(|(name, _)| name == contender) {
            Some((_, values)) => values.push(value),
            None => self.samples.push((contender.to_owned(), vec![value])),
        }
    }

    pub(crate) fn seawall(&self) -> Option<f64> {
        Some(self.figures().find(|(name, _)| *name == SEAWALL)?.1)
    }

    /// The one that the target names comes first, then the others from best to worst.
    pub(crate) fn peers(&self) -> Vec<(&str, f64)> {
        let mut peers: Vec<_> = self.figures().filter(|peer| peer.0 != SEAWALL).collect();
        peers.sort_by(|a, b| a.1.total_cmp(&b.1));
        if self.unit.more_is_better() {
            peers.reverse();
        }
        if let Target::TimesOf(named, _) = self.target {
            peers.sort_by_key(|(name, _)| *name != named);
        }
        peers
    }

    /// How many times as good as the first of [`Self::peers`] Seawall is.
    pub(crate) fn ratio(&self) -> Option<f64> {
        let (ours, theirs) = (self.seawall()?, self.peers().first()?.1);
        Some(if self.unit.more_is_better() {
            ours / theirs
        } else {
            theirs / ours
        })
    }

    pub(crate) fn meets_target(&self) -> Option<bool> {
        match self.target {
            Target::None => None,
            Target::Times(times) | Target::TimesOf(_, times) => Some(self.ratio()? >= times),
            Target::AtMost(limit) => Some(self.seawall()? <= limit),
            Target::AtLeast(goal) => Some(self.seawall()? >= goal),
        }
    }

    fn figures(&self) -> impl Iterator<Item = (&str, f64)> {
        let share = match self.target {
            Target::AtMost(_) => 1.0,
            _ => 0.5,
        };
        let samples = self.samples.iter();
        samples.map(move |(name, values)| (name.as_str(), quantile(values, share)))
    }
}

/// The value that `share` of `values` don't exceed: 0.5 gives the median.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(unit: Unit, target: Target) -> (Option<f64>, Option<bool>) {
        let mut sheet = Sheet::default();
        for ours in [1.0, 9.0, 2.0] {
            let row = sheet.row("row", unit, target);
            row.record(SEAWALL, ours);
            row.record("high", 8.0);
            row.record("low", 4.0);
        }
        (sheet.rows[0].ratio(), sheet.rows[0].meets_target())
    }

    #[test]
    fn medians_are_compared_with_the_best_or_the_named_peer() {
        let twice = Target::Times(2.0);
        assert_eq!(judge(Unit::Seconds, twice), (Some(2.0), Some(true)));
        assert_eq!(judge(Unit::PerSecond, twice), (Some(0.25), Some(false)));
        let named = Target::TimesOf("high", 5.0);
        assert_eq!(judge(Unit::Seconds, named), (Some(4.0), Some(false)));
    }

    #[test]
    fn one_bad_round_breaks_a_limit() {
        assert_eq!(judge(Unit::Count, Target::AtMost(8.0)).1, Some(false));
    }
}
