//! From the cells of one row to its links.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use url::Url;

use super::columns::{Column, Columns};
use super::dates::Dates;
use crate::error::{Result, invalid, require};
use crate::link::field::{self, quoted};
use crate::link::{DefaultDomain, Draft, Target};
use crate::time::Moment;

/// The largest count that JavaScript can hold exactly.
const MOST_VISITS: i64 = 1 << 53;

pub struct Cells<'a> {
    columns: &'a Columns,
    texts: &'a [Cow<'a, str>],
}

/// What holds for every row of a file.
pub struct Options {
    pub dates: Dates,
    /// A domain to use in place of the file's own.
    pub domain: Option<String>,
    pub default_domain: DefaultDomain,
}

/// What a row gave.
pub struct Parsed {
    /// The row's link, and then one for each of its custom short URLs.
    pub drafts: Vec<Draft>,
    /// Why its links are disabled, if the file didn't ask for that.
    pub disabled_because: Option<&'static str>,
    /// What was left out, or needs the user's attention.
    pub notes: Vec<Cow<'static, str>>,
}

impl<'a> Cells<'a> {
    pub fn new(columns: &'a Columns, texts: &'a [Cow<'a, str>]) -> Self {
        Self { columns, texts }
    }

    pub fn parse(&self, options: &Options) -> Result<Parsed> {
        let disabled_because = if self.flag(Column::Banned)? == Some(true) {
            Some("disabled, as it was banned")
        } else if self.flag(Column::Password).unwrap_or(Some(true)) == Some(true) {
            Some("disabled, as it had a password, which this service would not ask for")
        } else {
            None
        };
        let (mut notes, dates) = (Vec::new(), &options.dates);
        let (domain, slug) = self.address(options, &mut notes)?;
        let mut drafts = vec![Draft {
            domain: options.domain.clone().unwrap_or(domain),
            slug,
            target: Target::parse(self.get(Column::Target))?,
            title: field::title(self.get(Column::Title))?,
            group: field::group(self.group(&mut notes))?,
            enabled: self.flag(Column::Enabled)?.unwrap_or(true) && disabled_because.is_none(),
            // The year 9999 stands for "never".
            expires_at: match self.get(Column::ExpiresAt).starts_with("9999-") {
                true => None,
                false => self.date(Column::ExpiresAt, dates)?,
            },
            created_at: (self.date(Column::CreatedAt, dates)?).unwrap_or_else(Moment::now),
            imported_visits: self.visits()?,
        }];
        for url in self.custom_urls(&mut notes) {
            // A bare word is a slug on the domain of the row's own link.
            let (domain, path) = match url.contains('/') {
                true => split_short_url(url, options)?,
                false => (drafts[0].domain.clone(), url.into()),
            };
            let custom = Draft {
                domain: options.domain.clone().unwrap_or(domain),
                slug: field::slug(&path)?,
                // The row's count is for all its links together.
                imported_visits: 0,
                ..drafts[0].clone()
            };
            let is_same = |link: &Draft| link.domain == custom.domain && link.slug == custom.slug;
            if !drafts.iter().any(is_same) {
                drafts.push(custom);
            }
        }
        Ok(Parsed {
            drafts,
            disabled_because,
            notes,
        })
    }

    /// The names of the columns that are not kept, and have something in this row.
    pub fn unused_columns(&self) -> impl Iterator<Item = &str> {
        let unused = self.columns.unused.iter();
        let filled = unused.filter(|(place, _)| !self.at(*place).is_empty());
        filled.map(|(_, name)| name.as_str())
    }

    fn at(&self, place: usize) -> &str {
        self.texts.get(place).map_or("", |cell| cell.trim())
    }

    fn get(&self, column: Column) -> &str {
        (self.columns.place(column)).map_or("", |place| self.at(place))
    }

    /// For a cell that holds no free text, so that a word for "nothing" can be taken as that.
    fn value(&self, column: Column) -> Option<&str> {
        Some(self.get(column)).filter(|text| !is_nothing(text))
    }

    /// A link has one group, so of several tags it gets the first.
    fn group(&self, notes: &mut Vec<Cow<'static, str>>) -> &str {
        let tags = self.get(Column::Tags);
        // Shlink has written commas between tags, and later bars.
        let separator = if tags.contains('|') { '|' } else { ',' };
        let mut tags = (tags.split(separator).map(str::trim)).filter(|tag| !tag.is_empty());
        let group = match self.get(Column::Group) {
            "" => tags.next().unwrap_or_default(),
            group => group,
        };
        if tags.any(|tag| tag != group) {
            notes.push("a link has one group, so its other tags are not kept".into());
        }
        group
    }

    /// Any word may be a slug, so only the marks for an empty cell are left out, and with a note.
    fn custom_urls(&self, notes: &mut Vec<Cow<'static, str>>) -> Vec<&str> {
        let cells = self.columns.custom_urls.iter().map(|place| self.at(*place));
        let is_separator = |c: char| c.is_whitespace() || ",;|[]\"".contains(c);
        let urls = cells.flat_map(move |cell| cell.split(is_separator));
        let urls = urls.filter(|url| !url.is_empty());
        let (marks, urls): (Vec<_>, _) = urls.partition(|url| is_empty_mark(url));
        if let Some(mark) = marks.first() {
            notes.push(format!("{} is taken to mean no custom link", quoted(mark)).into());
        }
        urls
    }

    /// The domain and the slug.
    fn address(
        &self,
        options: &Options,
        notes: &mut Vec<Cow<'static, str>>,
    ) -> Result<(String, String)> {
        let slug = self.get(Column::Slug).trim_matches('/');
        let short_url = (self.value(Column::ShortUrl)).map(|url| split_short_url(url, options));
        let (domain, slug) = match (slug, short_url.transpose()?) {
            ("", None) => return Err(invalid!("the slug is missing")),
            ("", Some(parts)) => parts,
            (slug, None) => (String::new(), slug.into()),
            (slug, Some((domain, path))) => {
                let base_path = path
                    .strip_suffix(slug)
                    .and_then(|base| base.strip_suffix('/'));
                // They differ if a spreadsheet has taken the slug for a number.
                require!(
                    path == slug || base_path.is_some(),
                    "the slug is {}, but the short URL's path is {}",
                    quoted(slug),
                    quoted(&path)
                );
                if let (Some(base_path), None) = (base_path, &options.domain) {
                    let url = quoted(&format!("https://{domain}/{base_path}"));
                    notes.push(format!("its old short URL works with --public-url {url}").into());
                }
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

fn is_nothing(text: &str) -> bool {
    const WORDS: [&str; 4] = ["", "none", "never", "0000-00-00 00:00:00"];
    is_empty_mark(text) || WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether `text` is what databases and spreadsheets write in an empty cell.
fn is_empty_mark(text: &str) -> bool {
    const MARKS: [&str; 4] = ["-", "null", "\\N", "n/a"];
    // Python writes `None` with a capital, whereas `none` may be a slug.
    text == "None" || MARKS.iter().any(|mark| mark.eq_ignore_ascii_case(text))
}

/// Returns the domain, and the path without its outer slashes and without the public URL's path.
fn split_short_url(text: &str, options: &Options) -> Result<(String, String)> {
    let scheme = if text.contains("://") { "" } else { "https://" };
    let url = Url::parse(&format!("{scheme}{text}"));
    let url = url.map_err(|_| invalid!("the short URL {} is no URL", quoted(text)))?;
    require!(
        url.query().is_none() && url.fragment().is_none(),
        "the short URL {} has a query or a fragment, which a slug cannot have",
        quoted(text)
    );
    let domain = field::domain(url.host_str().unwrap_or_default())?;
    let under_base_path = options.default_domain.strip_base(url.path());
    let path = under_base_path.filter(|_| domain == options.default_domain.host);
    let path = percent_decode_str(path.unwrap_or(url.path()).trim_matches('/'));
    Ok((domain, path.decode_utf8_lossy().into()))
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
