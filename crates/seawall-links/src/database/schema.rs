//! The tables, and their version.

use anyhow::{Context, ensure};
use sqlx::{AssertSqlSafe, Executor};

use super::{Database, Dialect, Sql};
use crate::random;

const VERSION: i64 = 1;
const TABLES: &str = include_str!("schema.sql");

/// Safe in several processes at once, and after one that was killed halfway.
pub(super) async fn migrate(database: &Database) -> anyhow::Result<()> {
    if is_current(database).await? {
        return Ok(());
    }
    let guard = database.locks.mutex("schema").lock().await?;
    if !is_current(database).await? {
        let created = guard.run(create(database)).await?;
        created.context("cannot create the tables")?;
    }
    Ok(guard.unlock().await?)
}

async fn is_current(database: &Database) -> anyhow::Result<bool> {
    let mut connection = database.connection().await?;
    let read = Sql::new("SELECT schema_version FROM link_state");
    let version = match read.first::<(i64,)>(&mut connection).await {
        // The table is missing. Any other complaint comes up again when it is created.
        Ok(None) | Err(sqlx::Error::Database(_)) => return Ok(false),
        Ok(Some((version,))) => version,
        Err(error) => return Err(error.into()),
    };
    ensure!(
        version == VERSION,
        "the database has schema version {version}, and this program knows only version {VERSION}"
    );
    Ok(true)
}

async fn create(database: &Database) -> anyhow::Result<()> {
    let mut connection = database.connection().await?;
    for statement in in_dialect(database.dialect).split_terminator(";\n") {
        match connection.execute(AssertSqlSafe(statement)).await {
            // MySQL has no CREATE INDEX IF NOT EXISTS.
            Err(error) if error.to_string().contains("Duplicate key name") => {}
            done => _ = done?,
        }
    }
    drop(connection);
    seawall::Outbox::create_table(database.pool.clone()).await?;

    let mut transaction = database.pool.begin().await?;
    Sql::new("INSERT INTO visit_state (id) VALUES (1)")
        .run(&mut transaction)
        .await?;
    Sql::new("INSERT INTO link_state (id, schema_version, namespace) VALUES (1, ?, ?)")
        .bind(VERSION)
        .bind(format!("links-{}", random::text(8)))
        .run(&mut transaction)
        .await?;
    Ok(transaction.commit().await?)
}

/// Fills in the words on which the databases differ.
fn in_dialect(dialect: Dialect) -> String {
    // MySQL compares text without regard to case unless it is told otherwise.
    const EXACT: &str = "ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin";
    let words = [
        ("$ID", ["BIGINT", "BIGINT", "INTEGER"]),
        ("$BYTES", ["BYTEA", "MEDIUMBLOB", "BLOB"]),
        ("$BYTEWISE", ["COLLATE \"C\"", "", ""]),
        ("$IF_NEW", ["IF NOT EXISTS", "", "IF NOT EXISTS"]),
        ("$TABLE", ["", EXACT, ""]),
        ("$CLUSTERED", ["", EXACT, "WITHOUT ROWID"]),
    ];
    words.iter().fold(TABLES.into(), |text, (word, spellings)| {
        text.replace(word, spellings[dialect as usize])
    })
}
