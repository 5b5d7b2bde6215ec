//! Records when a socket last made progress, to tell a large value on a slow link from an outage.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::clock::Moment;

/// A write returns when the kernel has the bytes, long before the server does. A request of at
/// least this size therefore counts as progress for as long as it should take to send.
const LARGE_REQUEST: usize = 64 * 1024;
/// That time assumes 5 MB a second.
const SEND_TIME_PER_BYTE: Duration = Duration::from_nanos(200);
/// The kernel buffers only a few megabytes, which limits that time.
const LONGEST_SEND_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct SocketActivity {
    replied: AtomicU64,
    received: AtomicU64,
    sending_until: AtomicU64,
}

impl SocketActivity {
    /// The moment from which the server counts as silent.
    pub fn latest(&self) -> Moment {
        let times = [&self.replied, &self.received, &self.sending_until];
        Moment::from_nanos(
            times
                .iter()
                .fold(0, |latest, time| time.load(Relaxed).max(latest)),
        )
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
