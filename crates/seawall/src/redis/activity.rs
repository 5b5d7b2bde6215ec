//! Records when a socket last made progress, to tell an outage from a large value on a slow link,
//! and from a process that is too busy to read the reply.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::clock::Moment;

/// A write returns when the kernel has the bytes, long before the server does. A request of at
/// least this size therefore counts as progress for as long as it should take to send.
const LARGE_REQUEST: usize = 64 * 1024;
/// That time assumes 5 MB a second.
const SEND_TIME_PER_BYTE: Duration = Duration::from_nanos(200);
/// The kernel buffers only a few megabytes, which limits that time.
const LONGEST_SEND_TIME: Duration = Duration::from_secs(1);

/// A task that has to wait longer than this for a thread shows that this process is stalled, and not
/// the server.
pub(super) const STALL_THRESHOLD: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct SocketActivity {
    replied: AtomicU64,
    received: AtomicU64,
    sending_until: AtomicU64,
    /// The task that reads and writes the socket.
    driver: AtomicWaker,
    /// Since when that task has been waiting for a thread, or zero.
    driver_woken: AtomicU64,
    /// When it last got one after a stall.
    driver_resumed: AtomicU64,
}

impl SocketActivity {
    /// The moment from which the server counts as silent.
    pub fn latest(&self) -> Moment {
        if is_stall(self.driver_woken.load(Relaxed)) {
            return Moment::now();
        }
        let times = [
            &self.replied,
            &self.received,
            &self.sending_until,
            &self.driver_resumed,
        ];
        Moment::from_nanos(
            times
                .iter()
                .fold(0, |latest, time| time.load(Relaxed).max(latest)),
        )
    }

    /// Runs the socket's driver. In a burst of many thousand tasks, the runtime may queue the driver
    /// behind them all while timers still fire on time. A reply then lies unread in the socket, and
    /// taking that for an outage would send the whole burst to the database.
    pub async fn drive(self: Arc<Self>, driver: impl Future<Output = ()>) {
        let (mut driver, waker) = (pin!(driver), Waker::from(Arc::clone(&self)));
        let poll = |task: &mut Context<'_>| {
            self.driver.register(task.waker());
            if is_stall(self.driver_woken.swap(0, Relaxed)) {
                self.driver_resumed.store(Moment::now().to_nanos(), Relaxed);
            }
            driver.as_mut().poll(&mut Context::from_waker(&waker))
        };
        poll_fn(poll).await;
    }

    pub fn note_reply(&self) {
        self.replied.store(Moment::now().to_nanos(), Relaxed);
    }

    /// Discounts the last bytes received, because they were a push. Pushes can arrive while no
    /// request gets through.
    pub fn note_push(&self) {
        self.received.store(0, Relaxed);
    }

    fn note_sent(&self, bytes: usize) {
        let now = Moment::now();
        let from = now.max(Moment::from_nanos(self.sending_until.load(Relaxed)));
        let until = (from + SEND_TIME_PER_BYTE * bytes as u32).min(now + LONGEST_SEND_TIME);
        self.sending_until.store(until.to_nanos(), Relaxed);
    }
}

impl Wake for SocketActivity {
    fn wake(self: Arc<Self>) {
        if self.driver_woken.load(Relaxed) == 0 {
            self.driver_woken.store(Moment::now().to_nanos(), Relaxed);
        }
        self.driver.wake();
    }
}

fn is_stall(woken: u64) -> bool {
    woken != 0 && Moment::from_nanos(woken).elapsed() > STALL_THRESHOLD
}

/// A stream that records its reads and writes in a [`SocketActivity`].
pub(super) struct TrackedStream<S>(pub S, pub Arc<SocketActivity>);

impl<S: AsyncRead + Unpin> AsyncRead for TrackedStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.0).poll_read(cx, buffer))?;
        self.1.received.store(Moment::now().to_nanos(), Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for TrackedStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.0).poll_write(cx, bytes))?;
        if bytes.len() >= LARGE_REQUEST {
            self.1.note_sent(written);
        }
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_server_is_not_silent_while_the_driver_waits_for_a_thread() {
        let activity = Arc::<SocketActivity>::default();
        let (reply, replied) = tokio::sync::oneshot::channel::<()>();
        let mut driver = pin!(Arc::clone(&activity).drive(replied.map(drop)));
        assert!(driver.as_mut().now_or_never().is_none());
        std::thread::sleep(2 * STALL_THRESHOLD);
        assert_eq!(
            activity.latest().to_nanos(),
            0,
            "an idle driver is not stalled"
        );

        reply.send(()).unwrap();
        std::thread::sleep(2 * STALL_THRESHOLD);
        let stalled = Moment::now();
        assert!(activity.latest() >= stalled);
        assert!(driver.now_or_never().is_some());
        assert!(activity.latest() >= stalled);
    }
}
