use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::field::{LONGEST_HOST, quoted};
use super::sites;
use crate::error::{Result, invalid, require};

const LONGEST_TARGET: usize = 4096;

/// Schemes that name a person to reach. None of them runs code in a browser.
const CONTACT_SCHEMES: [&str; 3] = ["mailto", "tel", "sms"];

/// Where a link leads: a web page or a contact, as a URL in printable ASCII.
#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub url: String,
    /// Empty for a contact.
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
            Ok(url) if CONTACT_SCHEMES.contains(&url.scheme()) => {
                require!(
                    !url[Position::BeforeUsername..].is_empty(),
                    "the target {} names nobody",
                    shown()
                );
                // The parser leaves the spaces in a telephone number.
                return Self::new(url.as_str().replace(' ', "%20"), String::new());
            }
            Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
                let shown = shown();
                return Err(invalid!(
                    "the target {shown} must begin with http://, https://, mailto:, tel: or sms:"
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
        Self::new(url, host)
    }

    fn new(url: String, host: String) -> Result<Self> {
        require!(
            url.len() <= LONGEST_TARGET,
            "the target has more than {LONGEST_TARGET} bytes once it is encoded"
        );
        Ok(Self { url, host })
    }

    /// The host, and for an IP address the port: see [`sites::site`]. A contact has none.
    pub fn site(&self) -> Option<String> {
        match sites::is_address(&self.host) {
            true => Some(sites::site(&Url::parse(&self.url).ok()?)),
            false => (!self.host.is_empty()).then(|| self.host.clone()),
        }
    }

    /// The text that a search looks through: the URL, and its decoded form if that differs.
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
    fn a_contact_is_a_target() {
        let url = |text| Target::parse(text).unwrap().url;
        assert_eq!(url("TEL:+44 20 7946 0000"), "tel:+44%2020%207946%200000");
        assert_eq!(
            url("mailto:a@b.example?subject=Grüße"),
            "mailto:a@b.example?subject=Gr%C3%BC%C3%9Fe"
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
            "mailto:",
            "data:text/html,x",
        ];
        for bad in bad.into_iter().chain(["https://a.example/\r\nX: y", &long]) {
            assert!(Target::parse(bad).is_err(), "{bad}");
        }
    }
}
