//! A server's URL, which prints without its password.

use std::fmt;

use url::Url;

use crate::ConnectError;
use crate::credentials::CredentialSource;

const MOST_HOSTS: usize = 1000;

#[derive(Clone)]
pub(crate) struct Address {
    /// Has the first host of a list.
    url: Url,
    /// Each `host:port`, as it was written.
    hosts: Vec<String>,
    /// Takes the place of the URL's user name and password.
    pub credentials: Option<CredentialSource>,
    /// If set, connections tell it which keys they use.
    #[cfg(feature = "redis")]
    pub scratch: Option<crate::ScratchNamespace>,
}

impl Address {
    /// Errors never quote `text`: in a malformed URL the password could be anywhere.
    pub(crate) fn parse(text: &str) -> Result<Self, ConnectError> {
        const FORM: &str = "expected a form like redis://user:password@host:6379, \
                            with any of / ? # @ in the password percent-encoded";

        let Some((before, hosts, after)) = split_at_hosts(text) else {
            return Err(ConnectError::bad_url(format!("it has no scheme; {FORM}")));
        };
        if hosts.len() > MOST_HOSTS {
            return Err(ConnectError::bad_url("it has more than 1,000 hosts"));
        }
        let parse = |text: String| {
            Url::parse(&text).map_err(|cause| ConnectError::bad_url(format!("{cause}; {FORM}")))
        };
        let url = parse(format!("{before}{}{after}", hosts[0]))?;

        // `redis://user:12/34@host` parses, as host "user", port 12 and a path with the rest.
        let after_host = &url[url::Position::BeforePath..];
        if (url.port().is_some() || hosts.len() > 1) && after_host.contains('@') {
            return Err(ConnectError::bad_url(format!(
                "it has an @ after the port; {FORM}"
            )));
        }
        let host = |url: &Url| url[url::Position::BeforeHost..url::Position::AfterPort].to_owned();
        let others = hosts[1..]
            .iter()
            .map(|other| Ok(host(&parse(format!("redis://{other}"))?)));
        Ok(Self {
            hosts: std::iter::once(Ok(host(&url)))
                .chain(others)
                .collect::<Result<_, _>>()?,
            url,
            credentials: None,
            #[cfg(feature = "redis")]
            scratch: None,
        })
    }

    pub(crate) fn with_credentials(mut self, source: Option<CredentialSource>) -> Self {
        self.credentials = source;
        self
    }

    #[cfg(feature = "redis")]
    pub(crate) fn with_scratch(mut self, scratch: Option<crate::ScratchNamespace>) -> Self {
        self.scratch = scratch;
        self
    }

    /// Each host, with its port if it has one.
    pub(crate) fn hosts(&self) -> &[String] {
        &self.hosts
    }

    /// One of the [`hosts`](Self::hosts) without its port, and without the brackets of IPv6.
    #[cfg(feature = "tls")]
    pub(crate) fn without_port(host: &str) -> &str {
        match host.strip_prefix('[') {
            Some(ipv6) => ipv6.split(']').next().unwrap_or(ipv6),
            None => host.split(':').next().unwrap_or(host),
        }
    }

    /// One of the [`hosts`](Self::hosts), with `default` as its port if it has none.
    pub(crate) fn with_port(host: &str, default: u16) -> String {
        match host.contains(':') && !host.ends_with(']') {
            true => host.to_owned(),
            false => format!("{host}:{default}"),
        }
    }

    /// The value of one of the query's parameters.
    pub(crate) fn parameter(&self, name: &str) -> Option<String> {
        let found = self.url.query_pairs().find(|(key, _)| key == name);
        found.map(|(_, value)| value.into_owned())
    }

    pub(crate) fn scheme(&self) -> &str {
        self.url.scheme()
    }

    /// The whole URL, password included: for a driver, never for a message.
    pub(crate) fn with_password(&self) -> &Url {
        &self.url
    }

    /// The error for a scheme that is none of `supported`.
    pub(crate) fn unsupported(&self, supported: &str) -> ConnectError {
        ConnectError::bad_url(format!(
            "the scheme {}:// is not supported; use {supported}",
            self.scheme()
        ))
    }
}

/// Schemes like `redis+cluster` take a list of hosts, which no URL parser does.
fn split_at_hosts(text: &str) -> Option<(&str, Vec<&str>, &str)> {
    let (scheme, rest) = text.split_once("://")?;
    let (authority, after) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let hosts = authority.rsplit('@').next()?;
    let before = &text[..text.len() - hosts.len() - after.len()];
    let takes_list = scheme.contains('+') || scheme == "zookeeper";
    let most = if takes_list { usize::MAX } else { 1 };
    Some((before, hosts.splitn(most, ',').collect(), after))
}

/// Leaves out the user name and the query too: people put passwords in both.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (hosts, path) = (self.hosts().join(","), self.url.path());
        write!(f, "{}://{hosts}{path}", self.scheme())
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_url_shows_its_password() {
        for text in [
            "redis://:hunter2@db:6379/1",
            "redis://hunter2@db",
            "redis://db?password=hunter2",
            "redis://user:12/hunter2@db",
            "redis://user:12#hunter2@db",
            "redis://user:hunter2/x@db",
            "redis://user:hunter2",
            "hunter2:x@db:6379",
            "redis+cluster://:hunter2,x@a:1,b:2",
            "redis+cluster://user:1,hunter2/x@a:1,b:2",
        ] {
            let shown = format!("{:?}", Address::parse(text));
            assert!(!shown.contains("hunter2"), "{text} printed as {shown}");
        }
    }

    #[test]
    fn the_place_stays_readable() {
        let address = Address::parse("redis://app:secret@[::1]:6380/2").unwrap();
        assert_eq!(address.to_string(), "redis://[::1]:6380/2");
    }
}
