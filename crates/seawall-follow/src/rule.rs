//! Which columns of which table make a cache's key or a tag.

use std::fmt;

use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, Result};

/// The name that stands for every cache in a rule for a tag.
pub(crate) const EVERY_CACHE: &str = "*";

/// What a change to one table invalidates.
///
/// A table's name may have its schema before it, as in `shop.products`. Names are not quoted, and
/// their case counts where it does in the database's catalogue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub(crate) cache: String,
    pub(crate) table: String,
    pub(crate) columns: Vec<String>,
    pub(crate) action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Action {
    Key,
    /// The text before each column, and then that after the last.
    Tag(Vec<String>),
    Clear,
}

impl Rule {
    /// A row's `columns`, in this order, are a key of `cache`: one column for a plain key, and one
    /// for each part of a tuple or struct.
    pub fn key(cache: &str, table: &str, columns: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let columns = columns.into_iter().map(|c| c.as_ref().to_owned());
        Self::new(cache, table, columns.collect(), Action::Key)
    }

    /// A row makes a tag of `cache`, or of every cache if that is `*`. In `template`, each name in
    /// braces stands for that column's value, as in `shop-{shop_id}`. A template without braces is
    /// the name of the column whose value is the tag.
    pub fn tag(cache: &str, table: &str, template: &str) -> Self {
        let (mut texts, mut columns, mut rest) = (Vec::new(), Vec::new(), template);
        while let Some((text, after)) = rest.split_once('{')
            && let Some((column, after)) = after.split_once('}')
        {
            texts.push(text.to_owned());
            columns.push(column.to_owned());
            rest = after;
        }
        if columns.is_empty() {
            return Self::new(
                cache,
                table,
                vec![template.to_owned()],
                Action::Tag(vec![String::new(); 2]),
            );
        }
        texts.push(rest.to_owned());
        Self::new(cache, table, columns, Action::Tag(texts))
    }

    /// Any change to the table clears `cache`.
    pub fn clear(cache: &str, table: &str) -> Self {
        Self::new(cache, table, Vec::new(), Action::Clear)
    }

    fn new(cache: &str, table: &str, columns: Vec<String>, action: Action) -> Self {
        Self {
            cache: cache.to_owned(),
            table: table.to_owned(),
            columns,
            action,
        }
    }

    /// The same in every process. It is stored in reports and in the names of triggers.
    pub(crate) fn id(&self, namespace: &str) -> String {
        let (kind, texts) = match &self.action {
            Action::Key => ("key", &[][..]),
            Action::Tag(texts) => ("tag", &texts[..]),
            Action::Clear => ("clear", &[][..]),
        };
        let mut parts = vec![namespace, kind, &self.cache, &self.table];
        parts.extend(self.columns.iter().chain(texts).map(String::as_str));
        format!("{:016x}", xxh3_64(parts.join("\0").as_bytes()))
    }

    /// The table's schema, if the rule names one, and its own name.
    pub(crate) fn schema_and_table(&self) -> (Option<&str>, &str) {
        match self.table.split_once('.') {
            Some((schema, table)) => (Some(schema), table),
            None => (None, &self.table),
        }
    }

    pub(crate) fn check(&self, wall: &seawall::Seawall) -> Result<()> {
        let invalid = |reason: &str| Err(Error::Invalid(format!("the rule {self}: {reason}")));
        let is_everywhere = self.cache == EVERY_CACHE && matches!(self.action, Action::Tag(_));
        if !is_everywhere && let Err(cause) = wall.invalidator(&self.cache) {
            return invalid(&cause.to_string());
        }
        if self.action == Action::Key && self.columns.is_empty() {
            return invalid("a key needs at least one column");
        }
        let is_bad = |name: &String| name.is_empty() || name.contains(char::is_control);
        if is_bad(&self.table) || self.columns.iter().any(is_bad) {
            return invalid("a name is empty or has a control character");
        }
        Ok(())
    }
}

/// As the command line has it, with control characters escaped.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rest = match &self.action {
            Action::Key => format!(":{}", self.columns.join(",")),
            Action::Tag(texts) => {
                let braced = self.columns.iter().map(|column| format!("{{{column}}}"));
                format!(":{}", fill(texts, braced))
            }
            Action::Clear => String::new(),
        };
        let text = format!("{}={}{rest}", self.cache, self.table);
        write!(f, "{}", text.escape_debug())
    }
}

/// Puts one of `values` between each two of a template's `texts`.
pub(crate) fn fill(texts: &[String], values: impl IntoIterator<Item: AsRef<str>>) -> String {
    let (mut filled, mut values) = (String::new(), values.into_iter());
    for text in texts {
        filled += text;
        filled.extend(values.next().as_ref().map(AsRef::as_ref));
    }
    filled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_names_its_columns_in_braces_or_is_one_column() {
        let rule = Rule::tag("pages", "items", "shop-{shop}/{kind}.");
        assert_eq!(rule.columns, ["shop", "kind"]);
        assert_eq!(rule.to_string(), "pages=items:shop-{shop}/{kind}.");
        assert_eq!(
            Rule::tag("pages", "items", "shop"),
            Rule::tag("pages", "items", "{shop}")
        );
    }
}
