//! One spelling of the TLS parameters for PostgreSQL and MySQL.

use url::Url;

use crate::ConnectError;
use crate::address::Address;

/// PostgreSQL's name of each SSL mode, and MySQL's.
const SSL_MODES: [(&str, &str); 5] = [
    ("disable", "disabled"),
    ("prefer", "preferred"),
    ("require", "required"),
    ("verify-ca", "verify_ca"),
    ("verify-full", "verify_identity"),
];

/// Turns a database URL that Seawall accepts into one for a sqlx pool of your own.
///
/// *Needs the cargo feature `postgres`, `mysql` or `sqlite`.*
///
/// In a MySQL URL, sqlx rejects `sslmode=verify-full` and ignores `sslrootcert`. This translates
/// both into MySQL's spelling, and leaves all else as it is.
///
/// ```
/// let url = seawall::sqlx_url("mysql://db/shop?sslmode=verify-full&sslrootcert=ca.pem")?;
/// assert_eq!(url, "mysql://db/shop?sslmode=verify_identity&ssl-ca=ca.pem");
/// # Ok::<(), seawall::ConnectError>(())
/// ```
///
/// # Errors
///
/// If the URL is malformed.
pub fn sqlx_url(url: &str) -> Result<String, ConnectError> {
    match url.starts_with("sqlite:") {
        true => Ok(url.to_owned()),
        false => Ok(of(&Address::parse(url)?).into()),
    }
}

pub(crate) fn of(address: &Address) -> Url {
    let mut url = address.with_password().clone();
    if matches!(url.scheme(), "mysql" | "mariadb") && url.query().is_some() {
        let parameters = address.with_password().query_pairs();
        let mut query = url.query_pairs_mut();
        query.clear();
        for (name, value) in parameters {
            match (&*name, SSL_MODES.iter().find(|(mode, _)| *mode == value)) {
                ("sslmode" | "ssl-mode", Some((_, mode))) => query.append_pair(&name, mode),
                ("sslrootcert", _) => query.append_pair("ssl-ca", &value),
                _ => query.append_pair(&name, &value),
            };
        }
    }
    // For this mode sqlx uses rustls's default provider, and panics if other crates of the program
    // link a second provider and none has been installed.
    #[cfg(feature = "tls")]
    if (url.query_pairs()).any(|(_, mode)| mode.to_lowercase().replace('_', "-") == "verify-ca") {
        let _ = std::sync::Arc::unwrap_or_clone(crate::tls::provider()).install_default();
    }
    url
}
