//! Databases that accept only TLS, and what each SSL mode should do on them.

use crate::{Certificates, MariaDb, Postgres};

/// A database that refuses connections without TLS, so that one which succeeds is encrypted.
pub struct SecureDatabase {
    url: String,
    certificates: Certificates,
    other_authority: Certificates,
    _server: Box<dyn Send + Sync>,
}

impl SecureDatabase {
    /// Starts PostgreSQL.
    pub fn postgres() -> Self {
        let certificates = Certificates::generate();
        let server = Postgres::start_secure(&certificates);
        Self::new(server.url(), certificates, Box::new(server))
    }

    /// Starts MariaDB.
    pub fn mariadb() -> Self {
        Self::start_mysql_like(MariaDb::start_with)
    }

    /// Starts MySQL itself.
    pub fn mysql() -> Self {
        Self::start_mysql_like(MariaDb::start_mysql)
    }

    /// A URL for each SSL mode that must connect.
    pub fn good_urls(&self) -> Vec<String> {
        let (url, ca) = (&self.url, self.certificates.path("ca"));
        let (wrong_name, ca) = (self.by_wrong_name(), ca.display());
        let mut urls = vec![
            url.clone(),
            format!("{url}?sslmode=prefer"),
            format!("{url}?sslmode=require"),
            format!("{wrong_name}?sslmode=verify-ca&sslrootcert={ca}"),
            format!("{url}?sslmode=verify-full&sslrootcert={ca}"),
        ];
        if url.starts_with("mysql") {
            urls.push(format!("{wrong_name}?ssl-mode=VERIFY_CA&ssl-ca={ca}"));
            urls.push(format!("{url}?ssl-mode=VERIFY_IDENTITY&ssl-ca={ca}"));
        }
        urls
    }

    /// URLs that must not connect, each with a part of the error that says why.
    pub fn bad_urls(&self) -> Vec<(String, &'static str)> {
        let (url, wrong_name) = (&self.url, self.by_wrong_name());
        let [ca, other] = [&self.certificates, &self.other_authority].map(|c| c.path("ca"));
        let (ca, other) = (ca.display(), other.display());
        let invalid = "invalid peer certificate";
        vec![
            // The servers word this refusal differently, and MariaDB blames the password.
            (format!("{url}?sslmode=disable"), ""),
            (
                format!("{url}?sslmode=verify-ca&sslrootcert={other}"),
                invalid,
            ),
            (format!("{url}?sslmode=verify-full"), invalid),
            (
                format!("{wrong_name}?sslmode=verify-full&sslrootcert={ca}"),
                "not valid for name",
            ),
            (format!("{url}?sslmode=verify"), "unknown value"),
        ]
    }

    fn start_mysql_like(start: fn(Vec<String>) -> MariaDb) -> Self {
        let certificates = Certificates::generate();
        let option = |stem| format!("--ssl-{stem}={}", certificates.path(stem).display());
        let mut options = Vec::from(["ca", "cert", "key"].map(option));
        options.push("--require-secure-transport=ON".into());
        let server = start(options);
        Self::new(server.url(), certificates, Box::new(server))
    }

    fn new(url: String, certificates: Certificates, server: Box<dyn Send + Sync>) -> Self {
        Self {
            url,
            certificates,
            other_authority: Certificates::generate(),
            _server: server,
        }
    }

    /// The certificate lists only the IP address.
    fn by_wrong_name(&self) -> String {
        self.url.replace("127.0.0.1", "localhost")
    }
}
