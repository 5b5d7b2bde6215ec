//! A server's URL, which prints without its password.

use std::fmt;

use url::Url;

use crate::ConnectError;

#[derive(Clone)]
pub(crate) struct Address(Url);

impl Address {
    /// Errors never quote `text`: in a malformed URL the password could be anywhere.
    pub(crate) fn parse(text: &str) -> Result<Self, ConnectError> {
        const FORM: &str = "expected a form like redis://user:password@host:6379, \
                            with any of / ? # @ in the password percent-encoded";

        if !text.contains("://") {
            return Err(ConnectError::bad_url(format!("it has no scheme; {FORM}")));
        }
        let url =
            Url::parse(text).map_err(|cause| ConnectError::bad_url(format!("{cause}; {FORM}")))?;

        // `redis://user:12/34@host` parses, as host "user", port 12 and a path with the rest.
        let after_host = &url[url::Position::BeforePath..];
        if url.port().is_some() && after_host.contains('@') {
            return Err(ConnectError::bad_url(format!(
                "it has an @ after the port; {FORM}"
            )));
        }
        Ok(Self(url))
    }

    pub(crate) fn scheme(&self) -> &str {
        self.0.scheme()
    }

    /// The whole URL, password included: for a driver, never for a message.
    pub(crate) fn with_password(&self) -> &Url {
        &self.0
    }

    /// The error for a scheme that is none of `supported`.
    pub(crate) fn unsupported(&self, supported: &str) -> ConnectError {
        ConnectError::bad_url(format!(
            "the scheme {}:// is not supported; use {supported}",
            self.scheme()
        ))
    }
}

/// Leaves out the user name and the query too: people put passwords in both.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = &self.0[url::Position::BeforeHost..url::Position::AfterPath];
        write!(f, "{}://{place}", self.scheme())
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
