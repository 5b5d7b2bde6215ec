//! The followed tables and their triggers, as the schema describes them.

use sqlx::SqliteConnection;
use xxhash_rust::xxh3::xxh3_64;

use crate::column::{self, Column, ColumnType, ColumnTypes};
use crate::error::{Error, Result};
use crate::rule::Rule;
use crate::source::{Mapping, quoted};
use crate::triggers;

/// The table's unique keys by which a row with other values in the rule's columns can be replaced.
/// Each is a list of quoted columns with their collations.
pub(super) async fn unique_keys(
    connection: &mut SqliteConnection,
    rule: &Rule,
) -> Result<Vec<Vec<(String, String)>>> {
    let sql = "SELECT list.name, part.name, part.coll \
               FROM pragma_index_list(?1) AS list, pragma_index_xinfo(list.name) AS part \
               WHERE list.\"unique\" AND part.key \
               UNION ALL SELECT '', name, 'BINARY' FROM pragma_table_xinfo(?1) WHERE pk > 0 \
               AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?1) WHERE origin = 'pk')";
    let query = sqlx::query_as(sql).bind(&rule.table);
    let parts: Vec<(String, Option<String>, String)> = query.fetch_all(connection).await?;
    let key = |parts: &[(String, Option<String>, String)]| {
        // An index on an expression has no column's name.
        let names: Vec<&String> = parts
            .iter()
            .map(|part| part.1.as_ref())
            .collect::<Option<_>>()?;
        let is_binary = parts.iter().all(|part| part.2 == "BINARY");
        if is_binary && rule.columns.iter().all(|column| names.contains(&column)) {
            return None;
        }
        Some(
            names
                .iter()
                .zip(parts)
                .map(|(name, part)| (quoted(name), quoted(&part.2)))
                .collect(),
        )
    };
    Ok(parts.chunk_by(|a, b| a.0 == b.0).filter_map(key).collect())
}

pub(super) async fn types_for(
    connection: &mut SqliteConnection,
    rule: &Rule,
) -> Result<Vec<ColumnType>> {
    let sql = "SELECT c.name, upper(c.type), upper(t.sql) FROM sqlite_schema AS t, \
               pragma_table_xinfo(t.name) AS c WHERE t.type = 'table' AND t.name = ?";
    let query = sqlx::query_as(sql).bind(&rule.table);
    let columns: Vec<(String, String, String)> = query.fetch_all(connection).await?;
    if columns.is_empty() {
        return Err(Error::unknown_table(&rule.table));
    }
    let describe = |(name, type_name, definition): (String, String, String)| {
        let has = |words: &[&str]| words.iter().any(|word| type_name.contains(word));
        // No pragma gives a column's collation.
        let is_own = |part: &&str| part.contains(&name.to_ascii_uppercase());
        let ignores_case = definition
            .split(',')
            .filter(is_own)
            .any(|part| part.contains("NOCASE"));
        let kind = match () {
            () if has(&["INT", "BOOL"]) => Some(ColumnType::Integer),
            () if has(&["REAL", "FLOA", "DOUB"]) => None,
            () => Some(ColumnType::Text {
                padded_to: None,
                ignores_case,
            }),
        };
        Column {
            name,
            kind,
            type_name,
        }
    };
    column::types_for(rule, &columns.into_iter().map(describe).collect::<Vec<_>>())
}

/// The definitions of the rule's table and of its own triggers on it, in that order.
async fn definitions(
    connection: &mut SqliteConnection,
    rule: &Rule,
    id: &str,
) -> Result<Vec<(String, String)>> {
    let sql = "SELECT name, sql FROM sqlite_schema WHERE tbl_name = ? AND (type = 'table' OR instr(name, ?)) \
               ORDER BY type, name";
    Ok(sqlx::query_as(sql)
        .bind(&rule.table)
        .bind(id)
        .fetch_all(connection)
        .await?)
}

pub(super) async fn fingerprints(
    connection: &mut SqliteConnection,
    mapping: &Mapping,
) -> Result<Vec<u64>> {
    let mut fingerprints = Vec::new();
    for (rule, id) in mapping.rules.iter().zip(&mapping.ids) {
        let definitions = definitions(connection, rule, id).await?;
        fingerprints.push(xxh3_64(
            &serde_json::to_vec(&definitions).unwrap_or_default(),
        ));
    }
    Ok(fingerprints)
}

pub(super) async fn inspect(
    connection: &mut SqliteConnection,
    mapping: &Mapping,
) -> Result<ColumnTypes> {
    let mut types = Vec::new();
    for (rule, id) in mapping.rules.iter().zip(&mapping.ids) {
        types.push(types_for(connection, rule).await?);
        let found = definitions(connection, rule, id).await?;
        let has = |event: &&str| {
            found
                .iter()
                .any(|(name, _)| *name == format!("seawall_{id}_{event}"))
        };
        if !["insert", "update", "delete"].iter().all(has) {
            return Err(triggers::missing(rule));
        }
    }
    Ok(types)
}
