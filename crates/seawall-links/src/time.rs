//! Moments and days, as the database keeps them.

use std::fmt;
use std::time::SystemTime;

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Span, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::database::Value;

const MILLIS_PER_DAY: i64 = 86_400_000;
const FIRST_DAY: Date = Date::constant(1970, 1, 1);

/// An RFC 3339 time with an offset. It is kept to the millisecond.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "Timestamp")]
#[schema(value_type = String, format = DateTime)]
pub struct Moment(pub i64);

impl Moment {
    pub fn now() -> Self {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self(since_1970.as_millis() as i64)
    }

    pub fn day(self) -> Day {
        Day((self.0 / MILLIS_PER_DAY) as u16)
    }
}

impl TryFrom<String> for Moment {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let expected = "it must be a date and a time with an offset, such as 2030-06-01T00:00:00Z";
        text.parse::<Timestamp>().map(Self::from).or(Err(expected))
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
#[serde(try_from = "String", into = "Date")]
#[schema(value_type = String, format = Date)]
pub struct Day(pub u16);

impl Day {
    pub fn today() -> Self {
        Moment::now().day()
    }

    /// The day that is `days` earlier.
    pub fn minus(self, days: u16) -> Self {
        Self(self.0.saturating_sub(days))
    }

    pub fn from_column(number: i64) -> Self {
        Self(number as u16)
    }
}

impl From<Day> for Value {
    fn from(day: Day) -> Self {
        i64::from(day.0).into()
    }
}

impl TryFrom<String> for Day {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let date: Date = (text.parse()).or(Err("it must be a day, such as 2027-01-31"))?;
        let start = Offset::UTC.to_timestamp(date.into()).ok();
        let number = start.and_then(|at| (at.as_millisecond() / MILLIS_PER_DAY).try_into().ok());
        number.map(Self).ok_or("the year must be 1970 to 2148")
    }
}

impl From<Day> for Date {
    fn from(day: Day) -> Self {
        FIRST_DAY + Span::new().days(day.0)
    }
}
