//! The places where the service itself answers, to which no link may lead.

use std::net::{IpAddr, SocketAddr};

use url::{Host, Url};

use super::Turn;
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

/// A domain is ours on every port, and an IP address on one. Every spelling of this machine is
/// `localhost`.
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

/// Where a process answers.
pub fn of_process(address: SocketAddr, public_url: Option<&Url>) -> Vec<String> {
    let listening = Url::parse(&format!("http://{address}")).ok();
    listening.iter().chain(public_url).map(site).collect()
}

/// Tells all processes, and `import`, where this one answers.
pub async fn announce(
    database: &Database,
    sites: Vec<String>,
    public_url: Option<&Url>,
) -> Result<()> {
    let mut turn = Turn::take(database).await?;
    // A domain is ours only while it is the default one, or has links.
    for site in sites.into_iter().filter(|site| site.contains(':')) {
        if turn.ledger.sites.insert(site.clone()) {
            let add = Sql::new("INSERT INTO link_sites (site) VALUES (?)").bind(site);
            add.run(&mut turn.transaction).await?;
        }
    }
    if let Some(url) = public_url {
        let (connection, ledger) = (&mut turn.transaction, &mut turn.ledger);
        ledger.name_default_domain(connection, host(url)).await?;
    }
    turn.commit().await
}
