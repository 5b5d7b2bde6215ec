//! Writes the SQL that installs the triggers.

use std::fmt::Write;

use sqlx::PgConnection;

use super::catalog::{self, Table};
use crate::column::ColumnType;
use crate::error::Result;
use crate::rule::Rule;
use crate::source::{Mapping, quoted};
use crate::triggers::{MOST_ROWS, PRUNE_EVERY, TABLE};

pub(super) async fn write(connection: &mut PgConnection, mapping: &Mapping) -> Result<String> {
    let catalog = catalog::read(connection, mapping).await?;
    let query = sqlx::query_as("SELECT quote_ident(current_schema), quote_ident(session_user)");
    let (schema, user): (String, String) = query.fetch_one(connection).await?;
    let changes = format!("{schema}.{TABLE}");
    let mut sql = format!(
        "BEGIN;
CREATE TABLE IF NOT EXISTS {changes} (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    rule text NOT NULL,
    body text
);
GRANT SELECT, DELETE ON {changes} TO {user};

-- Adds a row. If no follower deletes them, the oldest rows become one that clears each cache.
CREATE OR REPLACE FUNCTION {schema}.seawall_record_v1(text, text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    newest bigint;
BEGIN
    INSERT INTO {changes} (rule, body) VALUES ($1, $2) RETURNING id INTO newest;
    IF newest % {PRUNE_EVERY} = 0 THEN
        BEGIN
            WITH pruned AS (
                DELETE FROM {changes} WHERE id IN (
                    SELECT id FROM {changes} WHERE id < newest - {MOST_ROWS} FOR UPDATE SKIP LOCKED
                ) RETURNING rule
            )
            INSERT INTO {changes} (rule) SELECT DISTINCT rule FROM pruned;
        EXCEPTION WHEN serialization_failure THEN
            NULL;
        END;
    END IF;
END $$;
"
    );
    for (found, id) in catalog::tables(&catalog, mapping).zip(&mapping.ids) {
        let (rule, table) = found?;
        table.types_for(rule)?;
        sql += &rule_sql(&schema, id, rule, table);
    }
    Ok(sql + "COMMIT;")
}

fn rule_sql(schema: &str, id: &str, rule: &Rule, table: &Table) -> String {
    let body = |row: &str| {
        let columns = (rule.columns.iter())
            .filter_map(|name| table.columns.iter().find(|column| column.name == *name));
        let values = columns.map(|column| {
            let value = format!("{row}.{}", quoted(&column.name));
            match column.kind() {
                Some(ColumnType::Bool) => format!("left({value}::text, 1)"),
                // Unlike a cast, this doesn't depend on the session's DateStyle.
                _ if column.is_date() => format!("to_json({value}) #>> '{{}}'"),
                _ => format!("{value}::text"),
            }
        });
        format!(
            "json_build_array({})::text",
            values.collect::<Vec<_>>().join(", ")
        )
    };
    let (old, new, record) = (
        body("OLD"),
        body("NEW"),
        format!("{schema}.seawall_record_v1"),
    );
    // The function runs with its owner's rights, so that no writer needs a right of its own. If a
    // column is dropped or renamed, it records that any row may have changed, and the write goes on.
    let mut sql = format!(
        "
-- {rule}
CREATE OR REPLACE FUNCTION {schema}.seawall_{id}() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $seawall_{id}$
DECLARE
    old_body text;
    new_body text;
BEGIN
    BEGIN
        IF TG_OP IN ('UPDATE', 'DELETE') THEN old_body := {old}; END IF;
        IF TG_OP IN ('UPDATE', 'INSERT') THEN new_body := {new}; END IF;
    EXCEPTION WHEN undefined_column OR datatype_mismatch THEN
        NULL;
    END;
    PERFORM {record}('{id}', coalesce(old_body, new_body));
    IF new_body <> old_body THEN PERFORM {record}('{id}', new_body); END IF;
    RETURN NULL;
END $seawall_{id}$;
REVOKE ALL ON FUNCTION {schema}.seawall_{id}() FROM PUBLIC;
"
    );
    for part in &table.parts {
        let name = &part.name;
        let mut create = |trigger: String, events: &str, each: &str| {
            _ = writeln!(
                sql,
                "CREATE OR REPLACE TRIGGER {trigger} AFTER {events} ON {name}\n    \
                 FOR EACH {each} EXECUTE FUNCTION {schema}.seawall_{id}();\n\
                 ALTER TABLE {name} ENABLE ALWAYS TRIGGER {trigger};"
            );
        };
        // A partition gets its parent's row triggers, but not its statement triggers.
        if !part.is_partition || *name == table.name {
            create(format!("seawall_{id}"), "INSERT OR UPDATE OR DELETE", "ROW");
        }
        create(format!("seawall_{id}_truncate"), "TRUNCATE", "STATEMENT");
    }
    sql
}
