//! What a figure counts, and how it is written.

/// Less is better, but for [`Unit::PerSecond`] and [`Unit::HitRatio`].
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Seconds,
    PerSecond,
    Count,
    Bytes,
    /// A part of a whole, written as a percentage.
    Share,
    HitRatio,
    /// A multiple of something that the row's label names.
    Factor,
}

impl Unit {
    pub(crate) fn more_is_better(self) -> bool {
        matches!(self, Self::PerSecond | Self::HitRatio)
    }

    /// With about three digits.
    pub fn write(self, value: f64) -> String {
        match self {
            Self::Seconds => scaled(value * 1e9, &[" ns", " µs", " ms", " s"]),
            Self::PerSecond => scaled(value, &["/s", "k/s", "M/s"]),
            Self::Count => scaled(value, &["", "k", "M"]),
            Self::Bytes => scaled(value, &[" B", " kB", " MB", " GB"]),
            Self::Share | Self::HitRatio => scaled(value * 100.0, &["%"]),
            Self::Factor => scaled(value, &["x"]),
        }
    }
}

/// Writes about three digits, and the first of `suffixes` that fits; each is worth 1,000 more.
fn scaled(value: f64, suffixes: &[&str]) -> String {
    if value >= 999.5 && suffixes.len() > 1 {
        return scaled(value / 1000.0, &suffixes[1..]);
    }
    let decimals = match value {
        99.95.. => return format!("{value:.0}{}", suffixes[0]),
        9.995.. => 1,
        0.1.. => 2,
        _ => 4,
    };
    let digits = format!("{value:.decimals$}");
    let digits = digits.trim_end_matches('0').trim_end_matches('.');
    format!("{digits}{}", suffixes[0])
}

#[test]
fn figures_have_three_digits_and_a_fitting_unit() {
    assert_eq!(Unit::Seconds.write(0.000_176_4), "176 µs");
    assert_eq!(Unit::Seconds.write(0.999_9), "1 s");
    assert_eq!(Unit::PerSecond.write(68_240.0), "68.2k/s");
    assert_eq!(Unit::Count.write(0.0), "0");
    assert_eq!(Unit::Count.write(10.0), "10");
    assert_eq!(Unit::Count.write(100.0), "100");
    assert_eq!(Unit::Share.write(0.0012), "0.12%");
}
