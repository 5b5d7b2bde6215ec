//! Reconnects to Redis, and acts as a circuit breaker: once Redis has failed to answer, calls fail
//! at once until a new connection has been opened.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::generation::LONGEST_SILENCE;
use super::identity::Identity;
use super::{Call, Connection, Failure, Server};
use crate::ConnectError;
use crate::address::Address;
use crate::backoff::Backoff;
use crate::clock::Moment;

/// Connecting takes several round trips and perhaps a DNS query, so it gets longer than a call.
pub(super) const LEAST_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How long a [`DegradedConnection`] is used, which is longer than a cluster takes to replace a
/// primary. It keeps its old `run_id`, and no lock is granted while clients disagree on that, so it
/// is dropped after this time or as soon as a primary has been replaced.
const DEGRADED_TIME: Duration = Duration::from_secs(60);

/// What a [`Link`] tells its owner. The listener runs on the link's tasks and must not block.
pub(crate) enum Event<'a> {
    /// A connection has opened, and has subscribed unless the server is full. Messages that were
    /// published before this were lost.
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

/// The latest connection to a cluster. After it has ended because one primary failed, its sockets
/// to the other primaries still work. Locks go on with it, since they get no partial connection.
type DegradedConnection = Arc<Mutex<Option<Arc<Connection>>>>;

/// Keeps a [`Connection`] open, and closes it when dropped.
pub(crate) struct Link {
    state: watch::Receiver<State>,
    degraded: DegradedConnection,
    address: Address,
    timeout: Duration,
    _reconnect_task: AbortOnDropHandle<()>,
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
        let degraded = DegradedConnection::default();
        let reconnect = keep_connected(
            server.clone(),
            timeout,
            channels,
            Arc::new(listener),
            sender,
            Arc::clone(&degraded),
        );
        Self {
            state,
            degraded,
            address: server.address().clone(),
            timeout,
            _reconnect_task: AbortOnDropHandle::new(tokio::spawn(reconnect)),
        }
    }

    /// Waits for the first attempt to connect.
    pub(crate) async fn established(&self) -> Result<Arc<Connection>, ConnectError> {
        let mut state = self.state.clone();
        let _ = state
            .wait_for(|state| matches!(state, State::Up(_) | State::Down(_)))
            .await;
        self.wait_for_attempt().await.map_err(|failure| {
            let server = self.address.to_string();
            if failure.is_about_credentials() {
                ConnectError::Credentials { server }
            } else if let Failure::Unsupported(reason) = &*failure {
                let reason = reason.clone();
                ConnectError::Unsupported { server, reason }
            } else {
                let source = Box::new(Failure::clone(&failure));
                ConnectError::Unreachable { server, source }
            }
        })
    }

    /// The present connection, for calls that must know which server process answered.
    pub(crate) async fn connection(&self) -> Result<Arc<Connection>, Failure> {
        if self.state.has_changed().is_err() {
            let stopped = Failure::broken("the runtime that connected has stopped");
            return Err(Failure::Down(Arc::new(stopped)));
        }
        let known = usable(&self.state.borrow());
        match known {
            Some(outcome) => outcome,
            None => self.wait_for_attempt().await,
        }
        .map_err(Failure::Down)
    }

    /// Like [`connection`](Self::connection), for data that lies in a single slot. While a cluster
    /// lacks a primary, it returns the previous connection, on which the other primaries answer.
    pub(crate) async fn connection_or_degraded(&self) -> Result<Arc<Connection>, Failure> {
        let present = self.connection().await;
        present.or_else(|failure| self.degraded.lock().clone().ok_or(failure))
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

    async fn wait_for_attempt(&self) -> Result<Arc<Connection>, Arc<Failure>> {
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

/// A closed socket can often be replaced at once, so calls wait for that. A timeout means an
/// outage, so calls fail.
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
    degraded: DegradedConnection,
) {
    let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
    let (mut previous, mut lost) = (Identity::default(), Moment::PAST);
    loop {
        let attempt = Connection::open(
            &server,
            timeout,
            &channels,
            Arc::clone(&listener),
            &previous,
        );
        let attempt = tokio::select! {
            biased;
            attempt = attempt => attempt,
            failure = connect_timeout(&server, &state, timeout) => Err(failure),
        };
        match attempt {
            Ok(connection) => {
                let opened = tokio::time::Instant::now();
                previous = connection.identity.clone();
                let connection = Arc::new(connection);
                *degraded.lock() = server.is_cluster().then(|| Arc::clone(&connection));
                state.send_replace(State::Up(Arc::clone(&connection)));
                listener(Event::Connected);

                let cause = tokio::select! {
                    cause = connection.ended() => cause,
                    cause = connection.watch_primaries() => cause,
                    cause = connection.await_missing_primary() => cause,
                    cause = connection.keep_beating() => cause,
                    cause = connection.subscribe_later(&channels) => cause,
                };
                tracing::warn!(server = %server.address(), %cause, "lost the connection to Redis");
                connection.note_silent_nodes();
                state.send_replace(after_loss(cause));
                listener(Event::Disconnected);
                lost = Moment::now();
                if opened.elapsed() > LONGEST_PAUSE {
                    backoff.reset();
                    continue;
                }
            }
            Err(failure) => {
                state.send_replace(State::Down(Arc::new(failure)));
                let old = degraded.lock().clone();
                if let Some(old) = old
                    && (lost.elapsed() > DEGRADED_TIME || old.has_outdated_primaries().await)
                {
                    degraded.lock().take();
                }
            }
        }
        tokio::select! {
            () = backoff.wait() => {}
            _ = connect_timeout(&server, &state, timeout) => {}
        }
    }
}

/// Resolves when an attempt to connect has taken too long. Before that, once `timeout` has passed,
/// it makes the calls that wait for the attempt fail.
async fn connect_timeout(
    server: &Server,
    state: &watch::Sender<State>,
    timeout: Duration,
) -> Failure {
    tokio::time::sleep(timeout).await;
    if matches!(*state.borrow(), State::Connecting) {
        state.send_replace(State::Slow(Arc::new(Failure::TimedOut(timeout))));
    }
    tokio::time::sleep(LEAST_CONNECT_TIMEOUT.saturating_sub(timeout)).await;
    if server.has_hidden_replicas() {
        // The attempt may be waiting for another connection's heartbeat.
        tokio::time::sleep(LONGEST_SILENCE).await;
    }
    Failure::TimedOut(timeout.max(LEAST_CONNECT_TIMEOUT))
}
