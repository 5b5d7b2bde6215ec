//! The statements on the tables of visits.

use std::collections::HashMap;

use sqlx::AnyConnection;

use super::Subject;
use super::recorder::{Line, Referrers};
use super::tally::Tally;
use crate::database::{Dialect, ROWS_A_STATEMENT, Sql};
use crate::random;
use crate::time::{Day, Moment};

/// Far longer than a process goes on repeating one write.
const WRITER_DAYS: i64 = 90;
const PURGES_A_TURN: i64 = 20;

/// A subject, and the lines that concern it.
pub(super) type Share<'a> = (Subject, &'a [(Line, u64)]);

/// Notes that `writer` has written its `part`. Returns false if it had done so before.
pub(super) async fn claim_part(
    connection: &mut AnyConnection,
    writer: i64,
    part: i64,
) -> sqlx::Result<bool> {
    let read = Sql::new("SELECT part FROM visit_writers WHERE id = ?").bind(writer);
    let write = match read.first::<(i64,)>(connection).await? {
        Some((last,)) if last >= part => return Ok(false),
        Some(_) => Sql::new("UPDATE visit_writers SET part = ?, day = ? WHERE id = ?"),
        None => Sql::new("INSERT INTO visit_writers (part, day, id) VALUES (?,?,?)"),
    };
    let write = write.bind(part).bind(today()).bind(writer);
    write.run(connection).await?;
    Ok(true)
}

/// Adds one day's lines to the stored figures.
pub(super) async fn add(
    connection: &mut AnyConnection,
    day: Day,
    shares: &[Share<'_>],
    referrers: &Referrers,
) -> sqlx::Result<()> {
    let salt = salt(connection, day).await?.cast_unsigned();
    let (replace_tally, add_visits) = match Dialect::of(connection) {
        Dialect::MySql => (
            " ON DUPLICATE KEY UPDATE tally = VALUES(tally)",
            " ON DUPLICATE KEY UPDATE visits = visits + VALUES(visits)",
        ),
        _ => (
            " ON CONFLICT (day, subject) DO UPDATE SET tally = excluded.tally",
            " ON CONFLICT (subject) DO UPDATE SET visits = visit_totals.visits + excluded.visits",
        ),
    };
    for shares in shares.chunks(ROWS_A_STATEMENT) {
        let subjects: Vec<i64> = shares.iter().map(|(subject, _)| subject.0).collect();
        let read = Sql::new("SELECT subject, tally FROM visit_days WHERE day = ? AND subject");
        let read = read.bind(day.number()).among(subjects);
        let stored: HashMap<i64, Vec<u8>> = read.all(connection).await?.into_iter().collect();

        let mut rows = Vec::with_capacity(shares.len());
        for (Subject(subject), lines) in shares {
            let stored = stored.get(subject).map(|bytes| Tally::decode(bytes));
            let mut tally = stored.transpose()?.unwrap_or_default();
            let before = tally.visits;
            for (line, visits) in *lines {
                tally.add(line, *visits, referrers, salt);
            }
            rows.push((*subject, (tally.visits - before) as i64, tally.encode()));
        }

        let totals = Sql::new("INSERT INTO visit_totals (subject, visits) VALUES ");
        let totals = totals.each(&rows, "(?,?)", |sql, (subject, visits, _)| {
            sql.bind(subject).bind(visits)
        });
        totals.push(add_visits).run(connection).await?;
        let days = Sql::new("INSERT INTO visit_days (day, subject, tally) VALUES ");
        let days = days.each(rows, "(?,?,?)", |sql, (subject, _, tally)| {
            sql.bind(day.number()).bind(subject).bind(tally)
        });
        days.push(replace_tally).run(connection).await?;
    }
    Ok(())
}

/// All processes share a day's salt, so that a visitor counts once in the fleet.
async fn salt(connection: &mut AnyConnection, day: Day) -> sqlx::Result<i64> {
    let read = Sql::new("SELECT salt FROM visit_salts WHERE day = ?").bind(day.number());
    let write = match read.first::<(Option<i64>,)>(connection).await? {
        Some((Some(salt),)) => return Ok(salt),
        Some((None,)) => Sql::new("UPDATE visit_salts SET salt = ? WHERE day = ?"),
        None => Sql::new("INSERT INTO visit_salts (salt, day) VALUES (?,?)"),
    };
    let salt = random::number();
    write.bind(salt).bind(day.number()).run(connection).await?;
    Ok(salt)
}

/// Marks the figures of a deleted link or group for deletion.
pub async fn forget(connection: &mut AnyConnection, subject: Subject) -> sqlx::Result<()> {
    let mark = Sql::new("INSERT INTO visit_purges (subject, day) VALUES (?,?)");
    let mark = mark.bind(subject.0).bind(today());
    mark.run(connection).await.map(drop)
}

/// Erases what is due. Returns whether there is more.
pub(super) async fn tidy(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    let yesterday = today() - 1;
    let salts = Sql::new("UPDATE visit_salts SET salt = NULL WHERE day < ? AND salt IS NOT NULL");
    salts.bind(yesterday).run(connection).await?;
    let writers = Sql::new("DELETE FROM visit_writers WHERE day < ?");
    writers.bind(today() - WRITER_DAYS).run(connection).await?;

    let due = Sql::new("SELECT subject FROM visit_purges WHERE day < ? LIMIT ?");
    let due = due.bind(yesterday).bind(PURGES_A_TURN);
    let due: Vec<(i64,)> = due.all(connection).await?;
    if due.is_empty() {
        return Ok(false);
    }
    let subjects: Vec<i64> = due.into_iter().map(|(subject,)| subject).collect();
    let days = Sql::new("SELECT day FROM visit_salts");
    let days: Vec<(i64,)> = days.all(connection).await?;
    let days: Vec<i64> = days.into_iter().map(|(day,)| day).collect();
    for days in days.chunks(ROWS_A_STATEMENT) {
        let delete = Sql::new("DELETE FROM visit_days WHERE day").among(days);
        let delete = delete.push(" AND subject").among(&subjects);
        delete.run(connection).await?;
    }
    for table in ["visit_totals", "visit_purges"] {
        let delete = Sql::new("DELETE FROM ").push(table).push(" WHERE subject");
        delete.among(&subjects).run(connection).await?;
    }
    Ok(true)
}

fn today() -> i64 {
    Moment::now().day().number()
}
