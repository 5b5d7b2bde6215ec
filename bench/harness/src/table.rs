//! The table, whose columns are fixed so that each row can be printed as soon as it is known.

use crate::{Row, SEAWALL, Target, Unit};

pub(crate) fn print_heading(suite: &str) {
    println!();
    print_line([suite, SEAWALL, "Peer", "", "Ratio", "Target", ""]);
    println!("{}", "─".repeat(120));
}

/// Prints Seawall beside the peer that it is judged against, and the other peers below.
pub(crate) fn print_row(row: &Row) {
    let mut peers = row.peers().into_iter();
    let rival = peers.next();
    let write = |figure: Option<f64>| figure.map_or("–".into(), |value| row.unit.write(value));
    let ratio = row.ratio().filter(|ratio| ratio.is_normal());
    let target = match row.target {
        Target::None => String::new(),
        Target::Times(times) | Target::TimesOf(_, times) => Unit::Factor.write(times),
        Target::AtMost(limit) => format!("≤ {}", row.unit.write(limit)),
        Target::AtLeast(goal) => format!("≥ {}", row.unit.write(goal)),
    };
    let verdict = match row.meets_target() {
        Some(true) => "met",
        Some(false) => "MISSED",
        None => "",
    };
    print_line([
        &row.label,
        &write(row.seawall()),
        &write(rival.map(|(_, figure)| figure)),
        rival.map_or("", |(name, _)| name),
        &ratio.map_or(String::new(), |ratio| Unit::Factor.write(ratio)),
        &target,
        verdict,
    ]);
    for (name, figure) in peers {
        print_line(["", "", &row.unit.write(figure), name, "", "", ""]);
    }
}

fn print_line([label, ours, theirs, peer, ratio, target, verdict]: [&str; 7]) {
    let line =
        format!("{label:<52} {ours:>9} {theirs:>9}  {peer:<22} {ratio:>6} {target:>8}  {verdict}");
    println!("{}", line.trim_end());
}
