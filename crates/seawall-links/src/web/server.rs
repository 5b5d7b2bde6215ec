//! Connections: their limits, and their end at shutdown.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::http::{Request, StatusCode, Uri};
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

use super::api::Problem;
use super::{App, host};
use crate::link::field;

const MOST_CONNECTIONS: u64 = 20_000;
/// File descriptors that are kept for the database, Redis and files.
const SPARE_DESCRIPTORS: u64 = 100;
const LARGEST_HEAD: usize = 32 * 1024;
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The time from one request to the next. It must be longer than a proxy keeps an idle connection,
/// or the proxy may send a request just as we close. Cloud load balancers keep one for up to 600 s.
const IDLE_TIMEOUT: Duration = Duration::from_secs(650);
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Server(TcpListener);

struct Shared {
    app: Arc<App>,
    router: Router,
    calls: TaskTracker,
}

impl Server {
    /// Takes the address, but refuses connections until [`listen`](Self::listen).
    pub fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(socket)
    }

    pub fn listen(socket: TcpSocket) -> io::Result<Self> {
        socket.listen(4096).map(Self)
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
        let room = connection_limit();
        let accept = async {
            loop {
                match self.0.accept().await {
                    Ok(_) if connections.len() >= room => {}
                    Ok((stream, peer)) => {
                        let (shared, draining) = (Arc::clone(&shared), draining.child_token());
                        connections.spawn(shared.serve_connection(stream, peer.ip(), draining));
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
    async fn serve_connection(
        self: Arc<Self>,
        stream: TcpStream,
        peer: IpAddr,
        drain: CancellationToken,
    ) {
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
            () = idle_timeout(&requests) => {}
            () = drain.cancelled() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }

    async fn answer(
        &self,
        mut request: Request<Incoming>,
        peer: IpAddr,
    ) -> Result<Response, Infallible> {
        if let Err(fault) = host::check(&request) {
            return Ok(Problem::invalid(fault).into_response());
        }
        if let Some(uri) = self.without_base_path(request.uri()) {
            *request.uri_mut() = uri;
        }
        if !field::is_reserved(first_segment(request.uri().path())) {
            return Ok(self.app.redirects.answer(request, peer).await);
        }
        // It runs in a task of its own, so that a client who hangs up cannot stop a write halfway.
        let call = self.calls.spawn(self.router.clone().call(request));
        let panicked = |_| Ok(StatusCode::INTERNAL_SERVER_ERROR.into_response());
        call.await.unwrap_or_else(panicked)
    }

    /// The API and the admin page also answer under the public URL's path. The other reserved
    /// paths don't, so that a proxy which passes that path on doesn't publish the metrics.
    fn without_base_path(&self, uri: &Uri) -> Option<Uri> {
        let base_path = self.app.public_url.as_ref()?.base_path();
        let rest = uri.path_and_query()?.as_str().strip_prefix(base_path)?;
        let is_ours = rest.starts_with('/') && matches!(first_segment(rest), "api" | "admin");
        is_ours.then(|| rest.parse().ok())?
    }
}

fn first_segment(path: &str) -> &str {
    path.split(['/', '?']).nth(1).unwrap_or_default()
}

/// Resolves when the client has stopped sending, or reading. It looks at the count of requests from
/// time to time, which is cheaper than setting a timer for each of them.
async fn idle_timeout(requests: &AtomicU32) {
    let (mut seen, mut limit) = (0, FIRST_REQUEST_TIMEOUT);
    loop {
        sleep(limit).await;
        let now = requests.load(Relaxed);
        if now == seen {
            return;
        }
        (seen, limit) = (now, IDLE_TIMEOUT);
    }
}

fn connection_limit() -> usize {
    let wanted = MOST_CONNECTIONS + SPARE_DESCRIPTORS;
    let mut limit = getrlimit(Resource::Nofile);
    let raised = limit.maximum.map_or(wanted, |maximum| maximum.min(wanted));
    limit.current = limit.current.map(|current| current.max(raised));
    let _ = setrlimit(Resource::Nofile, limit);
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(wanted);
    let room = descriptors.saturating_sub(SPARE_DESCRIPTORS);
    room.clamp(1, MOST_CONNECTIONS) as usize
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_outlasts_a_load_balancers() {
    let requests = AtomicU32::new(1);
    let mut idle = pin!(idle_timeout(&requests));
    for _ in 0..20 {
        let pause = timeout(Duration::from_secs(610), &mut idle);
        assert!(pause.await.is_err());
        requests.fetch_add(1, Relaxed);
    }
    timeout(2 * IDLE_TIMEOUT, idle).await.unwrap();
}
