//! One socket, which leads to one server process for its whole life. Every call has a time limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, FromRedisValue, InfoDict, Pipeline, PushInfo,
    PushKind, RedisResult, Value,
};
use tokio::sync::SetOnce;

use super::activity::{STALL_THRESHOLD, SocketActivity};
use super::dialer::{Connector, Socket};
use super::link::{Event, Listener};
use super::replication::Replication;
use super::server::Primary;
use super::{Failure, ScratchNamespace};
use crate::clock::Moment;

/// How many timeouts a call may take on a busy connection.
const MOST_TIMEOUTS: u32 = 10;
/// Short, because `WAIT` holds up the later calls on its socket.
const LONGEST_WAIT: Duration = Duration::from_millis(50);

/// Why a connection has ended. Its nodes share it, and only the first cause is kept.
pub(super) type EndCause = Arc<SetOnce<Failure>>;

pub(super) struct Node {
    pub addr: ConnectionAddr,
    /// What `INFO` said when the socket was opened.
    pub info: InfoDict,
    /// How many replicas could replace it.
    pub replicas: AtomicUsize,
    /// How many replicas were following it when it was last asked.
    pub online_replicas: AtomicUsize,
    /// Until when its replicas count as too slow to wait for.
    pub lags_until: AtomicU64,
    /// Or why the primary is away, on a [partial](super::partial) connection.
    socket: Result<Socket, Arc<Failure>>,
    scratch: Option<ScratchNamespace>,
    timeout: Duration,
    activity: Arc<SocketActivity>,
    /// Set once it has failed to answer. Calls to it then fail at once, so that they don't delay
    /// calls to the other nodes.
    is_silent: AtomicBool,
    end_cause: EndCause,
}

impl Node {
    pub(super) async fn open(
        connector: &Connector,
        primary: &Primary,
        timeout: Duration,
        listener: Listener,
        end_cause: EndCause,
    ) -> Result<Self, Failure> {
        let activity = Arc::<SocketActivity>::default();
        // A socket that breaks while it opens doesn't end the connection, which may do without it.
        let is_open = Arc::new(AtomicBool::new(false));
        let config = AsyncConnectionConfig::new().set_push_sender({
            let (end_cause, activity) = (Arc::clone(&end_cause), Arc::clone(&activity));
            let is_open = Arc::clone(&is_open);
            move |push: PushInfo| {
                activity.note_push();
                if is_open.load(Relaxed) {
                    deliver(&push, &listener, &end_cause);
                }
                Ok::<(), std::convert::Infallible>(())
            }
        });
        let socket = connector
            .open(&primary.addr, config, Arc::clone(&activity))
            .await?;
        let info = redis::cmd("INFO").query_async(&mut socket.handle()).await?;
        is_open.store(true, Relaxed);
        Ok(Self {
            scratch: connector.scratch.clone(),
            activity,
            ..Self::new(primary, Ok(socket), info, timeout, end_cause)
        })
    }

    /// Stands for a primary that could not be opened. Every call to it fails at once.
    pub(super) fn away(primary: &Primary, cause: Failure, end_cause: EndCause) -> Self {
        let (socket, info) = (Err(Arc::new(cause)), InfoDict::new(""));
        Self::new(primary, socket, info, Duration::ZERO, end_cause)
    }

    fn new(
        primary: &Primary,
        socket: Result<Socket, Arc<Failure>>,
        info: InfoDict,
        timeout: Duration,
        end_cause: EndCause,
    ) -> Self {
        let replication = Replication { info };
        Self {
            addr: primary.addr.clone(),
            online_replicas: AtomicUsize::new(replication.online()),
            info: replication.info,
            replicas: AtomicUsize::new(primary.replicas),
            lags_until: AtomicU64::new(0),
            socket,
            scratch: None,
            timeout,
            activity: Arc::default(),
            is_silent: AtomicBool::new(false),
            end_cause,
        }
    }

    /// Opens a socket that belongs to no connection, to ask a server about itself.
    pub(super) async fn open_alone(
        connector: &Connector,
        addr: &ConnectionAddr,
        timeout: Duration,
    ) -> Result<Self, Failure> {
        let primary = Primary {
            addr: addr.clone(),
            replicas: 0,
            slots: Vec::new(),
        };
        Self::open(
            connector,
            &primary,
            timeout,
            Arc::new(|_| ()),
            EndCause::default(),
        )
        .await
    }

    pub(super) fn last_activity(&self) -> Moment {
        self.activity.latest()
    }

    pub(super) fn is_away(&self) -> bool {
        self.socket.is_err()
    }

    pub(super) fn is_silent(&self) -> bool {
        self.is_silent.load(Relaxed)
    }

    pub(super) fn check_reachable(&self) -> Result<(), Failure> {
        self.socket().map(drop)
    }

    fn socket(&self) -> Result<&Socket, Failure> {
        let socket = self.socket.as_ref();
        socket.map_err(|cause| Failure::Down(Arc::clone(cause)))
    }

    pub(super) async fn subscribe(&self, channel: &str) -> Result<(), Failure> {
        Ok(self.socket()?.handle().subscribe(channel).await?)
    }

    pub(super) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        self.record([command])?;
        self.with_timeout(command.query_async(&mut self.socket()?.handle()))
            .await
    }

    /// Waits briefly for `count` replicas to acknowledge this socket's last write, and returns how
    /// many have.
    pub(super) async fn wait_for_replicas(&self, count: usize) -> Result<usize, Failure> {
        let mut wait = redis::cmd("WAIT");
        wait.arg(count).arg(LONGEST_WAIT.as_millis());
        self.query(&wait).await
    }

    /// Sends a pipeline, and returns each command's outcome.
    pub(super) async fn query_all(
        &self,
        commands: &mut Pipeline,
    ) -> Result<Vec<RedisResult<Value>>, Failure> {
        self.record(commands.cmd_iter())?;
        self.with_timeout(
            commands
                .ignore_errors()
                .query_async(&mut self.socket()?.handle()),
        )
        .await
    }

    /// Returns the failure, after ending the connection if later calls would fail in the same way.
    pub(super) fn end_if_fatal(&self, failure: impl Into<Failure>) -> Failure {
        let failure = failure.into();
        // A demoted primary answers READONLY, and its host name may lead to the new one by now.
        if matches!(failure, Failure::Broken(_)) || failure.code() == Some("READONLY") {
            let _ = self.end_cause.set(failure.clone());
        }
        failure
    }

    fn record<'a>(&self, commands: impl IntoIterator<Item = &'a Cmd>) -> Result<(), Failure> {
        match &self.scratch {
            Some(scratch) => commands
                .into_iter()
                .try_for_each(|command| scratch.record(command)),
            None => Ok(()),
        }
    }

    async fn with_timeout<T>(
        &self,
        reply: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, Failure> {
        if self.is_silent() {
            return Err(Failure::TimedOut(self.timeout));
        }
        let reply = tokio::select! {
            biased;
            reply = reply => reply,
            () = self.timed_out() => return Err(Failure::TimedOut(self.timeout)),
        };
        self.activity.note_reply();
        reply.map_err(|error| self.end_if_fatal(error))
    }

    /// Resolves when a call has timed out. The timeout counts from the socket's last activity,
    /// since one that still answers earlier calls or carries a large value is only busy. Giving up
    /// on it would send its load to the database.
    async fn timed_out(&self) {
        let sent = Moment::now();
        let mut deadline = sent + self.timeout;
        while deadline <= sent + self.timeout * MOST_TIMEOUTS {
            tokio::time::sleep(deadline.remaining()).await;
            let stall = deadline.elapsed();
            if stall > STALL_THRESHOLD {
                // After a stall the reply may be waiting in the socket, or the request may not
                // have been sent yet, so the server gets that time again.
                tokio::time::sleep(stall.min(self.timeout)).await;
            }
            let last_activity = self.activity.latest();
            if last_activity + self.timeout <= deadline {
                self.is_silent.store(true, Relaxed);
                let _ = self.end_cause.set(Failure::TimedOut(self.timeout));
                return;
            }
            deadline = last_activity + self.timeout;
        }
    }
}

fn deliver(push: &PushInfo, listener: &Listener, end_cause: &SetOnce<Failure>) {
    match (&push.kind, push.data.as_slice()) {
        (
            PushKind::Message | PushKind::SMessage,
            [Value::BulkString(channel), Value::BulkString(payload)],
        ) => {
            listener(Event::Message { channel, payload });
        }
        (PushKind::Disconnection, _) => {
            let closed = std::io::Error::from(std::io::ErrorKind::ConnectionReset);
            let _ = end_cause.set(Failure::Broken(closed.into()));
        }
        _ => {}
    }
}
