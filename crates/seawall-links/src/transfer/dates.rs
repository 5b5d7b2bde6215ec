//! Dates, as exports and spreadsheets spell them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;

use crate::error::{Result, invalid};
use crate::link::field::quoted;
use crate::time::Moment;

/// These are matched once dots and dashes in the date have become slashes, and commas spaces.
const PLAIN: &[&str] = &[
    "%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d/%b/%Y", "%d/%b/%y",
];
const DAY_FIRST: &[&str] = &["%d/%m/%Y", "%d/%m/%y"];
const MONTH_FIRST: &[&str] = &["%m/%d/%Y", "%m/%d/%y"];
const TIMES: &[&str] = &["", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p"];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Order {
    /// Day, month, year
    Dmy,
    /// Month, day, year
    Mdy,
}

#[derive(clap::Args)]
pub struct Dates {
    /// The zone of times that name none, such as Europe/Berlin
    #[arg(long, value_name = "NAME", default_value = "UTC", value_parser = TimeZone::get)]
    time_zone: TimeZone,

    /// How to read a date such as 01/02/2024
    #[arg(long, value_name = "ORDER")]
    date_order: Option<Order>,
}

impl Dates {
    pub fn read(&self, text: &str) -> Result<Moment> {
        let unknown = || {
            let text = quoted(text);
            invalid!("{text} is no date that we can read: write it as 2024-01-31 14:30:00")
        };
        if let Some(timestamp) = text.parse().ok().or_else(|| unix_time(text)) {
            return Ok(timestamp.into());
        }
        let (local, zone) = split_zone(text, &self.time_zone);
        let local = match local.parse() {
            Ok(local) => local,
            Err(_) => self.spelled_out(local)?.ok_or_else(unknown)?,
        };
        Ok(zone.to_timestamp(local).map_err(|_| unknown())?.into())
    }

    fn spelled_out(&self, text: &str) -> Result<Option<DateTime>> {
        let (date, rest) = text.split_at(text.find(' ').unwrap_or(text.len()));
        let even = (date.replace(['.', '-'], "/") + rest).replace([',', '\u{202f}'], " ");
        let read = |dates: &[&str]| dates.iter().find_map(|date| with_any_time(date, &even));
        if let Some(plain) = read(PLAIN) {
            return Ok(Some(plain));
        }
        match self.date_order {
            Some(Order::Dmy) => Ok(read(DAY_FIRST)),
            Some(Order::Mdy) => Ok(read(MONTH_FIRST)),
            // Nobody puts the month first with dots.
            None if date.contains('.') => Ok(read(DAY_FIRST)),
            None => match (read(DAY_FIRST), read(MONTH_FIRST)) {
                (Some(one), Some(other)) if one != other => Err(invalid!(
                    "{} may be day or month first: add --date-order dmy or --date-order mdy",
                    quoted(text)
                )),
                (one, other) => Ok(one.or(other)),
            },
        }
    }
}

fn with_any_time(date_format: &str, text: &str) -> Option<DateTime> {
    let (date, length) = BrokenDownTime::parse_prefix(date_format, text).ok()?;
    // `%Y` also takes two digits.
    let date = date.to_date().ok().filter(|date| date.year() >= 1000)?;
    // A year of two digits is 20xx, since no short link dates from the last century.
    let date = match date_format.ends_with("%y") && date.year() < 2000 {
        true => date.with().year(date.year() + 100).build().ok()?,
        false => date,
    };
    let time = |format: &&str| BrokenDownTime::parse(format, &text[length..]).ok();
    let time = TIMES.iter().find_map(time)?.to_time();
    Some(date.to_datetime(time.unwrap_or_default()))
}

/// Seconds or milliseconds since 1970, for 2001 and later.
fn unix_time(text: &str) -> Option<Timestamp> {
    match (text.len(), text.parse().ok()?) {
        (10, seconds) => Timestamp::from_second(seconds).ok(),
        (13, millis) => Timestamp::from_millisecond(millis).ok(),
        _ => None,
    }
}

/// Takes a final `UTC`, `Z` or offset off a time.
fn split_zone<'a>(text: &'a str, usual: &TimeZone) -> (&'a str, TimeZone) {
    let named = ["UTC", "GMT", "Z"]
        .iter()
        .find_map(|name| text.strip_suffix(name));
    let offset = || {
        let start = text
            .rfind(['+', '-'])
            .filter(|at| text[..*at].contains(':'))?;
        let offset = BrokenDownTime::parse("%z", text[start..].replace(':', "")).ok()?;
        let local = text[..start].trim_end();
        let local = local.trim_end_matches("GMT").trim_end_matches("UTC");
        Some((local, offset.offset()?.to_time_zone()))
    };
    let found = named.map(|local| (local, TimeZone::UTC)).or_else(offset);
    let (local, zone) = found.unwrap_or_else(|| (text, usual.clone()));
    (local.trim_end(), zone)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, date_order: Option<Order>) -> Result<String> {
        let time_zone = jiff::tz::offset(1).to_time_zone();
        let dates = Dates {
            time_zone,
            date_order,
        };
        Ok(dates.read(text)?.to_string())
    }

    #[test]
    fn every_spelling_gives_the_same_moment() {
        for text in [
            "2024-02-13T15:30:00+02:00",
            "2024-02-13T13:30:00+0000",
            "2024-02-13 14:30:00",
            "2024-02-13 13:30:00 UTC",
            "2024-02-13 15:30:00 +0200",
            "2024/2/13 14:30",
            "13.02.2024 14:30:00",
            "13/02/24 14:30",
            "2/13/2024 2:30 PM",
            "Feb 13, 2024, 2:30:00 pm",
            "13 February 2024 14:30",
            "13-Feb-24 14:30",
            "1707831000",
            "1707831000000",
        ] {
            assert_eq!(read(text, None).unwrap(), "2024-02-13T13:30:00Z", "{text}");
        }
    }

    #[test]
    fn an_ambiguous_date_is_not_guessed() {
        let refusal = read("01/02/2024", None).unwrap_err().to_string();
        assert!(refusal.contains("--date-order"), "{refusal}");
        assert_eq!(
            read("01/02/2024", Some(Order::Dmy)).unwrap(),
            "2024-01-31T23:00:00Z"
        );
        assert_eq!(
            read("01/02/2024", Some(Order::Mdy)).unwrap(),
            "2024-01-01T23:00:00Z"
        );
        assert_eq!(read("31.12.99", None).unwrap(), "2099-12-30T23:00:00Z");
        for bad in ["45321.6", "2024-02-30", "soon", "2024-02-13 25:00"] {
            assert!(read(bad, None).is_err(), "{bad}");
        }
    }
}
