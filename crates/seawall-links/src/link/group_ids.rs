//! Turns the names of groups into ids, and gives ids to the groups that are new.

use std::collections::HashMap;

use crate::database::{Connection, ROWS_PER_STATEMENT, Sql};
use crate::error::{Result, require};
use crate::group;

const MOST_GROUPS: i64 = 10_000;

#[derive(Default)]
pub struct GroupIds {
    pub(super) last_id: i64,
    by_name: HashMap<String, i64>,
    /// The groups that [`store`](Self::store) will add.
    new: Vec<(i64, String)>,
    /// How many groups the database has. It is read when the first new one comes up.
    stored_count: Option<i64>,
}

impl GroupIds {
    /// Finds the group, or notes it as new. The empty name has the id 0.
    pub async fn resolve(&mut self, connection: &mut dyn Connection, name: &str) -> Result<i64> {
        if name.is_empty() || self.by_name.contains_key(name) {
            return Ok(self.get(name));
        }
        let id = match group::id_of(connection, name).await? {
            Some(id) => id,
            None => self.add(connection, name).await?,
        };
        self.by_name.insert(name.into(), id);
        Ok(id)
    }

    /// The id of a name that has been resolved.
    pub fn get(&self, name: &str) -> i64 {
        self.by_name.get(name).copied().unwrap_or_default()
    }

    pub(super) async fn store(&self, connection: &mut dyn Connection) -> sqlx::Result<()> {
        for groups in self.new.chunks(ROWS_PER_STATEMENT) {
            Sql::new("INSERT INTO link_groups (id, name) VALUES ")
                .each(groups, "(?,?)", |sql, (id, name)| sql.bind(id).bind(name))
                .run(connection)
                .await?;
        }
        Ok(())
    }

    async fn add(&mut self, connection: &mut dyn Connection, name: &str) -> Result<i64> {
        let count = Sql::new("SELECT COUNT(*) FROM link_groups");
        let (stored,) = match self.stored_count {
            Some(stored) => (stored,),
            None => count.one(connection).await?,
        };
        self.stored_count = Some(stored);
        require!(
            stored + (self.new.len() as i64) < MOST_GROUPS,
            "there are {MOST_GROUPS} groups already"
        );
        self.last_id += 1;
        self.new.push((self.last_id, name.into()));
        Ok(self.last_id)
    }
}
