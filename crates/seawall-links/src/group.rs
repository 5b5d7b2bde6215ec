//! Named sets of links. Caches know a group by its id alone, so no change here concerns them.

use serde::Serialize;
use sqlx::AnyConnection;
use utoipa::ToSchema;

use crate::database::Sql;
use crate::error::{Error, Result};
use crate::link::Turn;
use crate::link::field::{self, quoted};
use crate::stats::{self, Subject};

const SELECT: &str = "\
    SELECT g.id, g.name, (SELECT COUNT(*) FROM links l WHERE l.group_id = g.id), \
           COALESCE(t.visits, 0) \
    FROM link_groups g LEFT JOIN visit_totals t ON t.subject = -g.id ";

#[derive(Serialize, ToSchema)]
pub struct Group {
    pub id: i64,
    pub name: String,
    /// How many links it has.
    pub links: i64,
    /// Visits by people to links while they were in this group.
    pub visits: i64,
}

impl From<(i64, String, i64, i64)> for Group {
    fn from((id, name, links, visits): (i64, String, i64, i64)) -> Self {
        Self {
            id,
            name,
            links,
            visits,
        }
    }
}

pub async fn all(connection: &mut AnyConnection) -> Result<Vec<Group>> {
    let rows: Vec<(_, _, _, _)> = Sql::new(SELECT).all(connection).await?;
    let mut groups: Vec<Group> = rows.into_iter().map(Group::from).collect();
    groups.sort_by_cached_key(|group| group.name.to_lowercase());
    Ok(groups)
}

pub async fn by_id(connection: &mut AnyConnection, id: i64) -> Result<Group> {
    let read = Sql::new(SELECT).push("WHERE g.id = ?").bind(id);
    let row: Option<(_, _, _, _)> = read.first(connection).await?;
    row.map(Group::from).ok_or(Error::NotFound("group"))
}

pub async fn id_of(connection: &mut AnyConnection, name: &str) -> Result<Option<i64>> {
    let read = Sql::new("SELECT id FROM link_groups WHERE name = ?").bind(name);
    Ok(read.first(connection).await?.map(|(id,)| id))
}

pub async fn create(turn: &mut Turn, name: &str) -> Result<Group> {
    let name = free_name(turn, name, 0).await?;
    let ledger = &mut turn.ledger;
    ledger.enter_group(&mut turn.transaction, &name).await?;
    Ok(Group::from((ledger.group_id(&name), name, 0, 0)))
}

pub async fn rename(turn: &mut Turn, id: i64, name: &str) -> Result<Group> {
    let name = free_name(turn, name, id).await?;
    let write = Sql::new("UPDATE link_groups SET name = ? WHERE id = ?");
    write.bind(name).bind(id).run(&mut turn.transaction).await?;
    by_id(&mut turn.transaction, id).await
}

/// Its links stay, in no group.
pub async fn delete(turn: &mut Turn, id: i64) -> Result<()> {
    let connection = &mut *turn.transaction;
    let delete = Sql::new("DELETE FROM link_groups WHERE id = ?").bind(id);
    if delete.run(connection).await? == 0 {
        return Err(Error::NotFound("group"));
    }
    let release = Sql::new("UPDATE links SET group_id = 0 WHERE group_id = ?").bind(id);
    release.run(connection).await?;
    Ok(stats::forget(connection, Subject::group(id)).await?)
}

async fn free_name(turn: &mut Turn, name: &str, for_id: i64) -> Result<String> {
    let name = field::name("group", name)?;
    match id_of(&mut turn.transaction, &name).await? {
        Some(id) if id != for_id => Err(Error::Taken(format!("the name {}", quoted(&name)))),
        _ => Ok(name),
    }
}
