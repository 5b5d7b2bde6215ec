use std::net::{IpAddr, SocketAddr};

use axum::http::HeaderMap;
use ipnet::IpNet;

/// The networks whose `X-Forwarded-For` is believed.
pub struct Proxies(pub Vec<IpNet>);

impl Proxies {
    /// Each proxy appends the address that it was called from. So this reads the header from its
    /// end, and stops at the first address that is not a trusted proxy.
    pub fn visitor(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let mut address = peer.to_canonical();
        if !self.trusts(address) {
            return address;
        }
        let lines = headers.get_all("x-forwarded-for").into_iter().rev();
        let hops = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
        for hop in hops.map_while(read_address) {
            address = hop.to_canonical();
            if !self.trusts(address) {
                break;
            }
        }
        address
    }

    fn trusts(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address))
    }
}

/// Some proxies add the port.
fn read_address(hop: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(hop).ok()?.trim();
    let with_port = || text.parse().ok().map(|socket: SocketAddr| socket.ip());
    text.parse().ok().or_else(with_port)
}

#[test]
fn only_what_our_own_proxies_added_is_believed() {
    let proxies = Proxies(vec!["10.0.0.0/8".parse().unwrap()]);
    let visitor = |peer: &str, forwarded: &str| {
        let mut headers = HeaderMap::new();
        headers.insert("x-forwarded-for", forwarded.parse().unwrap());
        proxies.visitor(peer.parse().unwrap(), &headers).to_string()
    };
    assert_eq!(visitor("192.0.2.1", "192.0.2.9"), "192.0.2.1");
    assert_eq!(
        visitor("10.0.0.1", "192.0.2.9, 192.0.2.1:443, 10.0.0.2"),
        "192.0.2.1"
    );
    assert_eq!(visitor("::ffff:10.0.0.1", "192.0.2.9, unknown"), "10.0.0.1");
}
