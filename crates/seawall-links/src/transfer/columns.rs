//! What each column of a file means, going by its header.

use std::borrow::Cow;

use crate::error::{Result, invalid, require};
use crate::link::field::quoted;

#[derive(Clone, Copy)]
pub enum Column {
    Target,
    Slug,
    ShortUrl,
    /// More short URLs with the same target.
    CustomUrls,
    Domain,
    Title,
    Group,
    Tags,
    Enabled,
    Banned,
    Password,
    ExpiresAt,
    CreatedAt,
    Visits,
}

/// Each [`Column`]'s headers, by their letters alone. Of two in one file, the earlier here counts.
const HEADERS: [&[&str]; 14] = [
    &["target", "longurl", "destinationurl", "url"],
    &["slug", "shortcode", "keyword", "address", "source"],
    &["shorturl", "link", "bitlink"],
    &["customlink", "customlinks", "custombitlinks"],
    &["domain"],
    &["title", "description"],
    &["group"],
    &["tags"],
    &["enabled", "status"],
    &["banned"],
    &["password"],
    &["expiresat", "expirein", "validuntil"],
    &["createdat", "datecreated", "created", "timestamp"],
    &["visits", "visitcount", "clicks", "hits", "engagements"],
];

pub const NEEDED: &str = "a column for the target (target, longUrl, url or Destination URL) and \
                          one for the slug (slug, shortCode, keyword, address, source or Link)";

pub struct Columns {
    places: [Option<usize>; HEADERS.len()],
    pub headers: Vec<String>,
}

impl Columns {
    /// `None` unless the headers name all that is [`NEEDED`].
    pub fn find(headers: Vec<String>) -> Option<Self> {
        let keys: Vec<String> = headers.iter().map(|header| letters(header)).collect();
        let place = |name: &&str| keys.iter().position(|key| key == name);
        let places = HEADERS.map(|names| names.iter().find_map(place));
        let columns = Self { places, headers };
        let has = |column| columns.place(column).is_some();
        (has(Column::Target) && (has(Column::Slug) || has(Column::ShortUrl))).then_some(columns)
    }

    pub fn place(&self, column: Column) -> Option<usize> {
        self.places[column as usize]
    }

    /// The number of cells up to the last one with a header.
    pub fn width(&self) -> usize {
        let last = self
            .headers
            .iter()
            .rposition(|header| !header.trim().is_empty());
        last.map_or(0, |last| last + 1)
    }

    pub fn check(&self) -> Result<()> {
        for &place in self.places.iter().flatten() {
            let (header, later) = (&self.headers[place], &self.headers[place + 1..]);
            require!(
                later.iter().all(|other| letters(other) != letters(header)),
                "two columns are headed {}",
                quoted(header)
            );
        }
        Ok(())
    }

    /// The headers whose cells are not kept.
    pub fn unused(&self) -> impl Iterator<Item = &str> {
        let headers = self.headers.iter().map(|header| header.trim()).enumerate();
        headers
            .filter(|(place, header)| !header.is_empty() && !self.places.contains(&Some(*place)))
            .map(|(_, header)| header)
    }

    pub fn is_repeated_in(&self, cells: &[Cow<'_, str>]) -> bool {
        let target = self.place(Column::Target).unwrap_or_default();
        cells
            .get(target)
            .is_some_and(|cell| cell == self.headers[target].trim())
    }

    pub fn of_object(keys: Vec<String>) -> Result<Self> {
        Self::find(keys).ok_or_else(|| invalid!("a link needs {}", NEEDED.replace("column", "key")))
    }
}

fn letters(header: &str) -> String {
    let letters = header.chars().filter(|c| c.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}
