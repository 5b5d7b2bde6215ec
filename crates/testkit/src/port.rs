//! Loopback ports that stay ours while their server is down.

use std::net::{Ipv4Addr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

/// Below the range from which the system picks ports, so no outgoing connection takes one.
const PORTS: Range<u16> = 12_000..32_000;

/// A TCP port, reserved against other tests, in any process, by holding the UDP port of the same number.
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

    /// A port, and the one 10,000 above it, where a node of a Redis cluster listens to its peers.
    pub fn reserve_with_bus() -> (Self, Self) {
        let pair = |_| {
            let number = fastrand::u16(PORTS.start..PORTS.end - 10_000);
            Self::try_reserve(number).zip(Self::try_reserve(number + 10_000))
        };
        (0..PORTS.len())
            .find_map(pair)
            .expect("no free loopback ports")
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
