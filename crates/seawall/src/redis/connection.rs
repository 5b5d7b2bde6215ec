use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, FromRedisValue, InfoDict, PushInfo, PushKind,
    RedisError, Value,
};
use tokio::sync::SetOnce;

use super::link::{Event, Listener};
use super::{Call, Failure, Server};

/// How many requests may wait to be written before callers wait too.
const WRITE_QUEUE: usize = 4096;

/// One socket, and so one server process for its whole life. Every call has a time limit.
pub(crate) struct Connection {
    socket: MultiplexedConnection,
    run_id: String,
    timeout: Duration,
    replies: AtomicU64,
    ended: Arc<SetOnce<Failure>>,
}

impl Connection {
    pub(super) async fn open(
        server: &Server,
        timeout: Duration,
        channels: &[String],
        listener: Listener,
    ) -> Result<Self, Failure> {
        let ended = Arc::new(SetOnce::new());
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_pipeline_buffer_size(WRITE_QUEUE)
            .set_push_sender({
                let ended = Arc::clone(&ended);
                move |push: PushInfo| {
                    deliver(&push, &listener, &ended);
                    Ok::<(), std::convert::Infallible>(())
                }
            });
        let mut socket = server
            .client
            .get_multiplexed_async_connection_with_config(&config)
            .await
            .map_err(without_arguments)?;

        for channel in channels {
            socket.subscribe(channel).await?;
        }
        let info: InfoDict = redis::cmd("INFO")
            .arg("server")
            .query_async(&mut socket)
            .await?;
        Ok(Self {
            socket,
            run_id: info.get("run_id").unwrap_or_default(),
            timeout,
            replies: AtomicU64::new(0),
            ended,
        })
    }

    /// Names the server process: it changes with every restart and failover.
    pub(crate) fn run_id(&self) -> &str {
        &self.run_id
    }

    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        let replies_before = self.replies.load(Relaxed);
        let mut socket = self.socket.clone();
        let reply = tokio::time::timeout(self.timeout, command.query_async(&mut socket)).await;
        let Ok(reply) = reply else {
            let failure = Failure::TimedOut(self.timeout);
            // A connection that answered others meanwhile is busy, not dead.
            if self.replies.load(Relaxed) == replies_before {
                self.end(failure.clone());
            }
            return Err(failure);
        };
        self.replies.fetch_add(1, Relaxed);
        reply.map_err(Failure::from).inspect_err(|failure| {
            // A demoted primary says READONLY; its name may lead to the new one by now.
            if matches!(failure, Failure::Broken(_)) || failure.code() == Some("READONLY") {
                self.end(failure.clone());
            }
        })
    }

    pub(crate) async fn run<T: FromRedisValue>(&self, call: &Call) -> Result<T, Failure> {
        match self.query(&call.by_sha).await {
            Err(failure) if failure.code() == Some("NOSCRIPT") => {
                self.query(&call.by_source()).await
            }
            outcome => outcome,
        }
    }

    /// Resolves once the connection is of no more use.
    pub(super) async fn ended(&self) -> Failure {
        self.ended.wait().await.clone()
    }

    pub(super) fn end_cause(&self) -> Option<&Failure> {
        self.ended.get()
    }

    fn end(&self, cause: Failure) {
        // The first cause stands.
        let _ = self.ended.set(cause);
    }
}

fn deliver(push: &PushInfo, listener: &Listener, ended: &SetOnce<Failure>) {
    match (&push.kind, push.data.as_slice()) {
        (PushKind::Message, [Value::BulkString(channel), Value::BulkString(payload)]) => {
            listener(Event::Message { channel, payload });
        }
        (PushKind::Disconnection, _) => {
            let closed = std::io::Error::from(std::io::ErrorKind::ConnectionReset);
            let _ = ended.set(Failure::Broken(closed.into()));
        }
        _ => {}
    }
}

/// A server that doesn't know a command quotes its arguments, and `HELLO`'s hold the password.
fn without_arguments(error: RedisError) -> RedisError {
    match error.detail() {
        Some(detail) if detail.contains("unknown command") => (
            ErrorKind::RESP3NotSupported,
            "the server lacks the command HELLO; Redis 6.2 or later is needed",
        )
            .into(),
        _ => error,
    }
}
