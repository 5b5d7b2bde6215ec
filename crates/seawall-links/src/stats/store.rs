//! The statements on the tables of visits.

use std::collections::HashMap;

use super::Subject;
use super::tally::Tally;
use crate::database::{Connection, Dialect, ROWS_PER_STATEMENT, Sql};
use crate::random;
use crate::time::Day;

/// The stored tallies of each of `subjects` on each of `days`. One of the two lists must be short.
pub async fn read_tallies(
    connection: &mut dyn Connection,
    days: &[Day],
    subjects: &[Subject],
) -> sqlx::Result<HashMap<(Day, Subject), Tally>> {
    let mut tallies = HashMap::new();
    for days in days.chunks(ROWS_PER_STATEMENT) {
        for subjects in subjects.chunks(ROWS_PER_STATEMENT) {
            let read = Sql::new("SELECT day, subject, tally FROM visit_days WHERE day").among(days);
            let read = read
                .push(" AND subject")
                .among(subjects.iter().map(|s| s.0));
            for (day, subject, bytes) in read.all::<(i64, i64, Vec<u8>)>(connection).await? {
                let key = (Day::from_column(day), Subject(subject));
                tallies.insert(key, Tally::decode(&bytes)?);
            }
        }
    }
    Ok(tallies)
}

/// Replaces or adds tallies, which come encoded.
pub async fn write_tallies(
    connection: &mut dyn Connection,
    tallies: Vec<(Day, Subject, Vec<u8>)>,
) -> sqlx::Result<()> {
    let or_replace = match connection.dialect() {
        Dialect::MySql => " ON DUPLICATE KEY UPDATE tally = VALUES(tally)",
        _ => " ON CONFLICT (day, subject) DO UPDATE SET tally = excluded.tally",
    };
    let mut tallies = tallies.into_iter();
    while tallies.len() > 0 {
        // A tally can have 270 kB, and by default MariaDB takes 16 MB in one statement.
        let mut bytes = 0;
        let fitting = tallies.as_slice().iter().take_while(|(_, _, tally)| {
            bytes += tally.len();
            bytes < 4 << 20
        });
        let rows = fitting.take(ROWS_PER_STATEMENT).count().max(1);
        Sql::new("INSERT INTO visit_days (day, subject, tally) VALUES ")
            .each(tallies.by_ref().take(rows), "(?,?,?)", |sql, row| {
                let (day, subject, tally) = row;
                sql.bind(day).bind(subject.0).bind(tally)
            })
            .push(or_replace)
            .run(connection)
            .await?;
    }
    Ok(())
}

/// Adds to the subjects' visits of all time. A change may be negative.
pub async fn add_to_totals(
    connection: &mut dyn Connection,
    changes: &[(Subject, i64)],
) -> sqlx::Result<()> {
    let or_add = match connection.dialect() {
        Dialect::MySql => " ON DUPLICATE KEY UPDATE visits = visits + VALUES(visits)",
        _ => " ON CONFLICT (subject) DO UPDATE SET visits = visit_totals.visits + excluded.visits",
    };
    for changes in changes.chunks(ROWS_PER_STATEMENT) {
        Sql::new("INSERT INTO visit_totals (subject, visits) VALUES ")
            .each(changes, "(?,?)", |sql, (subject, visits)| {
                sql.bind(subject.0).bind(visits)
            })
            .push(or_add)
            .run(connection)
            .await?;
    }
    Ok(())
}

/// Every day on which any link was visited.
pub async fn days_with_visits(connection: &mut dyn Connection) -> sqlx::Result<Vec<Day>> {
    let read = Sql::new("SELECT day FROM visit_salts");
    let days: Vec<(i64,)> = read.all(connection).await?;
    Ok(days.iter().map(|(day,)| Day::from_column(*day)).collect())
}

/// The day's salt for the hashes of visitors. All processes share it, so that a visitor counts
/// once in the fleet.
pub async fn salt(connection: &mut dyn Connection, day: Day) -> sqlx::Result<u64> {
    let read = Sql::new("SELECT salt FROM visit_salts WHERE day = ?").bind(day);
    let write = match read.first::<(Option<i64>,)>(connection).await? {
        Some((Some(salt),)) => return Ok(salt.cast_unsigned()),
        Some((None,)) => Sql::new("UPDATE visit_salts SET salt = ? WHERE day = ?"),
        None => Sql::new("INSERT INTO visit_salts (salt, day) VALUES (?,?)"),
    };
    let salt = random::number();
    write.bind(salt).bind(day).run(connection).await?;
    Ok(salt.cast_unsigned())
}

/// Stores the number of `writer`'s current transaction. Returns false if it has committed before.
pub async fn record_sequence(
    connection: &mut dyn Connection,
    writer: i64,
    sequence: i64,
) -> sqlx::Result<bool> {
    let read = Sql::new("SELECT part FROM visit_writers WHERE id = ?").bind(writer);
    let write = match read.first::<(i64,)>(connection).await? {
        Some((last,)) if last >= sequence => return Ok(false),
        Some(_) => Sql::new("UPDATE visit_writers SET part = ?, day = ? WHERE id = ?"),
        None => Sql::new("INSERT INTO visit_writers (part, day, id) VALUES (?,?,?)"),
    };
    let write = write.bind(sequence).bind(Day::today()).bind(writer);
    write.run(connection).await?;
    Ok(true)
}
