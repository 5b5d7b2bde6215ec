//! What each column of a file means, going by its header.

use crate::error::{Result, invalid, require};
use crate::link::field::quoted;

#[derive(Clone, Copy)]
pub enum Column {
    Target,
    Slug,
    ShortUrl,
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

/// The headers of each [`Column`], reduced to their letters. If a file has two of them, the one that
/// comes first here is used.
const HEADERS: [&[&str]; 13] = [
    &["target", "longurl", "destinationurl", "url"],
    &["slug", "shortcode", "keyword", "address", "source"],
    &["shorturl", "shortlink", "link", "bitlink"],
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
    /// The places of the columns that have more short URLs for the same target.
    pub custom_urls: Vec<usize>,
    /// The place of each column that is not kept, and its name in messages.
    pub unused: Vec<(usize, String)>,
}

impl Columns {
    /// `None` unless the headers name all that is [`NEEDED`].
    pub fn find(headers: Vec<String>) -> Option<Self> {
        let keys: Vec<String> = headers.iter().map(|header| letters(header)).collect();
        let place = |name: &&str| keys.iter().position(|key| key == name);
        let places = HEADERS.map(|names| names.iter().find_map(place));
        let (custom_urls, unused): (Vec<usize>, Vec<usize>) = (0..keys.len())
            .filter(|place| !places.contains(&Some(*place)))
            .partition(|place| is_for_custom_urls(&keys[*place]));
        let named = |place: usize| match headers[place].trim() {
            "" => (place, format!("number {}", place + 1)),
            header => (place, quoted(header)),
        };
        let columns = Self {
            places,
            custom_urls,
            unused: unused.into_iter().map(named).collect(),
            headers,
        };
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

    pub fn of_object(keys: Vec<String>) -> Result<Self> {
        Self::find(keys).ok_or_else(|| invalid!("a link needs {}", NEEDED.replace("column", "key")))
    }
}

/// Bitly has called this column `Custom Link`, `Custom Bitlink` and `custom_bitlinks`, and it may
/// come more than once, with a number.
fn is_for_custom_urls(key: &str) -> bool {
    let name = key.trim_end_matches(|c: char| c.is_ascii_digit() || c == 's');
    [
        "customlink",
        "custombitlink",
        "customshortlink",
        "customshorturl",
    ]
    .contains(&name)
}

fn letters(header: &str) -> String {
    let letters = header.chars().filter(|c| c.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}
