//! What each field of a link may hold. The API and the import both check their input here.

use url::Host;

use crate::error::{Result, invalid, require};
use crate::random;

const LONGEST_SLUG: usize = 100;
const LONGEST_NAME: usize = 100;
pub const LONGEST_TITLE: usize = 1000;
pub(super) const LONGEST_HOST: usize = 253;
/// This many letters and digits give 65 bits.
const RANDOM_SLUG: usize = 11;

/// First path segments that belong to the service.
const RESERVED: [&str; 8] = [
    "api",
    "admin",
    "healthz",
    "readyz",
    "metrics",
    "robots.txt",
    "favicon.ico",
    ".well-known",
];

pub fn is_reserved(segment: &str) -> bool {
    RESERVED.contains(&segment)
}

pub fn random_slug() -> String {
    random::text(RANDOM_SLUG)
}

pub fn is_slug(text: &str) -> bool {
    slug_fault(text).is_none()
}

pub fn slug(text: &str) -> Result<String> {
    match slug_fault(text) {
        None => Ok(text.into()),
        Some(fault) => Err(invalid!("the slug {} {fault}", quoted(text))),
    }
}

fn slug_fault(text: &str) -> Option<&'static str> {
    let allowed = |c: char| match c {
        'a'..='z' | 'A'..='Z' | '0'..='9' | '-' | '_' | '.' | '~' | '+' | '@' | '/' => true,
        _ => !(c.is_ascii() || c.is_control() || c.is_whitespace() || is_invisible(c)),
    };
    if !(1..=LONGEST_SLUG).contains(&text.chars().count()) {
        Some("must have 1 to 100 characters")
    } else if !text.chars().all(allowed) {
        Some("may have only letters, digits, emoji and - _ . ~ + @ /")
    } else if text.split('/').any(|part| matches!(part, "" | "." | "..")) {
        // Browsers and proxies would rewrite such a path.
        Some("has an empty part, \".\" or \"..\" where a name must be")
    } else if text.split('/').next().is_some_and(is_reserved) {
        Some("is a reserved path")
    } else {
        None
    }
}

/// Characters that make two slugs look alike, or reverse the direction of the text around them.
fn is_invisible(c: char) -> bool {
    matches!(
        c,
        '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{fffd}'
    )
}

/// Returns the name in lower case and punycode. Empty stands for the default domain.
pub fn domain(text: &str) -> Result<String> {
    let name = text.trim().trim_end_matches('.');
    if name.is_empty() {
        return Ok(String::new());
    }
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.[:]".contains(c);
    let host = Host::parse(name).ok().map(|host| host.to_string());
    host.filter(|host| host.len() <= LONGEST_HOST && host.chars().all(plain))
        .ok_or_else(|| {
            let text = quoted(text);
            invalid!("the domain {text} must be a host name alone, such as go.example.org")
        })
}

/// Line breaks and other control characters become spaces.
pub fn title(text: &str) -> Result<String> {
    let title = text.replace(char::is_control, " ").trim().to_owned();
    require!(
        title.chars().count() <= LONGEST_TITLE,
        "the title has more than {LONGEST_TITLE} characters"
    );
    Ok(title)
}

/// Empty stands for no group.
pub fn group(text: &str) -> Result<String> {
    match text.trim() {
        "" => Ok(String::new()),
        text => name("group", text),
    }
}

/// The name of a group or a key.
pub fn name(of: &str, text: &str) -> Result<String> {
    let name = text.trim();
    require!(
        (1..=LONGEST_NAME).contains(&name.chars().count()) && !name.contains(char::is_control),
        "the name of a {of} must have 1 to {LONGEST_NAME} characters, on one line"
    );
    Ok(name.into())
}

/// Shortens and escapes a user's text, so that a message can show it in a terminal.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slug_is_a_visible_path() {
        for good in [
            "a",
            "007",
            "Spring-24_v1.2",
            "年度",
            "🎉",
            "API",
            "admins",
            "c/api",
        ] {
            assert!(is_slug(good), "{good}");
        }
        let long = "x".repeat(101);
        let bad = ["", "a b", "a?b", "a#b", "%41", "..", "api", "a\0"];
        let bad = bad
            .into_iter()
            .chain(["/a", "a/", "a//b", "a/../b", "api/a"]);
        for bad in bad.chain(["a\u{202e}b", "a\u{a0}", &long]) {
            assert!(!is_slug(bad), "{bad:?}");
        }
        assert!(is_slug(&random_slug()));
    }

    #[test]
    fn a_domain_has_one_spelling() {
        assert_eq!(domain(" Go.Example.ORG. ").unwrap(), "go.example.org");
        assert_eq!(domain("münchen.example").unwrap(), "xn--mnchen-3ya.example");
        for bad in ["https://a.example", "a.example/x", "a.example:80", "a\"b"] {
            assert!(domain(bad).is_err(), "{bad}");
        }
    }
}
