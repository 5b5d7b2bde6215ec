use std::cmp::Reverse;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;
use utoipa::{IntoParams, ToSchema};

use super::Subject;
use super::tally::{OTHER, Tally};
use crate::database::Sql;
use crate::error::{Result, require};
use crate::time::{Day, Moment};

const USUAL_DAYS: u16 = 30;
const MOST_DAYS: u16 = 366;
const MOST_NAMES: usize = 100;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Period {
    /// The first day. By default the period has 30 days; it has at most 366.
    from: Option<Day>,
    /// The last day. By default today, in UTC.
    to: Option<Day>,
}

/// Visits in a period. Bots count under `bots` alone.
#[derive(Serialize, ToSchema)]
pub struct Report {
    /// Visits by people.
    visits: u64,
    /// The sum of each day's unique visitors.
    visitors: u64,
    bots: u64,
    /// Visits by people ever, with those that were imported.
    total_visits: i64,
    /// Every day of the period, in order.
    days: Vec<DayReport>,
    referrers: Vec<Count>,
    browsers: Vec<Count>,
    systems: Vec<Count>,
    devices: Vec<Count>,
}

#[derive(Serialize, ToSchema)]
struct DayReport {
    date: Day,
    visits: u64,
    visitors: u64,
    bots: u64,
}

#[derive(Serialize, ToSchema)]
struct Count {
    name: String,
    visits: u64,
}

impl Period {
    fn days(&self) -> Result<Vec<Day>> {
        let Day(last) = self.to.unwrap_or_else(|| Moment::now().day());
        let Day(first) = self
            .from
            .unwrap_or(Day(last.saturating_sub(USUAL_DAYS - 1)));
        require!(
            first <= last && last - first < MOST_DAYS,
            "from and to must span 1 to {MOST_DAYS} days"
        );
        Ok((first..=last).map(Day).collect())
    }
}

impl Report {
    pub async fn read(
        connection: &mut AnyConnection,
        subject: Subject,
        total_visits: i64,
        period: &Period,
    ) -> Result<Self> {
        let dates = period.days()?;
        let numbers: Vec<i64> = dates.iter().map(|day| day.number()).collect();
        let read = Sql::new("SELECT day, tally FROM visit_days WHERE subject = ? AND day");
        let read = read.bind(subject.0).among(numbers);
        let stored: HashMap<i64, Vec<u8>> = read.all(connection).await?.into_iter().collect();

        let mut days = Vec::with_capacity(dates.len());
        let mut breakdowns: [HashMap<String, u64>; 4] = Default::default();
        for date in dates {
            let tally = stored.get(&date.number()).map(|bytes| Tally::decode(bytes));
            let tally = tally.transpose()?.unwrap_or_default();
            days.push(DayReport {
                date,
                visits: tally.visits,
                visitors: tally.visitors.count().min(tally.visits),
                bots: tally.bots,
            });
            for (sums, counts) in breakdowns.iter_mut().zip(tally.breakdowns) {
                for (name, visits) in counts {
                    *sums.entry(name).or_default() += visits;
                }
            }
        }
        let [referrers, browsers, systems, devices] = breakdowns.map(ranked);
        Ok(Self {
            visits: days.iter().map(|day| day.visits).sum(),
            visitors: days.iter().map(|day| day.visitors).sum(),
            bots: days.iter().map(|day| day.bots).sum(),
            total_visits,
            days,
            referrers,
            browsers,
            systems,
            devices,
        })
    }
}

/// The largest first, and the long tail as one.
fn ranked(mut sums: HashMap<String, u64>) -> Vec<Count> {
    let mut visits = sums.remove(OTHER).unwrap_or_default();
    let counts = sums
        .into_iter()
        .map(|(name, visits)| Count { name, visits });
    let mut counts: Vec<Count> = counts.collect();
    counts.sort_by(|a, b| (Reverse(a.visits), &a.name).cmp(&(Reverse(b.visits), &b.name)));
    let tail = counts.drain(counts.len().min(MOST_NAMES)..);
    visits += tail.map(|count| count.visits).sum::<u64>();
    let name = OTHER.into();
    counts.extend((visits > 0).then_some(Count { name, visits }));
    counts
}
