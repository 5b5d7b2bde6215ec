//! A row in words.

use crate::{Row, SEAWALL, Target, Unit};

/// A larger ratio only says that the two do different things.
const LARGEST_RATIO: f64 = 1000.0;

impl Row {
    /// What stands in the column with this title.
    pub(crate) fn cell(&self, column: &str) -> String {
        let named = |(name, figure)| format!("{name} {}", self.unit.write(figure));
        let mut peers = self.peers().into_iter().map(named);
        let cell = match column {
            "" => Some(self.label.clone()),
            "Seawall" | "Usual" => self.figure_of(SEAWALL).map(|ours| self.unit.write(ours)),
            "Ten times" => self.tenfold().map(|ours| self.unit.write(ours)),
            "Best peer" => peers.next(),
            "Ratio" => (self
                .ratio()
                .filter(|ratio| ratio.is_normal() && *ratio < LARGEST_RATIO))
            .map(times),
            "Limit" => self.limit().map(named),
            "Target" => self.verdict(),
            "Other peers" => Some(Vec::from_iter(peers.skip(1)).join("; ")),
            _ => panic!("no column is called {column:?}"),
        };
        cell.unwrap_or_default()
    }

    /// Prints all its cells, in columns that are fixed so that no row need wait for another.
    pub(crate) fn print(&self) {
        let [label, ours, tenfold, peer, ratio, target] =
            ["", "Seawall", "Ten times", "Best peer", "Ratio", "Target"].map(|c| self.cell(c));
        let line = format!("{label:<58} {ours:>9} {tenfold:>9}  {peer:<32} {ratio:>6}  {target}");
        println!("{}", line.trim_end());
        for column in ["Other peers", "Limit"] {
            if let cell = self.cell(column)
                && !cell.is_empty()
            {
                println!("    {column}: {cell}");
            }
        }
    }

    fn verdict(&self) -> Option<String> {
        let (aim, reached) = match self.target {
            Target::None => return None,
            Target::Times(factor) => (times(factor), None),
            Target::TimesOf(peer, factor) => {
                let ratio = self.ratio_to(self.figure_of(peer)?)?;
                let is_news = Some(ratio) != self.ratio();
                (
                    format!("{} {peer}", times(factor)),
                    is_news.then(|| times(ratio)),
                )
            }
            Target::OfLimit(share) => {
                let reached = Unit::Share.write(self.ratio_to(self.limit()?.1)?);
                (
                    format!("{} of the limit", Unit::Share.write(share)),
                    Some(reached),
                )
            }
            Target::Near(peer, points) => (format!("{peer} less {points} points"), None),
            Target::AtMost(bound) => (format!("≤ {}", self.unit.write(bound)), None),
            Target::AtLeast(goal) => (format!("≥ {}", self.unit.write(goal)), None),
        };
        let verdict = if self.meets_target()? {
            "met"
        } else {
            "**missed**"
        };
        let reached = reached.map_or(String::new(), |reached| format!(" ({reached})"));
        Some(format!("{aim}: {verdict}{reached}"))
    }
}

fn times(factor: f64) -> String {
    Unit::Factor.write(factor)
}
