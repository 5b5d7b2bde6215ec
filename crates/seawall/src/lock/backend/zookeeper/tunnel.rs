//! TLS for the ZooKeeper driver, through a loopback port for each server.
//!
//! The driver takes no stream from its caller, and its own TLS would link a second cryptography
//! library, aws-lc. So it speaks plainly to these ports, and the tunnel adds TLS.
//!
//! Any program on the machine can reach a loopback port, and must not get to use our client
//! certificate. The driver therefore presents a random secret as its first credential. The tunnel
//! opens nothing before it has seen that, and answers the credential itself.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use zookeeper_client::Connector;

use super::hosts::DEFAULT_PORT;
use crate::address::Address;
use crate::backoff::Backoff;
use crate::tls;

/// For each server. The driver has one connection at a time, and the rest are closing.
const MOST_CONNECTIONS: usize = 16;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The packets of a handshake have under 100 bytes.
const LONGEST_PACKET: u32 = 1024;

type Secret = [u8; 32];

/// Closes its ports when dropped. Open connections go on, so that a session can still be closed.
pub(super) struct Tunnel {
    /// The loopback `host:port` of each server.
    pub hosts: Vec<String>,
    secret: Secret,
    _listeners: Vec<AbortOnDropHandle<()>>,
}

/// Where one port leads.
struct Route {
    server: String,
    tls: tls::Settings,
    secret: Secret,
}

impl Tunnel {
    pub async fn open(address: &Address, tls: &tls::Settings) -> io::Result<Self> {
        let mut secret = Secret::default();
        getrandom::fill(&mut secret).map_err(|cause| io::Error::other(cause.to_string()))?;
        let (mut hosts, mut listeners) = (Vec::new(), Vec::new());
        for host in address.hosts() {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            hosts.push(listener.local_addr()?.to_string());
            let route = Arc::new(Route {
                server: Address::with_port(host, DEFAULT_PORT),
                tls: tls.clone(),
                secret,
            });
            listeners.push(AbortOnDropHandle::new(tokio::spawn(route.serve(listener))));
        }
        Ok(Self {
            hosts,
            secret,
            _listeners: listeners,
        })
    }

    /// Gives the driver the secret. Call this before adding any other credential.
    pub fn admit(&self, connector: Connector) -> Connector {
        connector.with_auth("tunnel", &self.secret)
    }
}

impl Route {
    async fn serve(self: Arc<Self>, listener: TcpListener) {
        let permits = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));
        while let Ok(permit) = Arc::clone(&permits).acquire_owned().await {
            let Ok((driver, _)) = listener.accept().await else {
                backoff.wait().await;
                continue;
            };
            backoff.reset();
            let route = Arc::clone(&self);
            tokio::spawn(async move {
                if let Err(cause) = route.relay(driver).await {
                    tracing::warn!(server = route.server, %cause, "cannot reach ZooKeeper by TLS");
                }
                drop(permit);
            });
        }
    }

    async fn relay(&self, mut driver: TcpStream) -> io::Result<()> {
        driver.set_nodelay(true)?;
        let handshake = async {
            // The driver sends its credentials right behind its request for a session.
            let request = read_packet(&mut driver).await?;
            let credential = read_packet(&mut driver).await?;
            if !credential.ends_with(&self.secret) {
                return Err(io::Error::other("another program used the local port"));
            }
            let stream = TcpStream::connect(&self.server).await?;
            stream.set_nodelay(true)?;
            let (tls, host) = (self.tls.load()?, Address::without_port(&self.server));
            let mut server = tls.handshake(host, stream).await?;
            server.write_all(&request).await?;
            server.flush().await?;
            driver.write_all(&read_packet(&mut server).await?).await?;
            // A reply has a length, the request's id, a transaction id and an error code.
            let accepted = [&16_u32.to_be_bytes(), &credential[4..8], &[0; 12]].concat();
            driver.write_all(&accepted).await?;
            Ok(server)
        };
        let mut server = timeout(HANDSHAKE_TIMEOUT, handshake).await??;
        // From here on the driver notices a lost connection, and reports it.
        let _ = copy_bidirectional(&mut driver, &mut server).await;
        Ok(())
    }
}

/// Reads one packet, with the length that precedes it.
async fn read_packet(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await?;
    if length > LONGEST_PACKET {
        return Err(io::Error::other("this is not ZooKeeper's handshake"));
    }
    let mut packet = length.to_be_bytes().to_vec();
    packet.resize(4 + length as usize, 0);
    stream.read_exact(&mut packet[4..]).await?;
    Ok(packet)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_a_client_with_the_secret_reaches_the_server() {
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let url = format!("zookeeper+tls://{}", server.local_addr().unwrap());
        let address = Address::parse(&url).unwrap();
        let tls = tls::Settings::of(&address).unwrap();
        let tunnel = Tunnel::open(&address, &tls).await.unwrap();
        let present = async |secret: Secret| {
            let mut client = TcpStream::connect(&tunnel.hosts[0]).await.unwrap();
            let packets = [b"\0\0\0\0\0\0\0\x20", &secret[..]].concat();
            client.write_all(&packets).await.unwrap();
            client
        };

        assert!(present([0; 32]).await.read_u8().await.is_err());
        assert!(server.accept().now_or_never().is_none());

        let _driver = present(tunnel.secret).await;
        let accepted = testkit::in_time("the tunnel connects", server.accept()).await;
        assert!(accepted.is_ok());
    }
}
