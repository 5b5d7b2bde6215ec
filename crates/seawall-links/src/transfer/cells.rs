//! From the cells of one row to its links.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use url::Url;

use super::columns::{Column, Columns};
use super::dates::Dates;

use crate::error::{Result, invalid, require};
use crate::link::field::{self, quoted};
use crate::link::{Draft, Target};
use crate::time::Moment;

/// Far from where a sum could overflow.
const MOST_VISITS: i64 = 1 << 53;

pub struct Cells<'a> {
    pub columns: &'a Columns,
    pub texts: &'a [Cow<'a, str>],
}

/// What a row gave.
pub struct Parsed {
    pub drafts: Vec<Draft>,
    /// Why its links are disabled, if the file didn't ask for that.
    pub caution: Option<&'static str>,
}

impl Cells<'_> {
    /// `domain` overrules the file's own.
    pub fn parse(&self, dates: &Dates, domain: Option<&str>) -> Result<Parsed> {
        let caution = if self.flag(Column::Banned)? == Some(true) {
            Some("it was banned")
        } else if self.flag(Column::Password).unwrap_or(Some(true)) == Some(true) {
            Some("it had a password, which this service would not ask for")
        } else {
            None
        };
        let group = match self.get(Column::Group) {
            "" => self.get(Column::Tags).split('|').next().unwrap_or_default(),
            group => group,
        };
        let (own_domain, slug) = self.address(domain.is_some())?;
        let mut drafts = vec![Draft {
            domain: domain.map_or(own_domain, Into::into),
            slug,
            target: Target::parse(self.get(Column::Target))?,
            title: field::title(self.get(Column::Title))?,
            group: field::group(group)?,
            enabled: self.flag(Column::Enabled)?.unwrap_or(true) && caution.is_none(),
            // The year 9999 stands for "never".
            expires_at: match self.get(Column::ExpiresAt).starts_with("9999-") {
                true => None,
                false => self.date(Column::ExpiresAt, dates)?,
            },
            created_at: (self.date(Column::CreatedAt, dates)?).unwrap_or_else(Moment::now),
            imported_visits: self.visits()?,
        }];
        let custom_urls = self.value(Column::CustomUrls).unwrap_or_default();
        let custom_urls = custom_urls.split([',', ';', '|', ' ']);
        for url in custom_urls.filter(|url| !url.is_empty()) {
            let (own_domain, path) = split_short_url(url)?;
            drafts.push(Draft {
                domain: domain.map_or(own_domain, Into::into),
                slug: field::slug(&path)?,
                // The row's count is for all its links together.
                imported_visits: 0,
                ..drafts[0].clone()
            });
        }
        Ok(Parsed { drafts, caution })
    }

    fn get(&self, column: Column) -> &str {
        let cell = self.columns.place(column).and_then(|at| self.texts.get(at));
        cell.map_or("", |cell| cell.trim())
    }

    /// For a cell that holds no free text, so that a word for "nothing" can be taken as that.
    fn value(&self, column: Column) -> Option<&str> {
        const NOTHING: [&str; 8] = [
            "",
            "-",
            "null",
            "\\N",
            "none",
            "n/a",
            "never",
            "0000-00-00 00:00:00",
        ];
        let text = self.get(column);
        (!NOTHING.iter().any(|word| word.eq_ignore_ascii_case(text))).then_some(text)
    }

    /// The domain and the slug. A link that is being moved may lose a path before its slug.
    fn address(&self, is_moved: bool) -> Result<(String, String)> {
        let slug = self.get(Column::Slug).trim_matches('/');
        let short_url = self.value(Column::ShortUrl).map(split_short_url);
        let (domain, slug) = match (slug, short_url) {
            ("", None) => return Err(invalid!("the slug is missing")),
            ("", Some(parts)) => parts?,
            (slug, None) => (String::new(), slug.into()),
            (slug, Some(parts)) => {
                let (domain, path) = parts?;
                // A spreadsheet may have taken the slug for a number.
                require!(
                    path == slug || (is_moved && path.ends_with(&format!("/{slug}"))),
                    "the slug is {}, but the short URL's path is {}",
                    quoted(slug),
                    quoted(&path)
                );
                (domain, slug.into())
            }
        };
        let slug = field::slug(&slug)?;
        match self.value(Column::Domain) {
            // Shlink's name for its default domain.
            None | Some("DEFAULT") => Ok((domain, slug)),
            Some(domain) => Ok((field::domain(domain)?, slug)),
        }
    }

    fn flag(&self, column: Column) -> Result<Option<bool>> {
        let Some(text) = self.value(column) else {
            return Ok(None);
        };
        match text.to_lowercase().as_str() {
            // Bitly's archived and hidden links go on redirecting.
            "true" | "yes" | "y" | "t" | "1" | "on" | "enabled" | "active" | "archived"
            | "hidden" => Ok(Some(true)),
            "false" | "no" | "n" | "f" | "0" | "off" | "disabled" | "inactive" | "deleted" => {
                Ok(Some(false))
            }
            _ => Err(invalid!("{} is neither true nor false", quoted(text))),
        }
    }

    fn date(&self, column: Column, dates: &Dates) -> Result<Option<Moment>> {
        self.value(column).map(|text| dates.read(text)).transpose()
    }

    fn visits(&self) -> Result<i64> {
        let text = self.value(Column::Visits).unwrap_or("0");
        count(text).ok_or_else(|| invalid!("{} is no count of visits", quoted(text)))
    }
}

/// The domain, and the path without its outer slashes.
fn split_short_url(text: &str) -> Result<(String, String)> {
    let scheme = if text.contains("://") { "" } else { "https://" };
    let url = Url::parse(&format!("{scheme}{text}"));
    let url = url.map_err(|_| invalid!("the short URL {} is no URL", quoted(text)))?;
    let path = percent_decode_str(url.path().trim_matches('/')).decode_utf8_lossy();
    let domain = field::domain(url.host_str().unwrap_or_default())?;
    Ok((domain, path.into()))
}

/// A count is whole, so three digits after a mark are thousands, and fewer must be zeros.
fn count(text: &str) -> Option<i64> {
    let zeros = [".0", ".00", ",0", ",00"];
    let whole = zeros.iter().find_map(|zeros| text.strip_suffix(zeros));
    let marks = [',', '.', ' ', '\'', '’', '\u{a0}', '\u{202f}'];
    let mut groups = whole.unwrap_or(text).split(marks);
    let first: u64 = groups.next()?.parse().ok()?;
    let count = groups.try_fold(first, |sum, group| {
        let group: u64 = group.parse().ok().filter(|_| group.len() == 3)?;
        sum.checked_mul(1000)?.checked_add(group)
    })?;
    i64::try_from(count)
        .ok()
        .filter(|count| *count <= MOST_VISITS)
}

#[test]
fn a_count_may_have_any_thousands_mark_but_no_fraction() {
    for text in [
        "1520", "1,520", "1.520", "1 520", "1'520", "1520.0", "1.520,00",
    ] {
        assert_eq!(count(text), Some(1520), "{text}");
    }
    for text in ["-1", "1.5", "15,20", "1e3", "many", "99999999999999999999"] {
        assert_eq!(count(text), None, "{text}");
    }
}
