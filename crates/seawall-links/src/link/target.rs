use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::field::{LONGEST_HOST, quoted};
use super::sites;
use crate::error::{Error, Result, invalid, require};

const LONGEST_TARGET: usize = 4096;

/// Where a link leads: an http or https URL in printable ASCII.
#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub url: String,
    pub(super) host: String,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        require!(!text.is_empty(), "the target is missing");
        let shown = || quoted(text);
        require!(
            !text.contains(char::is_control),
            "the target {} has a control character",
            shown()
        );
        let url = match Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => url,
            Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
                let shown = shown();
                return Err(invalid!(
                    "the target {shown} must begin with http:// or https://"
                ));
            }
            Err(fault) => return Err(invalid!("the target {} is no URL: {fault}", shown())),
        };
        let host = sites::host(&url).to_owned();
        require!(host.len() <= LONGEST_HOST, "the target's host is too long");
        let url = match is_plain(text, &url) {
            true => text.to_owned(),
            false => String::from(url),
        };
        require!(
            url.len() <= LONGEST_TARGET,
            "the target has more than {LONGEST_TARGET} bytes once it is encoded"
        );
        Ok(Self { url, host })
    }

    /// The host, and for an IP address the port: see [`sites::site`].
    pub fn site(&self) -> Option<String> {
        match sites::is_address(&self.host) {
            true => Some(sites::site(&Url::parse(&self.url).ok()?)),
            false => Some(self.host.clone()),
        }
    }

    /// What a search looks through: also the URL as people read it.
    pub fn words(&self) -> String {
        if !self.url.contains('%') && !self.host.contains("xn--") {
            return self.url.clone();
        }
        let (host, _) = idna::domain_to_unicode(&self.host);
        let readable = percent_decode_str(&self.url).decode_utf8_lossy();
        let readable = readable
            .replacen(&self.host, &host, 1)
            .replace(char::is_control, " ");
        format!("{} {readable}", self.url)
    }

    /// The refusal of a target on one of our own sites.
    pub fn loop_error(&self) -> Error {
        invalid!("the target is on {}, which this service serves", self.host)
    }
}

/// Whether every client reads `text` as we did, so that it can stay as it is, byte for byte.
fn is_plain(text: &str, url: &Url) -> bool {
    let in_rfc_3986 = |c: u8| c.is_ascii_alphanumeric() || b"-._~:/?#[]@!$&'()*+,;=%".contains(&c);
    let rest = text.strip_prefix(&url[..Position::AfterPort]);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
        && text.bytes().all(in_rfc_3986)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_target_is_kept_and_any_other_is_encoded_once() {
        let url = |text| Target::parse(text).unwrap().url;
        for plain in [
            "https://a.example?flag#part",
            "http://a.example/%C3%9F?q='x'",
        ] {
            assert_eq!(url(plain), plain);
        }
        assert_eq!(
            url("HTTP://A.example/a b/%20"),
            "http://a.example/a%20b/%20"
        );
        assert_eq!(
            url(r"http://a.example\@b.example"),
            "http://a.example/@b.example"
        );
    }

    #[test]
    fn other_schemes_and_header_breaks_are_refused() {
        let long = format!("https://a.example/{}", "ß".repeat(700));
        let bad = [
            "javascript:alert(1)",
            "//a.example",
            "a.example",
            "https://",
        ];
        for bad in bad.into_iter().chain(["https://a.example/\r\nX: y", &long]) {
            assert!(Target::parse(bad).is_err(), "{bad}");
        }
    }
}
