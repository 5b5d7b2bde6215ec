//! The followed tables as the catalogue describes them.
//!
//! Some statements change what readers get and write no row to the log: `ALTER COLUMN … USING`,
//! `ADD COLUMN … DEFAULT`, attaching a partition, renaming an enum's label. Each of them changes
//! this description, so a follower reads it again before every checkpoint.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use xxhash_rust::xxh3::xxh3_64;

use super::publication;
use crate::column::{self, ColumnType};
use crate::error::{Error, Result};
use crate::rule::Rule;
use crate::source::{Mapping, in_time, quoted};

/// The table of each rule, if it exists.
pub(super) type Catalog = Vec<Option<Table>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Table {
    /// With its schema, and quoted where that is needed.
    pub name: String,
    pub columns: Vec<Column>,
    /// The table itself, its partitions, and the tables that inherit from it.
    pub parts: Vec<Part>,
    pub publication: Option<Publication>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Column {
    number: i16,
    pub name: String,
    type_name: String,
    base_type: String,
    modifier: i32,
    labels: Option<BTreeMap<String, String>>,
    pub is_generated: bool,
    is_deterministic: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Part {
    pub oid: u32,
    pub name: String,
    kind: char,
    pub is_partition: bool,
    pub is_logged: bool,
    /// Changes whenever the table is rewritten.
    file: u32,
    pub has_full_identity: bool,
    /// The columns whose old values the log has, unless it has all.
    pub identity: Vec<String>,
    pub membership: Option<Membership>,
    /// Seawall's triggers that are on, each with a version.
    pub triggers: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Membership {
    /// Differs if the table has left the publication and come back.
    oid: u32,
    pub is_filtered: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Publication {
    version: String,
    pub has_all_tables: bool,
    pub has_all_changes: bool,
}

pub(super) async fn read(connection: &mut PgConnection, mapping: &Mapping) -> Result<Catalog> {
    let name = |rule: &Rule| match rule.schema_and_table() {
        (Some(schema), table) => format!("{}.{}", quoted(schema), quoted(table)),
        (None, table) => quoted(table),
    };
    let query = sqlx::query_scalar(include_str!("catalog.sql"))
        .bind(mapping.rules.iter().map(name).collect::<Vec<_>>())
        .bind((!mapping.uses_triggers).then_some(publication::NAME));
    let tables: Vec<Option<String>> = in_time(query.fetch_all(connection)).await?;
    let parse = |json: Option<String>| serde_json::from_str(json.as_deref().unwrap_or("null"));
    let catalog: Result<_, _> = tables.into_iter().map(parse).collect();
    catalog.map_err(Error::database)
}

/// Each rule with its table, which must exist and be made of ordinary tables.
pub(super) fn tables<'a>(
    catalog: &'a Catalog,
    mapping: &'a Mapping,
) -> impl Iterator<Item = Result<(&'a Rule, &'a Table)>> {
    mapping.rules.iter().zip(catalog).map(|(rule, table)| {
        let table = table
            .as_ref()
            .ok_or_else(|| Error::unknown_table(&rule.table))?;
        match table
            .parts
            .iter()
            .find(|part| !matches!(part.kind, 'r' | 'p'))
        {
            Some(part) => Err(Error::Invalid(format!(
                "{:?} is not an ordinary table; follow the tables that it is made from",
                part.name
            ))),
            None => Ok((rule, table)),
        }
    })
}

impl Table {
    pub fn types_for(&self, rule: &Rule) -> Result<Vec<ColumnType>> {
        let describe = |column: &Column| column::Column {
            name: column.name.clone(),
            kind: column.kind(),
            type_name: column.type_name.clone(),
        };
        column::types_for(rule, &self.columns.iter().map(describe).collect::<Vec<_>>())
    }

    /// The parts that hold rows.
    pub fn leaves(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| part.kind == 'r')
    }

    /// A hash of all that is known of the table, but for the triggers of other rules.
    pub fn fingerprint(&self, rule_id: &str) -> u64 {
        let mut table = self.clone();
        for part in &mut table.parts {
            part.triggers.retain(|name, _| name.contains(rule_id));
        }
        xxh3_64(&serde_json::to_vec(&table).unwrap_or_default())
    }
}

/// Each rule's [`Table::fingerprint`], or zero if its table doesn't exist.
pub(super) fn fingerprints(catalog: &Catalog, mapping: &Mapping) -> Vec<u64> {
    let fingerprint = |(table, id): (&Option<Table>, &String)| {
        table.as_ref().map_or(0, |table| table.fingerprint(id))
    };
    catalog.iter().zip(&mapping.ids).map(fingerprint).collect()
}

/// For each rule, how the publication has the parts of its table.
pub(super) fn memberships(catalog: &Catalog) -> Vec<Vec<(u32, Option<Membership>)>> {
    let of_table = |table: &Option<Table>| {
        let parts = table.iter().flat_map(Table::leaves);
        parts
            .map(|part| (part.oid, part.membership.clone()))
            .collect()
    };
    catalog.iter().map(of_table).collect()
}

impl Column {
    pub fn kind(&self) -> Option<ColumnType> {
        // The modifier of a type with a length is that length and four.
        let length = usize::try_from(self.modifier - 4).ok();
        Some(match &*self.base_type {
            _ if self.labels.is_some() => ColumnType::TEXT,
            "int2" | "int4" | "int8" | "oid" => ColumnType::Integer,
            "bool" => ColumnType::Bool,
            "uuid" | "date" => ColumnType::TEXT,
            "text" | "varchar" | "name" | "bpchar" | "citext" => ColumnType::Text {
                padded_to: (self.base_type == "bpchar").then(|| length.unwrap_or(0)),
                ignores_case: self.base_type == "citext" || !self.is_deterministic,
            },
            _ => return None,
        })
    }

    pub fn is_date(&self) -> bool {
        self.base_type == "date"
    }
}
