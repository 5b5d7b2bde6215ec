//! The figures of a period, as the API gives them.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::breakdown::{Breakdown, DIRECT, OTHER};
use super::tally::Tally;
use super::{Subject, store};
use crate::database::Connection;
use crate::error::{Result, require};
use crate::time::Day;

const USUAL_DAYS: u16 = 30;
const MOST_DAYS: u16 = 366;
const MOST_NAMES: usize = 100;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Period {
    /// The first day. The period has at most 366 days.
    from: Option<Day>,
    /// The last day. By default today, in UTC.
    to: Option<Day>,
    /// In place of `from`, the number of days. By default 30.
    days: Option<u16>,
}

/// Visits in a period. Bots count under `bots` alone.
#[derive(Serialize, ToSchema)]
pub struct Report {
    /// Visits by people.
    visits: u64,
    /// The sum of each link's unique visitors on each day.
    visitors: u64,
    bots: u64,
    /// Visits by people ever, with those that were imported.
    total_visits: i64,
    /// Every day of the period, in order.
    days: Vec<DayReport>,
    /// This list and the next three each add up to `visits`.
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
    fn dates(&self) -> Result<Vec<Day>> {
        require!(
            self.from.is_none() || self.days.is_none(),
            "give either from or days"
        );
        let last = self.to.unwrap_or_else(Day::today);
        let days = match self.from {
            Some(first) => i32::from(last.0) - i32::from(first.0) + 1,
            None => self.days.unwrap_or(USUAL_DAYS).into(),
        };
        require!(
            (1..=MOST_DAYS.into()).contains(&days),
            "the period must have 1 to {MOST_DAYS} days"
        );
        Ok((last.minus(days as u16 - 1).0..=last.0).map(Day).collect())
    }
}

impl Report {
    pub async fn read(
        connection: &mut dyn Connection,
        subject: Subject,
        total_visits: i64,
        period: &Period,
    ) -> Result<Self> {
        let dates = period.dates()?;
        let mut stored = store::read_tallies(connection, &dates, &[subject]).await?;
        let mut sum = Tally::default();
        let mut days = Vec::with_capacity(dates.len());
        for date in dates {
            let tally = stored.remove(&(date, subject)).unwrap_or_default();
            sum.add(&tally);
            days.push(DayReport {
                date,
                visits: tally.visits,
                visitors: tally.visitors,
                bots: tally.bots,
            });
        }
        let [referrers, browsers, systems, devices] =
            (sum.breakdowns.each_ref()).map(|breakdown| ranked(breakdown, sum.visits));
        Ok(Self {
            visits: sum.visits,
            visitors: sum.visitors,
            bots: sum.bots,
            total_visits,
            days,
            referrers,
            browsers,
            systems,
            devices,
        })
    }
}

/// The largest names in order, and [`DIRECT`] however small it is. The rest of `total` comes last.
fn ranked(breakdown: &Breakdown, total: u64) -> Vec<Count> {
    let mut all: Vec<(&str, u64)> = breakdown.iter().collect();
    all.sort_by_key(|(name, visits)| (Reverse(*visits), *name));
    let mut named: Vec<(&str, u64)> = (all.into_iter().enumerate())
        .filter(|(rank, (name, _))| *rank < MOST_NAMES || *name == DIRECT)
        .map(|(_, count)| count)
        .collect();
    let rest = total.saturating_sub(named.iter().map(|(_, visits)| visits).sum());
    named.extend((rest > 0).then_some((OTHER, rest)));
    let count = |(name, visits): (&str, u64)| Count {
        name: name.into(),
        visits,
    };
    named.into_iter().map(count).collect()
}
