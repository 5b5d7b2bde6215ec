//! A connection that comes back by itself, and is its own circuit breaker: once Redis has
//! failed to answer, calls fail at once until a new connection has proved that it is back.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Call, Connection, Failure, Server};
use crate::ConnectError;
use crate::address::Address;
use crate::clock::Moment;

/// Connecting takes several round trips and perhaps a DNS query, so it gets longer than a call.
const LEAST_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// Longer than a cluster takes to replace a primary. The remains keep their old `run_id`, and locks
/// are not granted while clients disagree on that, so they end then or when a primary is replaced.
const REMAINS_LAST: Duration = Duration::from_secs(60);

/// What a [`Link`] tells its owner. The listener runs on the link's tasks and must not block.
pub(crate) enum Event<'a> {
    /// The channels are subscribed, unless the server is full. Messages from before this were lost.
    Connected,
    Disconnected,
    Message {
        channel: &'a [u8],
        payload: &'a [u8],
    },
}

pub(super) type Listener = Arc<dyn Fn(Event<'_>) + Send + Sync>;

#[derive(Clone)]
enum State {
    /// An attempt that is expected to succeed is under way; calls wait for it.
    Connecting,
    /// That attempt has taken longer than a call may.
    Slow(Arc<Failure>),
    Up(Arc<Connection>),
    Down(Arc<Failure>),
}

/// The latest connection to a cluster, which may have ended with most of its nodes alive.
type Remains = Arc<Mutex<Option<Arc<Connection>>>>;

/// Closes its connection when dropped.
pub(crate) struct Link {
    state: watch::Receiver<State>,
    remains: Remains,
    address: Address,
    timeout: Duration,
    _keeper: AbortOnDropHandle<()>,
}

impl Link {
    /// Starts connecting in the background. `timeout` limits each call.
    pub(crate) fn open(
        server: &Server,
        timeout: Duration,
        channels: Vec<String>,
        listener: impl Fn(Event<'_>) + Send + Sync + 'static,
    ) -> Self {
        let (sender, state) = watch::channel(State::Connecting);
        let remains = Remains::default();
        let keeper = keep_connected(
            server.clone(),
            timeout,
            channels,
            Arc::new(listener),
            sender,
            Arc::clone(&remains),
        );
        Self {
            state,
            remains,
            address: server.address().clone(),
            timeout,
            _keeper: AbortOnDropHandle::new(tokio::spawn(keeper)),
        }
    }

    /// Waits for the first attempt to connect.
    pub(crate) async fn established(&self) -> Result<Arc<Connection>, ConnectError> {
        let mut state = self.state.clone();
        let _ = state
            .wait_for(|state| matches!(state, State::Up(_) | State::Down(_)))
            .await;
        self.settled().await.map_err(|failure| {
            let server = self.address.to_string();
            if failure.is_about_credentials() {
                ConnectError::Credentials { server }
            } else {
                let source = Box::new(Failure::clone(&failure));
                ConnectError::Unreachable { server, source }
            }
        })
    }

    /// The present connection, for calls that must know which server process answered.
    pub(crate) async fn connection(&self) -> Result<Arc<Connection>, Failure> {
        let known = usable(&self.state.borrow());
        match known {
            Some(outcome) => outcome,
            None => self.settled().await,
        }
        .map_err(Failure::Down)
    }

    /// As [`connection`](Self::connection), for data that lies whole in one slot. While a cluster
    /// lacks a primary, it gives the connection from before, on which the other primaries answer.
    pub(crate) async fn connection_or_remains(&self) -> Result<Arc<Connection>, Failure> {
        let present = self.connection().await;
        present.or_else(|failure| self.remains.lock().clone().ok_or(failure))
    }

    /// The connection, if there is one just now.
    pub(crate) fn present(&self) -> Option<Arc<Connection>> {
        usable(&self.state.borrow())?.ok()
    }

    /// Whether calls fail at once just now.
    pub(crate) fn is_down(&self) -> bool {
        matches!(usable(&self.state.borrow()), Some(Err(_)))
    }

    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        self.connection().await?.query(command).await
    }

    pub(crate) async fn run<T: FromRedisValue>(&self, call: &Call) -> Result<T, Failure> {
        self.connection().await?.run(call).await
    }

    async fn settled(&self) -> Result<Arc<Connection>, Arc<Failure>> {
        let mut state = self.state.clone();
        loop {
            if let Some(outcome) = usable(&state.borrow_and_update()) {
                return outcome;
            }
            if state.changed().await.is_err() {
                // The runtime that the link was opened on has shut down.
                return Err(Arc::new(Failure::TimedOut(self.timeout)));
            }
        }
    }
}

/// What a call gets in this state; `None` if it should wait.
fn usable(state: &State) -> Option<Result<Arc<Connection>, Arc<Failure>>> {
    match state {
        State::Connecting => None,
        State::Slow(failure) | State::Down(failure) => Some(Err(Arc::clone(failure))),
        State::Up(connection) => match connection.end_cause() {
            None => Some(Ok(Arc::clone(connection))),
            Some(cause) => usable(&after_loss(cause.clone())),
        },
    }
}

/// A closed socket is often just that, and is replaced at once. Silence means an outage.
fn after_loss(cause: Failure) -> State {
    match cause {
        Failure::Broken(_) => State::Connecting,
        _ => State::Down(Arc::new(cause)),
    }
}

async fn keep_connected(
    server: Server,
    timeout: Duration,
    channels: Vec<String>,
    listener: Listener,
    state: watch::Sender<State>,
    remains: Remains,
) {
    let (mut pause, mut lost) = (Duration::ZERO, Moment::PAST);
    loop {
        let attempt = Connection::open(&server, timeout, &channels, Arc::clone(&listener));
        let attempt = tokio::select! {
            biased;
            attempt = attempt => attempt,
            failure = give_up(&state, timeout) => Err(failure),
        };
        match attempt {
            Ok(connection) => {
                let opened = tokio::time::Instant::now();
                let connection = Arc::new(connection);
                *remains.lock() = server.is_cluster().then(|| Arc::clone(&connection));
                state.send_replace(State::Up(Arc::clone(&connection)));
                listener(Event::Connected);

                let cause = tokio::select! {
                    cause = connection.ended() => cause,
                    cause = connection.superseded() => cause,
                    cause = connection.subscribe_later(&channels) => cause,
                };
                tracing::warn!(server = %server.address(), %cause, "lost the connection to Redis");
                state.send_replace(after_loss(cause));
                listener(Event::Disconnected);
                lost = Moment::now();
                if opened.elapsed() > LONGEST_PAUSE {
                    pause = Duration::ZERO;
                }
            }
            Err(failure) => {
                state.send_replace(State::Down(Arc::new(failure)));
                let old = remains.lock().clone();
                if let Some(old) = old
                    && (lost.elapsed() > REMAINS_LAST || old.is_outlived().await)
                {
                    remains.lock().take();
                }
            }
        }
        // Jittered, so that a fleet doesn't return in step.
        tokio::select! {
            () = tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)) => {}
            _ = give_up(&state, timeout) => {}
        }
        pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
    }
}

/// Lets waiting calls go after their own `timeout`, and ends the attempt to connect later.
async fn give_up(state: &watch::Sender<State>, timeout: Duration) -> Failure {
    tokio::time::sleep(timeout).await;
    if matches!(*state.borrow(), State::Connecting) {
        state.send_replace(State::Slow(Arc::new(Failure::TimedOut(timeout))));
    }
    tokio::time::sleep(LEAST_CONNECT_TIMEOUT.saturating_sub(timeout)).await;
    Failure::TimedOut(timeout.max(LEAST_CONNECT_TIMEOUT))
}
