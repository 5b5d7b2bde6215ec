//! Writes the SQL that installs the triggers.

use std::fmt::Write;

use sqlx::SqliteConnection;

use super::catalog::{types_for, unique_keys};
use crate::column::ColumnType;
use crate::error::Result;
use crate::rule::Rule;
use crate::source::{Mapping, quoted};
use crate::triggers::{MOST_ROWS, PRUNE_EVERY, TABLE};

pub(super) async fn write(connection: &mut SqliteConnection, mapping: &Mapping) -> Result<String> {
    let mut sql = format!(
        "BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS {TABLE} (id INTEGER PRIMARY KEY, rule TEXT NOT NULL, body TEXT);
CREATE TRIGGER IF NOT EXISTS {TABLE}_prune AFTER INSERT ON {TABLE} WHEN NEW.id % {PRUNE_EVERY} = 0
BEGIN
    DELETE FROM {TABLE} WHERE id <= NEW.id - {MOST_ROWS};
END;
"
    );
    for (rule, id) in mapping.rules.iter().zip(&mapping.ids) {
        let types = types_for(connection, rule).await?;
        sql += &rule_sql(rule, id, &types, &unique_keys(connection, rule).await?);
    }
    Ok(sql + "COMMIT;")
}

/// `INSERT OR REPLACE` and `UPDATE OR REPLACE` delete the rows that are in the way, and fire no
/// trigger for them. So the triggers that run before a write record those rows.
fn rule_sql(
    rule: &Rule,
    id: &str,
    types: &[ColumnType],
    unique_keys: &[Vec<(String, String)>],
) -> String {
    let table = quoted(&rule.table);
    let body = |row: &str| {
        let value = |(column, kind): (&String, &ColumnType)| {
            let value = format!("{row}.{}", quoted(column));
            if *kind == ColumnType::Integer {
                return format!("CAST({value} AS TEXT)");
            }
            // Any other column may hold a UUID as 16 bytes.
            let digits = |range: &str| format!("substr(hex({value}), {range})");
            let uuid = ["1, 8", "9, 4", "13, 4", "17, 4", "21"]
                .map(digits)
                .join(" || '-' || ");
            format!(
                "CASE typeof({value}) WHEN 'blob' THEN lower({uuid}) ELSE CAST({value} AS TEXT) END"
            )
        };
        format!(
            "json_array({})",
            rule.columns
                .iter()
                .zip(types)
                .map(value)
                .collect::<Vec<_>>()
                .join(", ")
        )
    };
    let record = |row: &str, rest: &str| {
        format!(
            "    INSERT INTO {TABLE} (rule, body) SELECT '{id}', {}{rest};\n",
            body(row)
        )
    };
    let in_the_way = |is_update: bool| {
        let of_key = |key: &Vec<(String, String)>| {
            let compare = |row: &str, operator: &str| {
                let part = |(name, collation): &(String, String)| {
                    format!("{row}.{name} {operator} NEW.{name} COLLATE {collation}")
                };
                key.iter().map(part).collect::<Vec<_>>().join(" AND ")
            };
            let changed = is_update.then(|| format!(" AND NOT ({})", compare("OLD", "IS")));
            let rest = format!(
                " FROM {table} AS other WHERE {}{}",
                compare("other", "="),
                changed.unwrap_or_default()
            );
            record("other", &rest)
        };
        unique_keys.iter().map(of_key).collect::<String>()
    };
    let if_moved = format!(" WHERE {} IS NOT {}", body("NEW"), body("OLD"));
    let triggers = [
        ("insert", "AFTER INSERT", record("NEW", "")),
        (
            "update",
            "AFTER UPDATE",
            record("OLD", "") + &record("NEW", &if_moved),
        ),
        ("delete", "AFTER DELETE", record("OLD", "")),
        ("before_insert", "BEFORE INSERT", in_the_way(false)),
        ("before_update", "BEFORE UPDATE", in_the_way(true)),
    ];
    let mut sql = format!("\n-- {rule}\n");
    for (name, event, statements) in triggers {
        _ = writeln!(sql, "DROP TRIGGER IF EXISTS seawall_{id}_{name};");
        if !statements.is_empty() {
            _ = writeln!(
                sql,
                "CREATE TRIGGER seawall_{id}_{name} {event} ON {table}\nBEGIN\n{statements}END;"
            );
        }
    }
    // The table may have changed while it had no triggers.
    sql + &format!("INSERT INTO {TABLE} (rule) VALUES ('{id}');\n")
}
