//! The upgrade from version 1, which 0.1.0 wrote.
//!
//! It first adds tables and columns, which version 1 ignores. One transaction then fills them and
//! changes the version. So an upgrade that is interrupted leaves a database of version 1.

use std::collections::HashMap;

use anyhow::bail;
use seawall::{Guard, LockError};

use super::{TABLES, run_script, stored_version};
use crate::database::{Connection, Database, ROWS_PER_STATEMENT, Sql, Tables};
use crate::fleet::serve_lock::{self, Mode};
use crate::link::{self, search};
use crate::{group, stats};

const NEW_COLUMNS: &str = "\
ALTER TABLE link_state ADD COLUMN $IF_NEW_COLUMN base_path VARCHAR(100) NOT NULL DEFAULT '';
ALTER TABLE link_groups ADD COLUMN $IF_NEW_COLUMN imported_visits BIGINT NOT NULL DEFAULT 0;
";
const OBSOLETE: &str = "\
DROP TABLE link_texts;
DROP INDEX links_by_group $ON_LINKS;
";

pub async fn upgrade(database: &Database, schema_lock: Guard) -> anyhow::Result<()> {
    // A process of 0.1.0 would go on adding to the groups' figures by its own rules.
    let serve_lock = match serve_lock::acquire(database, Mode::Solo).await {
        Err(LockError::TimedOut) if stored_version(database).await? != Some(1) => return Ok(()),
        Err(LockError::TimedOut) => bail!("0.1.0 is serving this database: stop all its processes"),
        guard => guard?,
    };
    if database.is_sqlite() {
        // The upgrade's transaction keeps out every other writer, even the renewal of these locks.
        serve_lock.unlock().await?;
        schema_lock.unlock().await?;
    }
    tracing::info!("upgrading the database to schema version 2");
    let bulk = database.for_bulk();
    change_tables(&bulk).await?;
    bulk.end_bulk().await;
    Ok(())
}

async fn change_tables(database: &Database) -> anyhow::Result<()> {
    for script in [NEW_COLUMNS, TABLES] {
        run_script(&mut database.connection().await?, script).await?;
    }
    let tables = [Tables::Links, Tables::Visits];
    let mut transaction = database.begin_writing(&tables).await?;
    let claim = Sql::new("UPDATE link_state SET schema_version = 2 WHERE schema_version = 1");
    if claim.run(&mut transaction).await? == 0 {
        // Another process has just made the upgrade.
        return Ok(());
    }
    index_links(&mut transaction).await?;
    stats::rebuild_groups(&mut transaction).await?;
    // This comes last because MySQL commits when a table is dropped.
    run_script(&mut transaction, OBSOLETE).await?;
    Ok(transaction.commit().await?)
}

/// Fills the table that searches read, and each group's sum of imported visits.
async fn index_links(connection: &mut dyn Connection) -> anyhow::Result<()> {
    let (mut after, mut imported) = (0, HashMap::<i64, i64>::new());
    loop {
        let links = link::in_order(connection, after, ROWS_PER_STATEMENT as i64).await?;
        let Some(last) = links.last() else {
            return Ok(group::add_imported_visits(connection, imported).await?);
        };
        after = last.id;
        let rows: Vec<_> = links.iter().map(|link| (link.id, &link.fields)).collect();
        search::index(connection, &rows).await?;
        for link in &links {
            let sum = imported.entry(link.group_id).or_default();
            *sum = sum.saturating_add(link.fields.imported_visits);
        }
    }
}
