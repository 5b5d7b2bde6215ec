//! Signs of life on a socket, which tell a large value on a slow link from an outage.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::clock::Moment;

/// The kernel takes a request long before the server has it. One this large is given time to go...
const LARGE_REQUEST: usize = 64 * 1024;
/// ...at 5 MB a second...
const SENDING_A_BYTE: Duration = Duration::from_nanos(200);
/// ...for as much as a socket's buffer holds.
const LONGEST_SENDING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Pulse {
    replied: AtomicU64,
    received: AtomicU64,
    sending_until: AtomicU64,
}

impl Pulse {
    /// The moment from which the server counts as silent.
    pub fn latest(&self) -> Moment {
        let signs = [&self.replied, &self.received, &self.sending_until];
        Moment::from_nanos(
            signs
                .iter()
                .fold(0, |latest, sign| sign.load(Relaxed).max(latest)),
        )
    }

    pub fn note_reply(&self) {
        self.replied.store(Moment::now().to_nanos(), Relaxed);
    }

    /// The last bytes were a push, which may arrive while no request gets through.
    pub fn note_push(&self) {
        self.received.store(0, Relaxed);
    }

    fn note_sent(&self, bytes: usize) {
        let now = Moment::now();
        let from = now.max(Moment::from_nanos(self.sending_until.load(Relaxed)));
        let until = (from + SENDING_A_BYTE * bytes as u32).min(now + LONGEST_SENDING);
        self.sending_until.store(until.to_nanos(), Relaxed);
    }
}

/// A stream that keeps its [`Pulse`].
pub(super) struct Watched<S>(pub S, pub Arc<Pulse>);

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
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

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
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
