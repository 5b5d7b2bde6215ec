//! Checks that the log will have what the rules need, and publishes their tables.

use std::collections::BTreeSet;

use sqlx::{AssertSqlSafe, PgConnection};

use super::catalog::{self, Catalog, Part, Table};
use crate::column::{ColumnType, ColumnTypes};
use crate::error::{Error, Result};
use crate::rule::Rule;
use crate::source::{Mapping, in_time};

/// All followers of a database share one publication, and each adds its own tables.
pub(super) const NAME: &str = "seawall";

pub(super) async fn check_server(connection: &mut PgConnection) -> Result<()> {
    let sql = "SELECT current_setting('wal_level'), current_setting('max_wal_senders')::int";
    let (level, senders): (String, i32) =
        in_time(sqlx::query_as(sql).fetch_one(connection)).await?;
    if senders == 0 {
        return Err(Error::setup(
            "the server's max_wal_senders is 0",
            "ALTER SYSTEM SET max_wal_senders = 10; then restart the server, or follow by triggers",
        ));
    }
    if level != "logical" {
        return Err(Error::setup(
            format!("the server's wal_level is {level}"),
            "ALTER SYSTEM SET wal_level = logical; then restart the server, or follow by triggers",
        ));
    }
    Ok(())
}

pub(super) async fn check_free_slot(connection: &mut PgConnection) -> Result<()> {
    // Slots of other followers don't count, since this one would wait for its turn.
    let sql = "SELECT current_setting('max_replication_slots')::bigint, count(*) \
               FROM pg_replication_slots WHERE NOT (temporary AND slot_name LIKE 'seawall%')";
    let (most, taken): (i64, i64) = in_time(sqlx::query_as(sql).fetch_one(connection)).await?;
    if taken >= most {
        return Err(Error::setup(
            format!("all {most} of the server's replication slots are taken"),
            format!(
                "ALTER SYSTEM SET max_replication_slots = {}; then restart it",
                most + 4
            ),
        ));
    }
    Ok(())
}

/// Says why the server refused a replication connection, if that is for want of the right.
pub(super) async fn explain_refusal(connection: &mut PgConnection, refusal: Error) -> Error {
    let sql = "SELECT quote_ident(rolname) FROM pg_roles \
               WHERE rolname = session_user AND NOT (rolreplication OR rolsuper)";
    match sqlx::query_scalar::<_, String>(sql)
        .fetch_one(connection)
        .await
    {
        Ok(user) => Error::setup(
            format!("the user {user} may not read the log ({refusal})"),
            format!("ALTER ROLE {user} REPLICATION; or follow by triggers"),
        ),
        Err(_) => refusal,
    }
}

/// Publishes what is missing, and gives the catalogue as it is then.
pub(super) async fn complete(connection: &mut PgConnection, mapping: &Mapping) -> Result<Catalog> {
    let mut attempts = 0..3;
    loop {
        let catalog = catalog::read(connection, mapping).await?;
        let statements = mending_statements(&catalog, mapping);
        if statements.is_empty() || attempts.next().is_none() {
            return Ok(catalog);
        }
        for statement in statements {
            // It fails if the user lacks the right, or if another follower was first. `inspect`
            // reports what remains to be done.
            if let Err(cause) =
                in_time(sqlx::query(AssertSqlSafe(statement)).execute(&mut *connection)).await
            {
                tracing::debug!(%cause, "cannot change the publication");
            }
        }
    }
}

/// A published table without a replica identity refuses every `UPDATE` and `DELETE`. So a table is
/// added only if its rule can be followed, and is taken out again if it loses its identity.
fn mending_statements(catalog: &Catalog, mapping: &Mapping) -> Vec<String> {
    let (mut missing, mut harmed) = (BTreeSet::new(), BTreeSet::new());
    let mut has_publication = true;
    for (rule, table) in catalog::tables(catalog, mapping).flatten() {
        has_publication = table.publication.is_some();
        let has_all_tables = table.publication.as_ref().is_some_and(|p| p.has_all_tables);
        let is_fit = check_table(rule, table).is_ok();
        for part in table.leaves() {
            match part.membership {
                None if is_fit && !has_all_tables => missing.insert(&part.name),
                Some(_) if !part.has_full_identity && part.identity.is_empty() => {
                    harmed.insert(&part.name)
                }
                _ => false,
            };
        }
    }
    let create =
        (!has_publication && !missing.is_empty()).then(|| format!("CREATE PUBLICATION {NAME};"));
    let alter = |verb: &str, tables: BTreeSet<&String>| {
        let tables: Vec<String> = tables.iter().map(|name| format!("ONLY {name}")).collect();
        (!tables.is_empty()).then(|| {
            format!(
                "ALTER PUBLICATION {NAME} {verb} TABLE {};",
                tables.join(", ")
            )
        })
    };
    [create, alter("DROP", harmed), alter("ADD", missing)]
        .into_iter()
        .flatten()
        .collect()
}

pub(super) fn inspect(catalog: &Catalog, mapping: &Mapping) -> Result<ColumnTypes> {
    let check = |found: Result<_>| found.and_then(|(rule, table)| check_table(rule, table));
    let types = catalog::tables(catalog, mapping)
        .map(check)
        .collect::<Result<_>>()?;
    let statements = mending_statements(catalog, mapping);
    if !statements.is_empty() {
        return Err(Error::setup(
            format!("the publication {NAME} lacks a table, and this user cannot add it now"),
            statements.join(" "),
        ));
    }
    Ok(types)
}

fn check_table(rule: &Rule, table: &Table) -> Result<Vec<ColumnType>> {
    let types = table.types_for(rule)?;
    let mut used = table
        .columns
        .iter()
        .filter(|c| rule.columns.contains(&c.name));
    if let Some(column) = used.find(|column| column.is_generated) {
        return Err(Error::Invalid(format!(
            "the column {:?} of {:?} is generated, and the log leaves it out; follow by triggers",
            column.name, rule.table
        )));
    }
    if table
        .publication
        .as_ref()
        .is_some_and(|p| !p.has_all_changes)
    {
        return Err(Error::setup(
            format!("the publication {NAME} leaves some changes out"),
            format!(
                "ALTER PUBLICATION {NAME} SET (publish = 'insert, update, delete, truncate', \
                 publish_via_partition_root = false);"
            ),
        ));
    }
    table.leaves().try_for_each(|part| check_part(rule, part))?;
    Ok(types)
}

fn check_part(rule: &Rule, part: &Part) -> Result<()> {
    let name = &part.name;
    let refuse = |problem: String, remedy: String| Err(Error::setup(problem, remedy));
    let log_whole_rows = format!("ALTER TABLE {name} REPLICA IDENTITY FULL;");
    if !part.is_logged {
        return refuse(
            format!("{name} is not logged"),
            format!("ALTER TABLE {name} SET LOGGED;"),
        );
    }
    if part.membership.as_ref().is_some_and(|m| m.is_filtered) {
        return refuse(
            format!("the publication {NAME} has only some rows or columns of {name}"),
            format!("ALTER PUBLICATION {NAME} DROP TABLE ONLY {name};"),
        );
    }
    if part.has_full_identity {
        return Ok(());
    }
    if part.identity.is_empty() {
        let problem = format!("{name} has no primary key, so publishing it would fail its updates");
        return refuse(problem, log_whole_rows);
    }
    match rule
        .columns
        .iter()
        .find(|column| !part.identity.contains(column))
    {
        Some(column) => refuse(
            format!("the log doesn't have the old {column:?} of a changed row of {name}"),
            log_whole_rows,
        ),
        None => Ok(()),
    }
}
