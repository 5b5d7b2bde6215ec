//! Connections: their limits, and their end at shutdown.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_service::Service;

use super::App;
use crate::link::field;

const MOST_CONNECTIONS: u64 = 20_000;
/// Kept for the database, Redis and files.
const SPARE_DESCRIPTORS: u64 = 100;
const LARGEST_HEAD: usize = 32 * 1024;
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// From one request to the next. Longer than proxies keep an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Server(TcpListener);

struct Shared {
    app: Arc<App>,
    router: Router,
    calls: TaskTracker,
}

impl Server {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096).map(Self)
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Serves until `stop` resolves, and then lets the requests under way finish.
    pub async fn run<T>(self, app: App, stop: impl Future<Output = T>) -> T {
        let app = Arc::new(app);
        let shared = Arc::new(Shared {
            router: super::router(Arc::clone(&app)),
            app,
            calls: TaskTracker::new(),
        });
        let (connections, draining) = (TaskTracker::new(), CancellationToken::new());
        let room = room_for_connections();
        let accept = async {
            loop {
                match self.0.accept().await {
                    Ok(_) if connections.len() >= room => {}
                    Ok((stream, peer)) => {
                        let (shared, draining) = (Arc::clone(&shared), draining.child_token());
                        connections.spawn(shared.converse(stream, peer.ip(), draining));
                    }
                    Err(_) => sleep(ACCEPT_PAUSE).await,
                }
            }
        };
        let outcome = tokio::select! {
            outcome = stop => outcome,
            never = accept => never,
        };

        drop(self);
        draining.cancel();
        let drained = async {
            for tasks in [&connections, &shared.calls] {
                tasks.close();
                tasks.wait().await;
            }
        };
        if timeout(DRAIN_TIMEOUT, drained).await.is_err() {
            tracing::warn!("stopping with requests under way, after {DRAIN_TIMEOUT:?}");
        }
        outcome
    }
}

impl Shared {
    async fn converse(self: Arc<Self>, stream: TcpStream, peer: IpAddr, drain: CancellationToken) {
        let _ = stream.set_nodelay(true);
        let requests = AtomicU32::new(0);
        let service = service_fn(|request| {
            requests.fetch_add(1, Relaxed);
            self.answer(request, peer)
        });
        let mut connection = pin!(
            http1::Builder::new()
                .max_buf_size(LARGEST_HEAD)
                .writev(false)
                .serve_connection(TokioIo::new(stream), service)
        );
        tokio::select! {
            biased;
            _ = &mut connection => {}
            () = stalled(&requests) => {}
            () = drain.cancelled() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        peer: IpAddr,
    ) -> Result<Response, Infallible> {
        let first_segment = request.uri().path().split('/').nth(1);
        if !first_segment.is_some_and(field::is_reserved) {
            return Ok(self.app.redirects.answer(request, peer).await);
        }
        // In a task of its own, so that a client who hangs up cannot stop a write halfway.
        let call = self.calls.spawn(self.router.clone().call(request));
        let panicked = |_| Ok(StatusCode::INTERNAL_SERVER_ERROR.into_response());
        call.await.unwrap_or_else(panicked)
    }
}

/// Resolves when the client has stopped sending, or reading. It costs no timer for each request.
async fn stalled(requests: &AtomicU32) {
    let (mut seen, mut patience) = (0, FIRST_REQUEST_TIMEOUT);
    loop {
        sleep(patience).await;
        let now = requests.load(Relaxed);
        if now == seen {
            return;
        }
        (seen, patience) = (now, IDLE_TIMEOUT);
    }
}

fn room_for_connections() -> usize {
    let wanted = MOST_CONNECTIONS + SPARE_DESCRIPTORS;
    let mut limit = getrlimit(Resource::Nofile);
    let raised = limit.maximum.map_or(wanted, |maximum| maximum.min(wanted));
    limit.current = limit.current.map(|current| current.max(raised));
    let _ = setrlimit(Resource::Nofile, limit);
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(wanted);
    let room = descriptors.saturating_sub(SPARE_DESCRIPTORS);
    room.clamp(1, MOST_CONNECTIONS) as usize
}
