//! The handle, and the thread that accepts connections.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::Profile;
use crate::connection::Connection;
use crate::faults::{Direction, Faults, Shared};
use crate::imitation::Imitation;

/// Forwards a loopback port to a server, with faults on demand. Bytes keep their order.
///
/// It runs on a thread of its own, so it goes on while its owner blocks or pauses tokio's clock.
/// Dropping it closes the port and every connection.
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    _stop: oneshot::Sender<()>,
}

impl Proxy {
    /// Listens on a free loopback port, and forwards to `upstream`, a `host:port`.
    pub fn start(upstream: &str) -> io::Result<Self> {
        Self::imitate(upstream, Profile::Redis)
    }

    /// Like [`start`](Self::start), but makes the Redis at `upstream` behave as `profile` says.
    pub fn imitate(upstream: &str, profile: Profile) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let listener = {
            let _entered = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let shared = Arc::new(Shared {
            upstream: upstream.to_owned().into(),
            imitation: (profile.behaviour()).map(|behaviour| Imitation::new(behaviour, address)),
            ..Shared::default()
        });
        runtime.spawn(accept(listener, shared.clone()));
        let (_stop, stopped) = oneshot::channel();
        thread::Builder::new()
            .name("proxy".into())
            .spawn(move || runtime.block_on(stopped))?;
        Ok(Self {
            address,
            shared,
            _stop,
        })
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The port where clients connect.
    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Forwards new connections to another server, as a changed DNS name would.
    pub fn redirect(&self, upstream: &str) {
        *self.shared.upstream.lock() = upstream.to_owned();
    }

    /// Delays what clients send from now on.
    pub fn delay_requests(&self, delay: Duration) {
        self.change(|faults| faults.directions[Direction::Requests as usize].delay = delay);
    }

    /// Delays what the server sends from now on.
    pub fn delay_replies(&self, delay: Duration) {
        self.change(|faults| faults.directions[Direction::Replies as usize].delay = delay);
    }

    /// Lets each connection's replies through at no more than this many bytes a second.
    pub fn throttle_replies(&self, rate: u32) {
        let time_per_byte = Duration::from_secs(1) / rate;
        self.change(|faults| {
            faults.directions[Direction::Replies as usize].time_per_byte = time_per_byte
        });
    }

    /// Keeps what clients send until [`release_requests`](Self::release_requests).
    pub fn hold_requests(&self) {
        self.set_held(Direction::Requests, true);
    }

    /// Delivers the held requests, even those of a client that has hung up since.
    pub fn release_requests(&self) {
        self.set_held(Direction::Requests, false);
    }

    /// Keeps what the server sends until [`release_replies`](Self::release_replies).
    pub fn hold_replies(&self) {
        self.set_held(Direction::Replies, true);
    }

    /// Delivers the held replies.
    pub fn release_replies(&self) {
        self.set_held(Direction::Replies, false);
    }

    /// Whether `bytes` are among the first megabyte that came in since a hold began.
    /// Empty `bytes` ask whether anything has.
    pub fn is_holding(&self, bytes: impl AsRef<[u8]>) -> bool {
        let bytes = bytes.as_ref();
        self.shared.held_bytes.iter().any(|held_so_far| {
            let held = held_so_far.lock();
            (0..held.len()).any(|start| held[start..].starts_with(bytes))
        })
    }

    /// Closes every connection, losing what is held or delayed. New ones are still served.
    pub fn cut(&self) {
        self.change(|faults| faults.cuts += 1);
    }

    /// Closes each new connection at once, until [`heal`](Self::heal). Open ones go on.
    pub fn refuse(&self) {
        self.change(|faults| faults.refusing = true);
    }

    /// Silences every connection, and each new one until [`heal`](Self::heal), closing none.
    ///
    /// They stay silent for good, as behind a firewall that has forgotten them. For a silence
    /// that connections outlive, hold both directions.
    pub fn black_hole(&self) {
        self.change(|faults| {
            faults.black_hole = true;
            faults.black_holes += 1;
        });
    }

    /// Ends all delays, holds, refusals and black holes.
    pub fn heal(&self) {
        self.change(|faults| {
            *faults = Faults {
                cuts: faults.cuts,
                black_holes: faults.black_holes,
                ..Faults::default()
            }
        });
    }

    fn set_held(&self, direction: Direction, held: bool) {
        self.change(|faults| faults.directions[direction as usize].held = held);
    }

    fn change(&self, change: impl FnOnce(&mut Faults)) {
        self.shared.faults.send_modify(|faults| {
            change(faults);
            for (faults_here, held_so_far) in faults.directions.iter().zip(&self.shared.held_bytes)
            {
                if !faults_here.held {
                    held_so_far.lock().clear();
                }
            }
        });
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            // Out of file descriptors, most likely: give connections time to end.
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let at_accept = *shared.faults.borrow();
        if !at_accept.refusing {
            let shared = shared.clone();
            tokio::spawn(Connection { shared, at_accept }.serve(client));
        }
    }
}
