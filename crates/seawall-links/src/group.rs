//! Named sets of links. Redirects know nothing of groups, so no change here concerns the cache.

use std::collections::HashMap;

use serde::Serialize;
use utoipa::ToSchema;

use crate::database::{Connection, ROWS_PER_STATEMENT, Sql};
use crate::error::{Error, Result};
use crate::link::WriteTransaction;
use crate::link::field::{self, quoted};
use crate::stats::{self, Subject};

const SELECT: &str = "\
    SELECT g.id, g.name, (SELECT COUNT(*) FROM links l WHERE l.group_id = g.id), \
           g.imported_visits, t.visits \
    FROM link_groups g LEFT JOIN visit_totals t ON t.subject = -g.id ";

#[derive(Serialize, ToSchema)]
pub struct Group {
    pub id: i64,
    pub name: String,
    /// How many links it has.
    pub links: i64,
    /// All visits by people to the links that are in it now, including imported ones.
    pub visits: i64,
}

type Row = (i64, String, i64, i64, Option<i64>);

impl From<Row> for Group {
    fn from((id, name, links, imported, counted): Row) -> Self {
        Self {
            id,
            name,
            links,
            visits: imported.saturating_add(counted.unwrap_or_default()),
        }
    }
}

pub async fn all(connection: &mut dyn Connection) -> Result<Vec<Group>> {
    let rows: Vec<Row> = Sql::new(SELECT).all(connection).await?;
    let mut groups: Vec<Group> = rows.into_iter().map(Group::from).collect();
    groups.sort_by_cached_key(|group| group.name.to_lowercase());
    Ok(groups)
}

pub async fn by_id(connection: &mut dyn Connection, id: i64) -> Result<Group> {
    let read = Sql::new(SELECT).push("WHERE g.id = ?").bind(id);
    let row: Option<Row> = read.first(connection).await?;
    row.map(Group::from).ok_or(Error::NotFound("group"))
}

pub async fn id_of(connection: &mut dyn Connection, name: &str) -> Result<Option<i64>> {
    let read = Sql::new("SELECT id FROM link_groups WHERE name = ?").bind(name);
    Ok(read.first(connection).await?.map(|(id,)| id))
}

pub async fn create(write: &mut WriteTransaction, name: &str) -> Result<Group> {
    let name = free_name(write, name, 0).await?;
    let groups = &mut write.validator.groups;
    let id = groups.resolve(&mut write.transaction, &name).await?;
    Ok(Group::from((id, name, 0, 0, None)))
}

pub async fn rename(write: &mut WriteTransaction, id: i64, name: &str) -> Result<Group> {
    let name = free_name(write, name, id).await?;
    let update = Sql::new("UPDATE link_groups SET name = ? WHERE id = ?");
    update
        .bind(name)
        .bind(id)
        .run(&mut write.transaction)
        .await?;
    by_id(&mut write.transaction, id).await
}

/// Its links stay, in no group.
pub async fn delete(write: &mut WriteTransaction, id: i64) -> Result<()> {
    let connection = &mut write.transaction;
    let delete = Sql::new("DELETE FROM link_groups WHERE id = ?").bind(id);
    if delete.run(connection).await? == 0 {
        return Err(Error::NotFound("group"));
    }
    let release = Sql::new("UPDATE links SET group_id = 0 WHERE group_id = ?").bind(id);
    release.run(connection).await?;
    Ok(stats::schedule_purge(connection, Subject::group(id)).await?)
}

/// Adds to the sums of imported visits, by the groups' ids.
pub async fn add_imported_visits(
    connection: &mut dyn Connection,
    mut changes: HashMap<i64, i64>,
) -> sqlx::Result<()> {
    changes.retain(|id, change| *id != 0 && *change != 0);
    let ids: Vec<i64> = changes.keys().copied().collect();
    for ids in ids.chunks(ROWS_PER_STATEMENT) {
        // The sum is made here because each database treats an overflow differently.
        let read = Sql::new("SELECT id, imported_visits FROM link_groups WHERE id").among(ids);
        for (id, stored) in read.all::<(i64, i64)>(connection).await? {
            let update = Sql::new("UPDATE link_groups SET imported_visits = ? WHERE id = ?");
            let sum = stored.saturating_add(changes[&id]);
            update.bind(sum).bind(id).run(connection).await?;
        }
    }
    Ok(())
}

/// Checks a name, which no group but `for_id` may have.
async fn free_name(write: &mut WriteTransaction, name: &str, for_id: i64) -> Result<String> {
    let name = field::name("group", name)?;
    match id_of(&mut write.transaction, &name).await? {
        Some(id) if id != for_id => Err(Error::Taken(format!("the name {}", quoted(&name)))),
        _ => Ok(name),
    }
}
