//! Adds new visits to the stored figures of their links, and of those links' groups.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::recorder::{Referrers, Visit};
use super::tally::Tally;
use super::{Subject, store};
use crate::database::{Connection, ROWS_PER_STATEMENT, Sql};
use crate::time::Day;

/// The visits to one link on one day, each with the number of times that it occurred.
pub(super) type LinkVisits<'a> = &'a [(Visit, u64)];

/// A link's group is read here and not when it is visited, because it may have changed since. The
/// visits to a link that has been deleted since are dropped.
pub(super) async fn add_visits(
    connection: &mut dyn Connection,
    day: Day,
    links: &[LinkVisits<'_>],
    referrers: &Referrers,
) -> sqlx::Result<()> {
    let mut merge = Merge {
        day,
        salt: store::salt(connection, day).await?,
        referrers,
        groups: HashMap::new(),
        tallies: Vec::with_capacity(links.len()),
        totals: Vec::with_capacity(links.len()),
    };
    for links in links.chunks(ROWS_PER_STATEMENT) {
        let stored = read_links(connection, day, links).await?;
        let group_ids = stored.values().map(|(group_id, _)| *group_id);
        merge.read_groups(connection, group_ids.collect()).await?;
        for visits in links {
            if let Some((group_id, bytes)) = stored.get(&visits[0].0.link) {
                let tally = bytes.as_deref().map(Tally::decode).transpose()?;
                merge.add_to_link(tally.unwrap_or_default(), *group_id, visits);
            }
        }
    }
    merge.write(connection).await
}

/// Each link's group and stored tally, by the link's id.
async fn read_links(
    connection: &mut dyn Connection,
    day: Day,
    links: &[LinkVisits<'_>],
) -> sqlx::Result<foldhash::HashMap<i64, (i64, Option<Vec<u8>>)>> {
    let read = Sql::new("SELECT l.id, l.group_id, d.tally FROM links l ")
        .push("LEFT JOIN visit_days d ON d.day = ? AND d.subject = l.id WHERE l.id")
        .bind(day)
        .among(links.iter().map(|visits| visits[0].0.link));
    let rows: Vec<(_, _, _)> = read.all_in_background(connection).await?;
    let by_id = |(id, group_id, tally)| (id, (group_id, tally));
    Ok(rows.into_iter().map(by_id).collect())
}

struct Merge<'a> {
    day: Day,
    salt: u64,
    referrers: &'a Referrers,
    /// Each group's tally, and the visits that it had when it was read.
    groups: HashMap<i64, (Tally, u64)>,
    tallies: Vec<(Day, Subject, Vec<u8>)>,
    totals: Vec<(Subject, i64)>,
}

impl Merge<'_> {
    async fn read_groups(
        &mut self,
        connection: &mut dyn Connection,
        mut ids: Vec<i64>,
    ) -> sqlx::Result<()> {
        ids.sort_unstable();
        ids.dedup();
        ids.retain(|id| *id != 0 && !self.groups.contains_key(id));
        let subjects: Vec<Subject> = ids.iter().copied().map(Subject::group).collect();
        let mut stored = store::read_tallies(connection, &[self.day], &subjects).await?;
        for (id, subject) in ids.into_iter().zip(subjects) {
            let tally = stored.remove(&(self.day, subject)).unwrap_or_default();
            let visits = tally.visits;
            self.groups.insert(id, (tally, visits));
        }
        Ok(())
    }

    fn add_to_link(&mut self, mut link: Tally, group_id: i64, visits: LinkVisits<'_>) {
        let visits_before = link.visits;
        let mut group = self.groups.get_mut(&group_id).map(|(tally, _)| tally);
        for (visit, times) in visits {
            let referrer = self.referrers.name(visit.referrer);
            link.count(visit.client, referrer, *times);
            if let Some(group) = &mut group {
                group.count(visit.client, referrer, *times);
            }
            if visit.visitor != 0 {
                let salted = xxh3_64_with_seed(&visit.visitor.to_le_bytes(), self.salt);
                link.visitor_hashes.add(salted as u32);
            }
        }
        let (new_visitors, dropped_referrers) = (link.recount_visitors(), link.trim_referrers());
        if let Some(group) = group {
            group.visitors += new_visitors;
            // A link that leaves takes only its named referrers out of the group. So the group
            // drops the visits whose names the link has dropped, which would otherwise stay behind.
            group.referrers().subtract_all(&dropped_referrers);
        }
        self.push(Subject::link(visits[0].0.link), &link, visits_before);
    }

    fn push(&mut self, subject: Subject, tally: &Tally, visits_before: u64) {
        self.tallies.push((self.day, subject, tally.encode()));
        (self.totals).push((subject, (tally.visits - visits_before) as i64));
    }

    async fn write(mut self, connection: &mut dyn Connection) -> sqlx::Result<()> {
        for (id, (mut tally, visits_before)) in std::mem::take(&mut self.groups) {
            tally.trim_referrers();
            self.push(Subject::group(id), &tally, visits_before);
        }
        store::add_to_totals(connection, &self.totals).await?;
        store::write_tallies(connection, self.tallies).await
    }
}
