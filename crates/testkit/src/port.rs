//! Loopback ports that stay ours while their server is down.

use std::net::{Ipv4Addr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

/// Below the range from which the system picks ports, so no outgoing connection takes one.
const PORTS: Range<u16> = 12_000..32_000;

/// A TCP port, reserved against other tests, in any process, by holding its UDP twin.
pub(crate) struct Port {
    pub number: u16,
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        // At random, so that a finished test's clients don't reconnect to the next test's server.
        (0..PORTS.len())
            .find_map(|_| Self::try_reserve(fastrand::u16(PORTS)))
            .expect("no free loopback port")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let _reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        // Bound but never listening: a process forked just now may keep a copy for a moment.
        let probe = TcpSocket::new_v4().ok()?;
        probe.set_reuseaddr(true).ok()?;
        probe.bind((Ipv4Addr::LOCALHOST, number).into()).ok()?;
        Some(Self {
            number,
            _reservation,
        })
    }
}
