use std::collections::HashMap;

use super::{Draft, Ledger, Link};
use crate::database::{Database, ROWS_A_STATEMENT, Sql, Transaction};
use crate::error::Result;
use crate::stats::{self, Subject};

/// A transaction that changes links or groups. Only one runs at a time on a database, so that the
/// ledger's checks still hold at the commit. Dropping it undoes its changes.
pub struct Turn {
    pub transaction: Transaction,
    pub ledger: Ledger,
    stored_domains: HashMap<String, i64>,
}

impl Turn {
    pub async fn take(database: &Database) -> Result<Self> {
        let mut transaction = database.take_turn("link_state").await?;
        let ledger = Ledger::read(&mut transaction).await?;
        Ok(Self {
            transaction,
            stored_domains: ledger.domains.clone(),
            ledger,
        })
    }

    /// Returns each draft's id, or the reason for its refusal.
    pub async fn insert(&mut self, drafts: &mut [Draft]) -> Result<Vec<Result<i64>>> {
        let verdicts = self.ledger.admit(&mut self.transaction, drafts).await?;
        let admitted: Vec<(i64, &Draft)> = std::iter::zip(&verdicts, &*drafts)
            .filter_map(|(verdict, draft)| Some((*verdict.as_ref().ok()?, draft)))
            .collect();
        for rows in admitted.chunks(ROWS_A_STATEMENT) {
            self.insert_rows(rows).await?;
        }
        Ok(verdicts)
    }

    pub async fn replace(&mut self, old: &Link, new: &mut Draft) -> Result<()> {
        let (connection, ledger) = (&mut self.transaction, &mut self.ledger);
        let admission = ledger.admit_change(connection, old.id, &old.fields, new);
        admission.await?;
        self.delete_rows(old.id).await?;
        self.insert_rows(&[(old.id, new)]).await
    }

    pub async fn delete(&mut self, link: &Link) -> Result<()> {
        self.ledger.count(&link.fields.domain, -1);
        self.delete_rows(link.id).await?;
        Ok(stats::forget(&mut self.transaction, Subject::link(link.id)).await?)
    }

    pub async fn commit(mut self) -> Result<()> {
        let (connection, ledger) = (&mut *self.transaction, &self.ledger);
        Sql::new("UPDATE link_state SET last_link_id = ?, last_group_id = ?, default_domain = ?")
            .bind(ledger.last_link_id)
            .bind(ledger.last_group_id)
            .bind(&ledger.default_domain)
            .run(connection)
            .await?;
        for groups in ledger.new_groups.chunks(ROWS_A_STATEMENT) {
            Sql::new("INSERT INTO link_groups (id, name) VALUES ")
                .each(groups, "(?,?)", |sql, (id, name)| sql.bind(id).bind(name))
                .run(connection)
                .await?;
        }
        for (name, &links) in &ledger.domains {
            let write = match self.stored_domains.get(name) {
                Some(&stored) if stored == links => continue,
                _ if links == 0 => Sql::new("DELETE FROM link_domains WHERE name = ?"),
                Some(_) => Sql::new("UPDATE link_domains SET links = ? WHERE name = ?").bind(links),
                None => Sql::new("INSERT INTO link_domains (links, name) VALUES (?,?)").bind(links),
            };
            write.bind(name).run(connection).await?;
        }
        Ok(self.transaction.commit().await?)
    }

    async fn insert_rows(&mut self, rows: &[(i64, &Draft)]) -> Result<()> {
        let links = Sql::new(
            "INSERT INTO links (id, domain, slug, target, target_host, title, group_id, enabled, \
             expires_at, created_at, imported_visits) VALUES ",
        );
        let links = links.each(rows, "(?,?,?,?,?,?,?,?,?,?,?)", |sql, (id, link)| {
            sql.bind(id)
                .bind(&link.domain)
                .bind(&link.slug)
                .bind(&link.target.url)
                .bind(&link.target.host)
                .bind(&link.title)
                .bind(self.ledger.group_id(&link.group))
                .bind(i64::from(link.enabled))
                .bind(link.expires_at.map(|moment| moment.0))
                .bind(link.created_at.0)
                .bind(link.imported_visits)
        });
        links.run(&mut self.transaction).await?;
        Sql::new("INSERT INTO link_texts (id, words) VALUES ")
            .each(rows, "(?,?)", |sql, (id, link)| {
                let words = format!("{} {} {}", link.label(), link.title, link.target.words());
                sql.bind(id).bind(words.to_lowercase())
            })
            .run(&mut self.transaction)
            .await?;
        Ok(())
    }

    async fn delete_rows(&mut self, id: i64) -> Result<()> {
        for table in ["links", "link_texts"] {
            let delete = Sql::new("DELETE FROM ").push(table).push(" WHERE id = ?");
            delete.bind(id).run(&mut self.transaction).await?;
        }
        Ok(())
    }
}
