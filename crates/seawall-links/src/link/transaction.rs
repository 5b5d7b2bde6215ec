use std::collections::HashMap;

use super::{Draft, Link, LinkValidator, search};
use crate::database::{Database, ROWS_PER_STATEMENT, Sql, Tables, Transaction};
use crate::error::Result;
use crate::group;
use crate::stats::{self, Subject};

/// A transaction that changes links or groups. Only one runs at a time on a database, so that the
/// validator's checks still hold at the commit. Dropping it undoes its changes.
pub struct WriteTransaction {
    pub transaction: Transaction,
    pub validator: LinkValidator,
    stored_domains: HashMap<String, i64>,
    /// What to add to each group's imported visits at the commit.
    imported_visits: HashMap<i64, i64>,
}

impl WriteTransaction {
    /// For adding links, and for changing groups.
    pub const TO_ADD: &[Tables] = &[Tables::Links];
    /// For [`replace`](Self::replace) and [`delete`](Self::delete), which move a link's figures
    /// from one group to another. No visits may be added to either in the meantime.
    pub const TO_CHANGE: &[Tables] = &[Tables::Links, Tables::Visits];

    pub async fn begin(database: &Database, tables: &[Tables]) -> Result<Self> {
        let mut transaction = database.begin_writing(tables).await?;
        let validator = LinkValidator::read(&mut transaction).await?;
        Ok(Self {
            transaction,
            stored_domains: validator.domains.clone(),
            validator,
            imported_visits: HashMap::new(),
        })
    }

    /// Returns each draft's id, or the reason for its refusal.
    pub async fn insert(&mut self, drafts: &mut [Draft]) -> Result<Vec<Result<i64>>> {
        let outcomes = (self.validator.accept_new(&mut self.transaction, drafts)).await?;
        let accepted: Vec<(i64, &Draft)> = std::iter::zip(&outcomes, &*drafts)
            .filter_map(|(outcome, draft)| Some((*outcome.as_ref().ok()?, draft)))
            .collect();
        for rows in accepted.chunks(ROWS_PER_STATEMENT) {
            self.insert_rows(rows).await?;
        }
        Ok(outcomes)
    }

    pub async fn replace(&mut self, old: &Link, mut fields: Draft) -> Result<Link> {
        let (connection, validator) = (&mut self.transaction, &mut self.validator);
        (validator.accept_change(connection, &old.fields, &mut fields)).await?;
        let group_id = validator.groups.get(&fields.group);
        stats::move_link(connection, old.id, old.group_id, group_id).await?;
        self.delete_rows(old).await?;
        self.insert_rows(&[(old.id, &fields)]).await?;
        Ok(Link {
            group_id,
            fields,
            ..*old
        })
    }

    pub async fn delete(&mut self, link: &Link) -> Result<()> {
        let connection = &mut self.transaction;
        (self.validator.accept_deletion(connection, &link.fields)).await?;
        stats::move_link(connection, link.id, link.group_id, 0).await?;
        stats::schedule_purge(connection, Subject::link(link.id)).await?;
        search::add_tombstone(connection, link).await?;
        self.delete_rows(link).await
    }

    pub async fn commit(mut self) -> Result<()> {
        let (connection, validator) = (&mut self.transaction, &self.validator);
        Sql::new("UPDATE link_state SET last_link_id = ?, last_group_id = ?, ")
            .push("default_domain = ?, base_path = ?")
            .bind(validator.last_link_id)
            .bind(validator.groups.last_id)
            .bind(&validator.default_domain.host)
            .bind(&validator.default_domain.base_path)
            .run(connection)
            .await?;
        validator.groups.store(connection).await?;
        group::add_imported_visits(connection, self.imported_visits).await?;
        for (name, &links) in &validator.domains {
            let write = Sql::new(match self.stored_domains.remove(name) {
                Some(stored) if stored == links => continue,
                Some(_) => "UPDATE link_domains SET links = ? WHERE name = ?",
                None => "INSERT INTO link_domains (links, name) VALUES (?,?)",
            });
            write.bind(links).bind(name).run(connection).await?;
        }
        for emptied in self.stored_domains.keys() {
            let delete = Sql::new("DELETE FROM link_domains WHERE name = ?");
            delete.bind(emptied).run(connection).await?;
        }
        Ok(self.transaction.commit().await?)
    }

    async fn insert_rows(&mut self, rows: &[(i64, &Draft)]) -> Result<()> {
        let links = Sql::new(
            "INSERT INTO links (id, domain, slug, target, target_host, title, group_id, enabled, \
             expires_at, created_at, imported_visits) VALUES ",
        );
        let links = links.each(rows, "(?,?,?,?,?,?,?,?,?,?,?)", |sql, (id, link)| {
            let group_id = self.validator.groups.get(&link.group);
            self.count_imported_visits(group_id, link.imported_visits);
            sql.bind(id)
                .bind(&link.domain)
                .bind(&link.slug)
                .bind(&link.target.url)
                .bind(&link.target.host)
                .bind(&link.title)
                .bind(group_id)
                .bind(i64::from(link.enabled))
                .bind(link.expires_at.map(|moment| moment.0))
                .bind(link.created_at.0)
                .bind(link.imported_visits)
        });
        links.run(&mut self.transaction).await?;
        Ok(search::index(&mut self.transaction, rows).await?)
    }

    async fn delete_rows(&mut self, link: &Link) -> Result<()> {
        self.count_imported_visits(link.group_id, -link.fields.imported_visits);
        let delete = Sql::new("DELETE FROM links WHERE id = ?").bind(link.id);
        delete.run(&mut self.transaction).await?;
        Ok(search::unindex(&mut self.transaction, link).await?)
    }

    fn count_imported_visits(&mut self, group_id: i64, visits: i64) {
        let sum = self.imported_visits.entry(group_id).or_default();
        *sum = sum.saturating_add(visits);
    }
}
