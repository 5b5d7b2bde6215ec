//! The places where the service itself answers. A link that leads to one may be part of a loop.

use std::net::{IpAddr, SocketAddr};

use url::{Host, Url};

use super::{PublicUrl, WriteTransaction};
use crate::database::{Database, Sql};
use crate::error::Result;

pub fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_end_matches('.')
}

pub(super) fn is_address(host: &str) -> bool {
    is_localhost(host) || host.starts_with('[') || host.parse::<IpAddr>().is_ok()
}

fn is_localhost(host: &str) -> bool {
    host == "localhost" || host.ends_with(".localhost")
}

/// The part of a URL that says whether it is ours: a domain alone, or an IP address with its port.
/// Every spelling of this machine becomes `localhost`.
pub fn site(url: &Url) -> String {
    let port = url.port_or_known_default().unwrap_or_default();
    let address = match url.host() {
        Some(Host::Ipv4(address)) => IpAddr::from(address),
        Some(Host::Ipv6(address)) => address.to_canonical(),
        _ if is_localhost(host(url)) => return format!("localhost:{port}"),
        _ => return host(url).into(),
    };
    match address.is_loopback() || address.is_unspecified() {
        true => format!("localhost:{port}"),
        false => SocketAddr::new(address, port).to_string(),
    }
}

/// The site of the address that a process listens on.
pub fn of_listener(address: SocketAddr) -> Option<String> {
    Some(site(&Url::parse(&format!("http://{address}")).ok()?))
}

/// Stores where this process answers, so that other processes and `import` know it too.
pub async fn register(
    database: &Database,
    address: SocketAddr,
    public_url: Option<&PublicUrl>,
) -> Result<()> {
    let mut write = WriteTransaction::begin(database, WriteTransaction::TO_ADD).await?;
    let (connection, validator) = (&mut write.transaction, &mut write.validator);
    let sites = of_listener(address).into_iter();
    let sites = sites.chain(public_url.map(|url| site(&url.0)));
    // Only addresses are kept for good. A domain is ours while it is the default one or has links.
    for site in sites.filter(|site| site.contains(':')) {
        if validator.sites.insert(site.clone()) {
            let add = Sql::new("INSERT INTO link_sites (site) VALUES (?)").bind(site);
            add.run(connection).await?;
        }
    }
    if let Some(url) = public_url {
        (validator.set_default_domain(connection, url.default_domain())).await?;
    }
    write.commit().await
}
