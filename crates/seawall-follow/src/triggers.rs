//! What the triggers of all databases have in common. See `docs/formats.md`.

use std::time::Duration;

use crate::changes::{Changes, Values};
use crate::error::Error;
use crate::rule::Rule;
use crate::source::Mapping;

/// The table that triggers write to. Its name has the format's version.
pub(crate) const TABLE: &str = "seawall_changes_v1";
/// The triggers themselves keep the table to about this many rows.
pub(crate) const MOST_ROWS: u32 = 100_000;
/// They prune it once in this many rows.
pub(crate) const PRUNE_EVERY: u32 = 1024;
pub(crate) const PAGE: usize = 5000;
pub(crate) const POLL: Duration = Duration::from_millis(20);

/// Reads the columns `rule` and `body` of some rows. A body is a JSON array of strings and nulls.
/// One that is NULL, or damaged, means that any row may have changed.
pub(crate) fn changes<'a>(
    rows: impl Iterator<Item = (&'a String, &'a Option<impl AsRef<[u8]> + 'a>)>,
    mapping: &Mapping,
) -> Changes {
    let mut changes = Changes::default();
    for (id, body) in rows {
        if let Some(rule) = mapping.ids.iter().position(|own| own == id) {
            let values = body
                .as_ref()
                .and_then(|b| serde_json::from_slice::<Values>(b.as_ref()).ok());
            let columns = mapping.rules[rule].columns.len();
            changes.add_row(rule, values.filter(|values| values.len() == columns));
        }
    }
    changes
}

pub(crate) fn missing(rule: &Rule) -> Error {
    Error::setup(
        format!("the triggers for the rule {rule} are missing or switched off"),
        "run the SQL that `seawall follow sql` prints for the same rules, or that \
         `FollowerBuilder::trigger_sql` gives",
    )
}
