//! The figures of one benchmark, gathered over its rounds.

use crate::Unit;

/// The name under which Seawall's own figure is recorded. Any other is a peer's.
pub const SEAWALL: &str = "Seawall";

/// Begins the label of a row that belongs to the one above.
pub(crate) const DETAIL: char = '…';

/// What Seawall aims for on a row.
#[derive(Clone, Copy)]
pub enum Target {
    None,
    /// At least this many times as good as the best peer. Below 1, it allows Seawall to be worse.
    Times(f64),
    /// At least this many times as good as the named peer.
    TimesOf(&'static str, f64),
    /// At least this share of the limit's speed.
    OfLimit(f64),
    /// At most this many percentage points below the named peer.
    Near(&'static str, f64),
    /// A bound that must hold in every round, so the row shows everyone's worst, not the median.
    AtMost(f64),
    AtLeast(f64),
}

/// How much a command or a route is given.
#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Usual = 1,
    Tenfold = 10,
}

/// The rows of one benchmark.
#[derive(Default)]
pub struct Sheet {
    pub(crate) rows: Vec<Row>,
    /// Where the details of the row that was last asked for begin.
    details: usize,
}

impl Sheet {
    /// The row with this label, which is added the first time. A label that begins with `…` is a
    /// detail of the last one that didn't.
    pub fn row(&mut self, label: &str, unit: Unit, target: Target) -> &mut Row {
        let is_detail = label.starts_with(DETAIL);
        let is_past = |row: &Row| is_detail && !row.label.starts_with(DETAIL);
        let mut index = if is_detail { self.details } else { 0 };
        while (self.rows.get(index)).is_some_and(|row| row.label != label && !is_past(row)) {
            index += 1;
        }
        if self.rows.get(index).is_none_or(is_past) {
            self.rows.insert(index, Row::new(label, unit, target));
        }
        if !is_detail {
            self.details = index + 1;
        }
        &mut self.rows[index]
    }
}

/// One figure, for Seawall, for each peer, and at the physical limit.
pub struct Row {
    pub(crate) label: String,
    pub(crate) unit: Unit,
    pub(crate) target: Target,
    samples: Vec<(String, Vec<f64>)>,
    tenfold: Vec<f64>,
    limit: (String, Vec<f64>),
}

impl Row {
    fn new(label: &str, unit: Unit, target: Target) -> Self {
        Self {
            label: label.to_owned(),
            unit,
            target,
            samples: Vec::new(),
            tenfold: Vec::new(),
            limit: Default::default(),
        }
    }

    /// Adds one round's figure for `contender`.
    pub fn record(&mut self, contender: &str, value: f64) {
        match self.samples.iter_mut().find(|(name, _)| name == contender) {
            Some((_, values)) => values.push(value),
            None => self.samples.push((contender.to_owned(), vec![value])),
        }
    }

    /// Adds one round's figure for Seawall. Peers and the limit stand beside the usual size.
    pub fn record_at(&mut self, size: Size, value: f64) {
        match size {
            Size::Usual => self.record(SEAWALL, value),
            Size::Tenfold => self.tenfold.push(value),
        }
    }

    /// Adds one round's figure for what no library could beat.
    pub fn record_limit(&mut self, name: &str, value: f64) {
        self.limit.0 = name.to_owned();
        self.limit.1.push(value);
    }

    pub(crate) fn figure_of(&self, contender: &str) -> Option<f64> {
        let (_, values) = self.samples.iter().find(|(name, _)| name == contender)?;
        self.sum_up(values)
    }

    pub(crate) fn tenfold(&self) -> Option<f64> {
        self.sum_up(&self.tenfold)
    }

    pub(crate) fn limit(&self) -> Option<(&str, f64)> {
        Some((&self.limit.0, self.sum_up(&self.limit.1)?))
    }

    /// From best to worst.
    pub(crate) fn peers(&self) -> Vec<(&str, f64)> {
        let peers = self.samples.iter().filter(|(name, _)| name != SEAWALL);
        let peers = peers.filter_map(|(name, values)| Some((name.as_str(), self.sum_up(values)?)));
        let mut peers = Vec::from_iter(peers);
        peers.sort_by(|a, b| a.1.total_cmp(&b.1));
        if self.unit.more_is_better() {
            peers.reverse();
        }
        peers
    }

    /// How many times as good as the best peer Seawall is.
    pub(crate) fn ratio(&self) -> Option<f64> {
        self.ratio_to(self.peers().first()?.1)
    }

    pub(crate) fn ratio_to(&self, theirs: f64) -> Option<f64> {
        let ours = self.figure_of(SEAWALL)?;
        Some(match self.unit.more_is_better() {
            true => ours / theirs,
            false => theirs / ours,
        })
    }

    pub(crate) fn meets_target(&self) -> Option<bool> {
        let ours = self.figure_of(SEAWALL)?;
        Some(match self.target {
            Target::None => return None,
            Target::Times(times) => self.ratio()? >= times,
            Target::TimesOf(peer, times) => self.ratio_to(self.figure_of(peer)?)? >= times,
            Target::OfLimit(share) => self.ratio_to(self.limit()?.1)? >= share,
            Target::Near(peer, points) => ours >= self.figure_of(peer)? - points / 100.0,
            Target::AtMost(bound) => ours.max(self.tenfold().unwrap_or(ours)) <= bound,
            Target::AtLeast(goal) => ours >= goal,
        })
    }

    fn sum_up(&self, values: &[f64]) -> Option<f64> {
        let share = match self.target {
            Target::AtMost(_) => 1.0,
            _ => 0.5,
        };
        (!values.is_empty()).then(|| quantile(values, share))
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

    fn judge(unit: Unit, target: Target) -> (f64, bool) {
        let mut row = Row::new("row", unit, target);
        for ours in [1.0, 9.0, 2.0] {
            row.record(SEAWALL, ours);
            row.record("high", 8.0);
            row.record("low", 4.0);
            row.record_limit("bare", 1.0);
        }
        (row.ratio().unwrap(), row.meets_target().unwrap())
    }

    #[test]
    fn medians_are_judged_by_the_best_peer_a_named_one_or_the_limit() {
        assert_eq!(judge(Unit::Seconds, Target::Times(2.0)), (2.0, true));
        assert_eq!(judge(Unit::PerSecond, Target::Times(2.0)), (0.25, false));
        assert_eq!(
            judge(Unit::Seconds, Target::TimesOf("high", 4.0)),
            (2.0, true)
        );
        assert!(judge(Unit::Seconds, Target::OfLimit(0.5)).1);
        assert!(!judge(Unit::Seconds, Target::OfLimit(0.6)).1);
        assert!(judge(Unit::HitRatio, Target::Near("low", 200.0)).1);
        assert!(!judge(Unit::HitRatio, Target::Near("low", 199.0)).1);
    }

    #[test]
    fn one_bad_round_breaks_a_bound() {
        assert!(!judge(Unit::Count, Target::AtMost(8.0)).1);
    }

    #[test]
    fn details_stay_with_their_row() {
        let mut sheet = Sheet::default();
        for label in ["a", "… x", "b", "… x", "a", "… y", "… x", "b", "… x"] {
            sheet.row(label, Unit::Count, Target::None);
        }
        let labels = Vec::from_iter(sheet.rows.iter().map(|row| row.label.as_str()));
        assert_eq!(labels, ["a", "… x", "… y", "b", "… x"]);
    }
}
