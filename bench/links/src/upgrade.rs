//! The upgrade of a database that 0.1.0 wrote, which the first command of a later release makes.

use harness::programs::output;
use harness::{Sheet, Size, Target, Unit};

use crate::service::{Database, USUAL_LINKS};

const SAVED: &str = include_str!("../../../crates/seawall-links/tests/service/v1/sqlite.sql");

pub fn round(sheet: &mut Sheet) {
    for size in [Size::Usual, Size::Tenfold] {
        // The copies of the saved link are in its group, and one in ten has its day of visits.
        let last = USUAL_LINKS * size as usize;
        let copies = format!(
            "INSERT INTO links SELECT value, '', 'link-' || value, target, target_host, title,
                 group_id, enabled, expires_at, created_at + value, value % 1000
                 FROM links, generate_series(5, {last}) WHERE id = 1;
             INSERT INTO link_texts SELECT id, slug || ' ' || target FROM links WHERE id > 4;
             INSERT INTO visit_days SELECT day, value, tally
                 FROM visit_days, generate_series(10, {last}, 10) WHERE subject = 1;
             INSERT INTO visit_totals SELECT value, 2 FROM generate_series(10, {last}, 10);
             UPDATE link_state SET last_link_id = {last};"
        );
        let database = Database::empty();
        let mut sqlite = testkit::program("sqlite3", "sqlite3");
        // The dump begins with a comment, which would be taken for an option.
        output(
            sqlite
                .arg(database.file())
                .arg(format!("\n{SAVED}{copies}")),
        );

        let cost = database.measure(&["key", "list"]);
        let label = "The first command on a database of 0.1.0";
        (sheet.row(label, Unit::Seconds, Target::None)).record_at(size, cost.seconds);
        (sheet.row("… peak memory", Unit::Bytes, Target::None)).record_at(size, cost.peak_bytes);
    }
}
