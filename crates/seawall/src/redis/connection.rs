use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, FromRedisValue, InfoDict, Pipeline, PushInfo, PushKind,
    RedisError, RedisResult, Value,
};
use tokio::sync::SetOnce;

use super::link::{Event, Listener};
use super::{Call, Failure, Server};
use crate::clock::Moment;

/// How many requests may wait to be written before callers wait too.
const WRITE_QUEUE: usize = 4096;
/// How many timeouts a call may take on a busy connection.
const MOST_TIMEOUTS: u32 = 10;
const GRACE: Duration = Duration::from_millis(20);

/// One socket, and so one server process for its whole life. Every call has a time limit.
pub(crate) struct Connection {
    socket: MultiplexedConnection,
    run_id: String,
    timeout: Duration,
    last_reply: AtomicU64,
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
            last_reply: AtomicU64::new(0),
            ended,
        })
    }

    /// Names the server process: it changes with every restart and failover.
    pub(crate) fn run_id(&self) -> &str {
        &self.run_id
    }

    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        self.in_time(command.query_async(&mut self.socket.clone()))
            .await
    }

    pub(crate) async fn run<T: FromRedisValue>(&self, call: &Call) -> Result<T, Failure> {
        let outcome = self.query(&call.by_sha).await;
        self.teach_if_unknown(call, outcome).await
    }

    /// Runs `call` after the commands of `first`, in one round trip. Fails if any of them does.
    pub(crate) async fn run_after<T: FromRedisValue>(
        &self,
        mut first: Pipeline,
        call: &Call,
    ) -> Result<T, Failure> {
        first.add_command(call.by_sha.clone()).ignore_errors();
        let mut socket = self.socket.clone();
        let outcome = self.in_time(async {
            let mut last = Value::Nil;
            let replies: Vec<RedisResult<Value>> = first.query_async(&mut socket).await?;
            for reply in replies {
                last = reply?;
            }
            Ok(T::from_redis_value(last)?)
        });
        self.teach_if_unknown(call, outcome.await).await
    }

    async fn teach_if_unknown<T: FromRedisValue>(
        &self,
        call: &Call,
        outcome: Result<T, Failure>,
    ) -> Result<T, Failure> {
        match outcome {
            Err(failure) if failure.code() == Some("NOSCRIPT") => {
                self.query(&call.by_source()).await
            }
            outcome => outcome,
        }
    }

    async fn in_time<T>(&self, reply: impl Future<Output = RedisResult<T>>) -> Result<T, Failure> {
        let reply = tokio::select! {
            biased;
            reply = reply => reply,
            () = self.out_of_time() => return Err(Failure::TimedOut(self.timeout)),
        };
        self.last_reply.store(Moment::now().to_nanos(), Relaxed);
        reply.map_err(Failure::from).inspect_err(|failure| {
            // A demoted primary says READONLY; its name may lead to the new one by now.
            if matches!(failure, Failure::Broken(_)) || failure.code() == Some("READONLY") {
                self.end(failure.clone());
            }
        })
    }

    /// The timeout counts silence: a connection that still answers earlier calls is busy, not
    /// dead, and giving up on it would send its load to the database.
    async fn out_of_time(&self) {
        let sent = Moment::now();
        let mut deadline = sent + self.timeout;
        while deadline <= sent + self.timeout * MOST_TIMEOUTS {
            tokio::time::sleep(deadline.remaining()).await;
            if deadline.elapsed() > GRACE {
                // This process was held up; the reply may be waiting in the socket.
                tokio::time::sleep(GRACE).await;
            }
            let last_reply = Moment::from_nanos(self.last_reply.load(Relaxed));
            if last_reply + self.timeout <= deadline {
                return self.end(Failure::TimedOut(self.timeout));
            }
            deadline = last_reply + self.timeout;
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
