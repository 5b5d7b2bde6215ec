//! Creates the tables, or upgrades those of an earlier release.

mod version_2;

use anyhow::{Context, bail};

use crate::database::{self, Connection, Database, Dialect, Sql};
use crate::random;

const VERSION: i64 = 2;
const TABLES: &str = include_str!("tables.sql");

/// It is safe to run in several processes at once, and after a process was killed halfway.
pub async fn migrate(database: &Database) -> anyhow::Result<()> {
    if stored_version(database).await? == Some(VERSION) {
        return Ok(());
    }
    let guard = database.locks.mutex("schema").lock().await?;
    match stored_version(database).await? {
        None => (guard.run(create(database)).await?).context("cannot create the tables"),
        Some(1) => (version_2::upgrade(database, guard).await).context("cannot upgrade the tables"),
        Some(VERSION) => Ok(()),
        Some(version) => bail!(
            "the database has schema version {version}, and this program knows only up to {VERSION}"
        ),
    }
}

async fn stored_version(database: &Database) -> sqlx::Result<Option<i64>> {
    let read = Sql::new("SELECT schema_version FROM link_state");
    match read.first(&mut database.connection().await?).await {
        // The table is missing. Any other complaint comes up again when it is created.
        Err(sqlx::Error::Database(_)) => Ok(None),
        row => Ok(row?.map(|(version,)| version)),
    }
}

async fn create(database: &Database) -> anyhow::Result<()> {
    run_script(&mut database.connection().await?, TABLES).await?;
    database.pool.create_outbox_table().await?;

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

/// Skips the indexes and columns that an earlier, interrupted run has added. Not every database
/// has `IF NOT EXISTS` for those.
async fn run_script(connection: &mut dyn Connection, script: &str) -> sqlx::Result<()> {
    let is_duplicate = |error: &sqlx::Error| {
        let message = error.to_string().to_lowercase();
        message.contains("duplicate key name") || message.contains("duplicate column name")
    };
    for statement in in_dialect(script, connection.dialect()).split_terminator(";\n") {
        match database::run_ddl(connection, statement).await {
            Err(error) if is_duplicate(&error) => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

/// Fills in the words on which the databases differ.
fn in_dialect(script: &str, dialect: Dialect) -> String {
    // MySQL compares text without regard to case unless it is told otherwise.
    const EXACT: &str = "ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin";
    // For PostgreSQL, MySQL and SQLite.
    let words = [
        ("$ID", ["BIGINT", "BIGINT", "INTEGER"]),
        ("$BYTES", ["BYTEA", "MEDIUMBLOB", "BLOB"]),
        ("$BYTEWISE", ["COLLATE \"C\"", "", ""]),
        ("$IF_NEW_COLUMN", ["IF NOT EXISTS", "", ""]),
        ("$IF_NEW", ["IF NOT EXISTS", "", "IF NOT EXISTS"]),
        ("$ON_LINKS", ["", "ON links", ""]),
        ("$TABLE", ["", EXACT, ""]),
        ("$CLUSTERED", ["", EXACT, "WITHOUT ROWID"]),
    ];
    words.iter().fold(script.into(), |text, (word, spellings)| {
        text.replace(word, spellings[dialect as usize])
    })
}
