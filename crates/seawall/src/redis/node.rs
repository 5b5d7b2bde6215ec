//! One socket, and so one server process for its whole life. Every call has a time limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, FromRedisValue, InfoDict, Pipeline, PushInfo,
    PushKind, RedisResult, Value,
};
use tokio::sync::SetOnce;

use super::Failure;
use super::dialer::{Dial, Socket};
use super::link::{Event, Listener};
use super::pulse::Pulse;
use super::server::Primary;
use crate::clock::Moment;

/// How many timeouts a call may take on a busy connection.
const MOST_TIMEOUTS: u32 = 10;
const GRACE: Duration = Duration::from_millis(20);

/// Why a connection is of no more use. Its nodes share it, and the first cause stands.
pub(super) type Ending = Arc<SetOnce<Failure>>;

pub(super) struct Node {
    pub place: ConnectionAddr,
    /// What `INFO` said when the socket was opened.
    pub info: InfoDict,
    /// How many replicas could take its place.
    pub replicas: AtomicUsize,
    /// Until when its replicas count as too slow to wait for.
    pub lags_until: AtomicU64,
    socket: Socket,
    timeout: Duration,
    pulse: Arc<Pulse>,
    /// Once it has failed to answer, calls fail at once, and hold up none to the other nodes.
    is_silent: AtomicBool,
    ending: Ending,
}

impl Node {
    pub(super) async fn open(
        dial: &Dial,
        primary: &Primary,
        timeout: Duration,
        listener: Listener,
        ending: Ending,
    ) -> Result<Self, Failure> {
        let pulse = Arc::<Pulse>::default();
        let config = AsyncConnectionConfig::new().set_push_sender({
            let (ending, pulse) = (Arc::clone(&ending), Arc::clone(&pulse));
            move |push: PushInfo| {
                pulse.note_push();
                deliver(&push, &listener, &ending);
                Ok::<(), std::convert::Infallible>(())
            }
        });
        let socket = dial
            .open(&primary.place, config, Arc::clone(&pulse))
            .await?;
        Ok(Self {
            place: primary.place.clone(),
            info: redis::cmd("INFO").query_async(&mut socket.handle()).await?,
            replicas: AtomicUsize::new(primary.replicas),
            lags_until: AtomicU64::new(0),
            socket,
            timeout,
            pulse,
            is_silent: AtomicBool::new(false),
            ending,
        })
    }

    pub(super) async fn subscribe(&self, channel: &str) -> Result<(), Failure> {
        Ok(self.socket.handle().subscribe(channel).await?)
    }

    pub(super) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        self.in_time(command.query_async(&mut self.socket.handle()))
            .await
    }

    /// Gives each command's outcome.
    pub(super) async fn query_all(
        &self,
        commands: &mut Pipeline,
    ) -> Result<Vec<RedisResult<Value>>, Failure> {
        self.in_time(
            commands
                .ignore_errors()
                .query_async(&mut self.socket.handle()),
        )
        .await
    }

    /// Ends the connection if the failure is one that lasts.
    pub(super) fn note(&self, failure: impl Into<Failure>) -> Failure {
        let failure = failure.into();
        // A demoted primary says READONLY; its name may lead to the new one by now.
        if matches!(failure, Failure::Broken(_)) || failure.code() == Some("READONLY") {
            let _ = self.ending.set(failure.clone());
        }
        failure
    }

    async fn in_time<T>(&self, reply: impl Future<Output = RedisResult<T>>) -> Result<T, Failure> {
        if self.is_silent.load(Relaxed) {
            return Err(Failure::TimedOut(self.timeout));
        }
        let reply = tokio::select! {
            biased;
            reply = reply => reply,
            () = self.out_of_time() => return Err(Failure::TimedOut(self.timeout)),
        };
        self.pulse.note_reply();
        reply.map_err(|error| self.note(error))
    }

    /// The timeout counts silence: a connection that still answers earlier calls, or carries a
    /// large value, is busy. Giving up on it would send its load to the database.
    async fn out_of_time(&self) {
        let sent = Moment::now();
        let mut deadline = sent + self.timeout;
        while deadline <= sent + self.timeout * MOST_TIMEOUTS {
            tokio::time::sleep(deadline.remaining()).await;
            let held_up = deadline.elapsed();
            if held_up > GRACE {
                // The reply may be waiting in the socket, or the request not even have left.
                tokio::time::sleep(held_up.min(self.timeout)).await;
            }
            let last_sign = self.pulse.latest();
            if last_sign + self.timeout <= deadline {
                self.is_silent.store(true, Relaxed);
                let _ = self.ending.set(Failure::TimedOut(self.timeout));
                return;
            }
            deadline = last_sign + self.timeout;
        }
    }
}

fn deliver(push: &PushInfo, listener: &Listener, ending: &SetOnce<Failure>) {
    match (&push.kind, push.data.as_slice()) {
        (PushKind::Message, [Value::BulkString(channel), Value::BulkString(payload)]) => {
            listener(Event::Message { channel, payload });
        }
        (PushKind::Disconnection, _) => {
            let closed = std::io::Error::from(std::io::ErrorKind::ConnectionReset);
            let _ = ending.set(Failure::Broken(closed.into()));
        }
        _ => {}
    }
}
