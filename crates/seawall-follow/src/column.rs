//! The types of the columns that keys are made of.

use std::borrow::Cow;

use crate::error::{Error, Result};
use crate::rule::Rule;

/// A source gives each value as text: an integer in decimal, a boolean as `t` or `f`, a UUID in
/// lower case with hyphens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ColumnType {
    Integer,
    Bool,
    Text {
        /// The length of a `CHAR(n)`, whose values are the same with and without their padding.
        padded_to: Option<usize>,
        ignores_case: bool,
    },
}

/// The types of each rule's columns.
pub(crate) type ColumnTypes = Vec<Vec<ColumnType>>;

impl ColumnType {
    pub const TEXT: Self = Self::Text {
        padded_to: None,
        ignores_case: false,
    };

    /// The ways in which a reader may write `value` and still get this row. There are more under a
    /// collation that ignores case, but the manual asks readers to keep to these.
    pub fn spellings(self, value: &str) -> Vec<Cow<'_, str>> {
        let Self::Text {
            padded_to,
            ignores_case,
        } = self
        else {
            return vec![value.into()];
        };
        let mut spellings = match padded_to {
            Some(length) => {
                let trimmed = value.trim_end_matches(' ');
                let padding = " ".repeat(length.saturating_sub(trimmed.chars().count()));
                vec![trimmed.into(), format!("{trimmed}{padding}").into()]
            }
            None => vec![Cow::from(value)],
        };
        if ignores_case {
            let cases = |text: &Cow<'_, str>| [text.to_lowercase(), text.to_uppercase()];
            let cases: Vec<String> = spellings.iter().flat_map(cases).collect();
            spellings.extend(cases.into_iter().map(Cow::from));
        }
        spellings.sort();
        spellings.dedup();
        spellings
    }
}

/// A column as a source's catalogue describes it.
#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub name: String,
    /// `None` if no key can be made of it.
    pub kind: Option<ColumnType>,
    pub type_name: String,
}

/// Finds the rule's columns among those of its table.
pub(crate) fn types_for(rule: &Rule, table: &[Column]) -> Result<Vec<ColumnType>> {
    let type_of = |name: &String| {
        let Some(column) = table.iter().find(|column| column.name == *name) else {
            let names: Vec<&str> = table.iter().map(|column| &*column.name).collect();
            return Err(Error::Invalid(format!(
                "the table {:?} has no column {name:?}; it has {names:?}",
                rule.table
            )));
        };
        column.kind.ok_or_else(|| {
            Error::Invalid(format!(
                "the column {name:?} of {:?} is {:?}, of which no key can be made; use another \
                 column, or a rule that clears the cache",
                rule.table, column.type_name
            ))
        })
    };
    rule.columns.iter().map(type_of).collect()
}

/// The text of a UUID that is stored as 16 bytes.
pub(crate) fn uuid_text(bytes: &[u8]) -> Option<String> {
    Some(uuid::Uuid::from_slice(bytes).ok()?.to_string())
}
