//! The followed tables, and the foreign keys through which other tables change them.

use std::collections::{BTreeSet, HashMap};

use super::connection::Connection;
use crate::column::{self, ColumnType, ColumnTypes};
use crate::error::{Error, Result};
use crate::source::Mapping;

/// A table's schema and its own name.
pub(super) type TableName = (String, String);

pub(super) struct Catalog {
    /// The table of each rule. One that doesn't exist has no columns.
    pub tables: Vec<Table>,
    /// By the table whose change sets them off.
    pub cascades: HashMap<TableName, Vec<Cascade>>,
}

pub(super) struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    is_view: bool,
}

pub(super) struct Column {
    pub described: column::Column,
    pub encoding: Encoding,
    is_primary: bool,
}

/// How the binlog's bytes become a value's text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Utf8,
    /// Another character set, which agrees with UTF-8 only in ASCII.
    Ascii,
    Uuid,
}

/// InnoDB makes a foreign key's changes below the binlog, which has none of their rows. So the
/// rule's cache is cleared whenever the parent changes in a way that may cascade.
pub(super) struct Cascade {
    pub rule: usize,
    pub on_delete: bool,
    /// The parent's column whose change cascades, if it does.
    pub on_update_of: Option<String>,
}

const COLUMNS: &str = "SELECT column_name, data_type, column_type, character_maximum_length, \
    character_set_name, collation_name, column_key = 'PRI' FROM information_schema.columns \
    WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position";

const NAME: &str = "SELECT table_schema, table_name, table_type = 'VIEW' \
    FROM information_schema.tables WHERE table_schema = ? AND table_name = ?";

const PARENTS: &str = "SELECT constraint_name, referenced_table_schema, referenced_table_name, \
    referenced_column_name FROM information_schema.key_column_usage \
    WHERE table_schema = ? AND table_name = ? AND referenced_table_name IS NOT NULL";

const ACTIONS: &str = "SELECT constraint_name, delete_rule, update_rule \
    FROM information_schema.referential_constraints WHERE constraint_schema = ? AND table_name = ?";

pub(super) async fn read(connection: &mut Connection, mapping: &Mapping) -> Result<Catalog> {
    let default_schema: Option<String> = connection.one("SELECT DATABASE()").await?;
    let (mut tables, mut cascades) = (Vec::new(), HashMap::new());
    for (index, rule) in mapping.rules.iter().enumerate() {
        let (schema, table) = rule.schema_and_table();
        let schema = schema.or(default_schema.as_deref()).unwrap_or_default();
        let asked = (schema.to_owned(), table.to_owned());
        // Where the server ignores the case of names, the binlog has them as the catalogue does.
        let found = connection.about(NAME, &asked).await?.pop();
        let (schema, table, is_view) = found.unwrap_or((asked.0, asked.1, false));
        let name = (schema, table);
        let columns = connection.about(COLUMNS, &name).await?;
        add_cascades(connection, &name, index, &mut cascades).await?;
        tables.push(Table {
            name,
            columns: columns.into_iter().map(Column::new).collect(),
            is_view,
        });
    }
    Ok(Catalog { tables, cascades })
}

async fn add_cascades(
    connection: &mut Connection,
    table: &TableName,
    rule: usize,
    cascades: &mut HashMap<TableName, Vec<Cascade>>,
) -> Result<()> {
    let (mut children, mut seen) = (vec![table.clone()], BTreeSet::from([table.clone()]));
    while let Some(child) = children.pop() {
        let actions: Vec<(String, String, String)> = connection.about(ACTIONS, &child).await?;
        let parents: Vec<(String, String, String, String)> =
            connection.about(PARENTS, &child).await?;
        for (constraint, schema, parent, column) in parents {
            // MariaDB hides the actions from a user who may only select. They may be anything then.
            let action = actions.iter().find(|(name, ..)| *name == constraint);
            let acts = |action: &String| !matches!(&**action, "RESTRICT" | "NO ACTION");
            let on_delete = action.is_none_or(|(_, on_delete, _)| acts(on_delete));
            let on_update = action.is_none_or(|(_, _, on_update)| acts(on_update));
            if !on_delete && !on_update {
                continue;
            }
            let parent = (schema, parent);
            cascades.entry(parent.clone()).or_default().push(Cascade {
                rule,
                on_delete,
                on_update_of: on_update.then_some(column),
            });
            if seen.insert(parent.clone()) {
                children.push(parent);
            }
        }
    }
    Ok(())
}

impl Catalog {
    pub fn types(&self, mapping: &Mapping) -> Result<ColumnTypes> {
        let rules = mapping.rules.iter().zip(&self.tables);
        let types = rules.map(|(rule, table)| {
            if table.columns.is_empty() {
                return Err(Error::unknown_table(&rule.table));
            }
            if table.is_view {
                let reason = "is a view; follow the tables that it is made from";
                return Err(Error::Invalid(format!("{:?} {reason}", rule.table)));
            }
            let columns: Vec<_> = table.columns.iter().map(|c| c.described.clone()).collect();
            column::types_for(rule, &columns)
        });
        types.collect()
    }

    /// Whether even the smallest image of a row has all that the rules need.
    pub fn has_only_primary_keys(&self, mapping: &Mapping) -> bool {
        mapping.rules.iter().zip(&self.tables).all(|(rule, table)| {
            let is_primary = |name: &String| table.column(name).is_some_and(|c| c.is_primary);
            rule.columns.iter().all(is_primary)
        })
    }
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns
            .iter()
            .find(|column| column.described.name == name)
    }
}

type ColumnRow = (
    String,
    String,
    String,
    Option<u64>,
    Option<String>,
    Option<String>,
    bool,
);

impl Column {
    fn new((name, base, type_name, length, charset, collation, is_primary): ColumnRow) -> Self {
        let charset = charset.unwrap_or_default();
        let is_wide = ["ucs2", "utf16", "utf32"]
            .iter()
            .any(|wide| charset.starts_with(wide));
        let encoding = match (&*base, length) {
            ("uuid", _) | ("binary", Some(16)) => Encoding::Uuid,
            _ if charset.starts_with("utf8") => Encoding::Utf8,
            _ => Encoding::Ascii,
        };
        let kind = match &*base {
            _ if is_wide => None,
            _ if encoding == Encoding::Uuid => Some(ColumnType::TEXT),
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" => {
                Some(ColumnType::Integer)
            }
            "date" | "enum" => Some(ColumnType::TEXT),
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "varbinary" => {
                Some(ColumnType::Text {
                    padded_to: length
                        .filter(|_| base == "char")
                        .map(|length| length as usize),
                    ignores_case: collation.is_some_and(|collation| collation.ends_with("_ci")),
                })
            }
            _ => None,
        };
        Self {
            described: column::Column {
                name,
                kind,
                type_name,
            },
            encoding,
            is_primary,
        }
    }
}
