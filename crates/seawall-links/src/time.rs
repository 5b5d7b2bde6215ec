//! Moments and days, as the database keeps them.

use std::fmt;
use std::time::{Duration, SystemTime};

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Span, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const MILLIS_A_DAY: i64 = 86_400_000;
const FIRST_DAY: Date = Date::constant(1970, 1, 1);

/// An RFC 3339 time with an offset. It is kept to the millisecond.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize, ToSchema)]
#[serde(from = "Timestamp", into = "Timestamp")]
#[schema(value_type = String, format = DateTime)]
pub struct Moment(pub i64);

impl Moment {
    pub fn now() -> Self {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self(since_1970.as_millis() as i64)
    }

    /// `None` once the moment has passed.
    pub fn time_left(self) -> Option<Duration> {
        let millis = u64::try_from(self.0 - Self::now().0).ok()?;
        (millis > 0).then(|| Duration::from_millis(millis))
    }

    pub fn day(self) -> Day {
        Day((self.0 / MILLIS_A_DAY) as u16)
    }
}

impl From<Timestamp> for Moment {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_millisecond())
    }
}

impl From<Moment> for Timestamp {
    fn from(moment: Moment) -> Self {
        Self::from_millisecond(moment.0).unwrap_or(Self::MAX)
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Timestamp::from(*self).fmt(f)
    }
}

/// A day in UTC, such as `2027-01-31`.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
)]
#[serde(try_from = "Date", into = "Date")]
#[schema(value_type = String, format = Date)]
pub struct Day(pub u16);

impl Day {
    pub fn number(self) -> i64 {
        self.0.into()
    }
}

impl TryFrom<Date> for Day {
    type Error = &'static str;

    fn try_from(date: Date) -> Result<Self, Self::Error> {
        let start = Offset::UTC.to_timestamp(date.into()).ok();
        let number = start.and_then(|at| (at.as_millisecond() / MILLIS_A_DAY).try_into().ok());
        number.map(Self).ok_or("the year must be 1970 to 2148")
    }
}

impl From<Day> for Date {
    fn from(day: Day) -> Self {
        FIRST_DAY + Span::new().days(day.number())
    }
}
