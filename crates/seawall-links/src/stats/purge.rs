//! Erases the rows that are kept only for some days.

use super::{Subject, store};
use crate::database::{Connection, ROWS_PER_STATEMENT, Sql};
use crate::time::Day;

/// Far longer than a process goes on repeating one transaction.
const WRITER_DAYS: u16 = 90;
const SUBJECTS_PER_TRANSACTION: i64 = 20;

/// Marks the figures of a deleted link or group to be erased.
pub async fn schedule_purge(connection: &mut dyn Connection, subject: Subject) -> sqlx::Result<()> {
    let mark = Sql::new("INSERT INTO visit_purges (subject, day) VALUES (?,?)");
    let mark = mark.bind(subject.0).bind(Day::today());
    mark.run(connection).await.map(drop)
}

/// Erases some of what dates from before yesterday. Returns whether there may be more.
pub async fn purge(connection: &mut dyn Connection, today: Day) -> sqlx::Result<bool> {
    let yesterday = today.minus(1);
    for statement in [
        "UPDATE visit_salts SET salt = NULL WHERE day < ? AND salt IS NOT NULL",
        "DELETE FROM link_requests WHERE day < ?",
        "DELETE FROM link_tombstones WHERE day < ?",
    ] {
        Sql::new(statement).bind(yesterday).run(connection).await?;
    }
    let writers = Sql::new("DELETE FROM visit_writers WHERE day < ?");
    (writers.bind(today.minus(WRITER_DAYS)).run(connection)).await?;

    let due = Sql::new("SELECT subject FROM visit_purges WHERE day < ? LIMIT ?");
    let due = due.bind(yesterday).bind(SUBJECTS_PER_TRANSACTION);
    let due: Vec<(i64,)> = due.all(connection).await?;
    if due.is_empty() {
        return Ok(false);
    }
    let subjects: Vec<i64> = due.into_iter().map(|(subject,)| subject).collect();
    let days = store::days_with_visits(connection).await?;
    for days in days.chunks(ROWS_PER_STATEMENT) {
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
