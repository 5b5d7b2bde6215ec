//! Keeps each group's figures equal to the sum of the links that are in it.
//!
//! The sums are stored, so that reading them costs the same for a group of any size. All functions
//! here need a transaction that has locked the tables of visits.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::tally::Tally;
use super::{Subject, store};
use crate::database::{Connection, ROWS_PER_STATEMENT, Sql};
use crate::time::Day;

/// Moves all of a link's figures from one group to another. The id 0 stands for no group. The
/// link's row must still name the group that it leaves.
pub async fn move_link(
    connection: &mut dyn Connection,
    link_id: i64,
    from: i64,
    to: i64,
) -> sqlx::Result<()> {
    if from == to {
        return Ok(());
    }
    let link = Subject::link(link_id);
    let all_days = store::days_with_visits(connection).await?;
    let link_tallies = store::read_tallies(connection, &all_days, &[link]).await?;
    let days: Vec<Day> = link_tallies.keys().map(|(day, _)| *day).collect();
    let visits: u64 = link_tallies.values().map(|tally| tally.visits).sum();

    let leave = (from, Tally::subtract as fn(&mut Tally, &Tally), -1);
    for (group_id, apply, sign) in [leave, (to, Tally::add, 1)] {
        if group_id == 0 {
            continue;
        }
        let group = Subject::group(group_id);
        let mut stored = store::read_tallies(connection, &days, &[group]).await?;
        let mut changed = Vec::with_capacity(days.len());
        for &day in &days {
            let mut tally = stored.remove(&(day, group)).unwrap_or_default();
            apply(&mut tally, &link_tallies[&(day, link)]);
            // A referrer that the group has dropped may be its largest once this link is gone.
            if group_id == from && tally.lacks_referrers() {
                let mut sums = sum_links(connection, day, from..=from).await?;
                tally = sums.remove(&from).unwrap_or_default();
                tally.subtract(&link_tallies[&(day, link)]);
            }
            tally.trim_referrers();
            changed.push((day, group, tally.encode()));
        }
        store::write_tallies(connection, changed).await?;
        store::add_to_totals(connection, &[(group, sign * visits as i64)]).await?;
    }
    Ok(())
}

/// Replaces every group's figures with sums that are made afresh.
pub async fn rebuild_groups(connection: &mut dyn Connection) -> sqlx::Result<()> {
    let totals = Sql::new("DELETE FROM visit_totals WHERE subject < 0");
    totals.run(connection).await?;
    for day in store::days_with_visits(connection).await? {
        let tallies = Sql::new("DELETE FROM visit_days WHERE day = ? AND subject < 0");
        tallies.bind(day).run(connection).await?;
        let (mut tallies, mut totals) = (Vec::new(), Vec::new());
        for (id, mut tally) in sum_links(connection, day, 1..=i64::MAX).await? {
            tally.trim_referrers();
            tallies.push((day, Subject::group(id), tally.encode()));
            totals.push((Subject::group(id), tally.visits as i64));
        }
        store::write_tallies(connection, tallies).await?;
        store::add_to_totals(connection, &totals).await?;
    }
    Ok(())
}

/// One day's sums for the groups that have these ids, with no referrer dropped.
async fn sum_links(
    connection: &mut dyn Connection,
    day: Day,
    group_ids: RangeInclusive<i64>,
) -> sqlx::Result<HashMap<i64, Tally>> {
    let (mut sums, mut after) = (HashMap::<i64, Tally>::new(), 0);
    loop {
        let read = Sql::new("SELECT d.subject, l.group_id, d.tally FROM visit_days d ")
            .push("JOIN links l ON l.id = d.subject WHERE d.day = ? AND d.subject > ? ")
            .push("AND l.group_id BETWEEN ? AND ? ORDER BY d.subject LIMIT ?");
        let read = read.bind(day).bind(after);
        let read = read.bind(*group_ids.start()).bind(*group_ids.end());
        let read = read.bind(ROWS_PER_STATEMENT as i64);
        let rows: Vec<(i64, i64, Vec<u8>)> = read.all(connection).await?;
        if rows.is_empty() {
            return Ok(sums);
        }
        for (link_id, group_id, bytes) in rows {
            let sum = sums.entry(group_id).or_default();
            sum.add(&Tally::decode(&bytes)?);
            after = link_id;
        }
    }
}
