//! One connection through the proxy.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::faults::{Direction, Faults, Shared};

const CHUNK_BYTES: usize = 16 * 1024;
/// Past this many waiting chunks in one direction, TCP pushes back on the sender.
const QUEUED_CHUNKS: usize = 4096;

pub(crate) struct Link {
    pub shared: Arc<Shared>,
    /// The faults as they stood when the client was accepted.
    pub opening: Faults,
}

impl Link {
    pub async fn serve(self, mut client: TcpStream) -> io::Result<()> {
        let upstream = self.shared.upstream.lock().clone();
        let mut server = TcpStream::connect(upstream).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        tokio::select! {
            biased;
            () = self.shared.until(|now| now.cut_since(&self.opening)) => Ok(()),
            ended = self.carry(&mut client, &mut server) => ended,
        }
    }

    async fn carry(&self, client: &mut TcpStream, server: &mut TcpStream) -> io::Result<()> {
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let both_ways = async {
            let (requests, replies) = tokio::join!(
                self.pump(Direction::Requests, from_client, to_server),
                self.pump(Direction::Replies, from_server, to_client),
            );
            requests.and(replies)
        };
        tokio::select! {
            biased;
            () = self.shared.until(|now| now.silenced_since(&self.opening)) => {}
            ended = both_ways => return ended,
        }
        let swallowed = tokio::io::copy(client, &mut tokio::io::sink()).await;
        // Not even the client's hang-up gets through a black hole.
        self.shared.until(|now| !now.black_hole).await;
        swallowed.map(drop)
    }

    /// Forwards one direction in order, its end included.
    async fn pump(
        &self,
        direction: Direction,
        mut source: ReadHalf<'_>,
        mut sink: WriteHalf<'_>,
    ) -> io::Result<()> {
        let (queue, mut queued) = mpsc::channel(QUEUED_CHUNKS);
        let read = async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            while let Ok(length @ 1..) = source.read(&mut buffer).await {
                let chunk = buffer[..length].to_vec();
                let delay = self.shared.admit(direction, &chunk);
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
                let lane = self.shared.faults.borrow().lanes[direction as usize];
                if !lane.time_a_byte.is_zero() {
                    sleep(lane.time_a_byte * chunk.len() as u32).await;
                }
                self.passable(direction).await;
                sink.write_all(&chunk).await?;
            }
            self.passable(direction).await;
            sink.shutdown().await
        };
        tokio::join!(read, write).1
    }

    async fn passable(&self, direction: Direction) {
        let open = |now: &Faults| {
            !now.lanes[direction as usize].held
                && !now.cut_since(&self.opening)
                && !now.silenced_since(&self.opening)
        };
        self.shared.until(open).await;
    }
}
