//! One connection through the proxy.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::faults::{Direction, Faults, Shared};

const CHUNK_BYTES: usize = 16 * 1024;
/// Past this many waiting chunks in one direction, TCP pushes back on the sender.
const QUEUED_CHUNKS: usize = 4096;

pub(crate) struct Connection {
    pub shared: Arc<Shared>,
    /// The faults as they stood when the client was accepted.
    pub at_accept: Faults,
}

impl Connection {
    pub async fn serve(self, mut client: TcpStream) -> io::Result<()> {
        let upstream = self.shared.upstream.lock().clone();
        let server = TcpStream::connect(upstream).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let traffic = async {
            let Some(imitation) = &self.shared.imitation else {
                return self.forward_both_ways(&mut client, server).await;
            };
            // The faults lie between the client and the imitation.
            let (near, far) = tokio::io::duplex(CHUNK_BYTES);
            let faulty = self.forward_both_ways(&mut client, near);
            tokio::join!(faulty, imitation.serve(far, server)).0
        };
        tokio::select! {
            biased;
            () = self.shared.until(|now| now.cut_since(&self.at_accept)) => Ok(()),
            ended = traffic => ended,
        }
    }

    async fn forward_both_ways(
        &self,
        client: &mut TcpStream,
        server: impl AsyncRead + AsyncWrite,
    ) -> io::Result<()> {
        let (from_client, to_client) = client.split();
        let (mut from_server, mut to_server) = tokio::io::split(server);
        let both_ways = async {
            let (requests, replies) = tokio::join!(
                self.forward(Direction::Requests, from_client, &mut to_server),
                self.forward(Direction::Replies, &mut from_server, to_client),
            );
            requests.and(replies)
        };
        tokio::select! {
            biased;
            () = self.shared.until(|now| now.silenced_since(&self.at_accept)) => {}
            ended = both_ways => return ended,
        }
        let discarded = tokio::io::copy(client, &mut tokio::io::sink()).await;
        // Not even the client's hang-up gets through a black hole.
        self.shared.until(|now| !now.black_hole).await;
        discarded.map(drop)
    }

    /// Forwards one direction in order, its end included.
    async fn forward(
        &self,
        direction: Direction,
        mut source: impl AsyncRead + Unpin,
        mut sink: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (queue, mut queued) = mpsc::channel(QUEUED_CHUNKS);
        let read = async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            while let Ok(length @ 1..) = source.read(&mut buffer).await {
                let chunk = buffer[..length].to_vec();
                let delay = self.shared.record(direction, &chunk);
                let due = (!delay.is_zero()).then(|| Instant::now() + delay);
                if queue.send((due, chunk)).await.is_err() {
                    break;
                }
            }
        };
        let write = async move {
            while let Some((due, chunk)) = queued.recv().await {
                if let Some(due) = due {
                    sleep_until(due).await;
                }
                let faults_here = self.shared.faults.borrow().directions[direction as usize];
                if !faults_here.time_per_byte.is_zero() {
                    sleep(faults_here.time_per_byte * chunk.len() as u32).await;
                }
                self.until_open(direction).await;
                sink.write_all(&chunk).await?;
            }
            self.until_open(direction).await;
            sink.shutdown().await
        };
        tokio::join!(read, write).1
    }

    async fn until_open(&self, direction: Direction) {
        let open = |now: &Faults| {
            !now.directions[direction as usize].held
                && !now.cut_since(&self.at_accept)
                && !now.silenced_since(&self.at_accept)
        };
        self.shared.until(open).await;
    }
}
