//! A connection in replication mode: PostgreSQL's manual, "Streaming Replication Protocol".

use bytes::{Buf, BufMut, Bytes, BytesMut};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use sqlx::postgres::PgConnectOptions;
use sqlx_core::net::Socket;

use super::socket;
use crate::error::{Error, Result};

/// If this follower stalls, or dies while it waits for its slot, the server ends the session and
/// drops the slot. The URL's `options` may set other times.
const TIMEOUTS: &str = "-c wal_sender_timeout=30s -c idle_session_timeout=30s \
    -c client_connection_check_interval=1s";
/// Making a slot waits for open transactions. Dates are written as their keys are.
const SETTINGS: &str = "-c statement_timeout=0 -c lock_timeout=0 -c DateStyle=ISO";
const READ_BYTES: usize = 64 * 1024;

/// What the server sends once it streams.
pub(super) enum Streamed {
    /// A message of the output plugin.
    Data(Bytes),
    /// The server has sent all that the log has up to this position.
    KeepAlive { position: u64, wants_reply: bool },
}

pub(super) struct ReplicationConnection {
    socket: Box<dyn Socket>,
    /// Holds at most one message, and so one row, and a little more.
    received: BytesMut,
    chunk: Box<[u8]>,
}

impl ReplicationConnection {
    pub async fn open(options: &PgConnectOptions) -> Result<Self> {
        let mut connection = Self {
            socket: socket::open(options).await?,
            received: BytesMut::new(),
            chunk: vec![0; READ_BYTES].into(),
        };
        let user = options.get_username();
        let own_settings = options.get_options().unwrap_or_default();
        let settings = format!("{TIMEOUTS} {own_settings} {SETTINGS}");
        let parameters = || {
            [
                ("user", user),
                ("database", options.get_database().unwrap_or(user)),
                ("replication", "database"),
                ("client_encoding", "UTF8"),
                (
                    "application_name",
                    options.get_application_name().unwrap_or_default(),
                ),
                ("options", &settings),
            ]
        };
        (connection.send(|out| frontend::startup_message(parameters(), out))).await?;
        (connection.authenticate(user, &socket::password(options))).await?;
        connection.skip_to(b'Z').await?;
        Ok(connection)
    }

    async fn authenticate(&mut self, user: &str, password: &[u8]) -> Result<()> {
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        loop {
            let mut request = self.skip_to(b'R').await?;
            match request.try_get_u32().map_err(Error::database)? {
                0 => return Ok(()),
                3 => {
                    self.send(|out| frontend::password_message(password, out))
                        .await?
                }
                5 => {
                    let salt = request.try_get_u32().map_err(Error::database)?;
                    let hash = md5_hash(user.as_bytes(), password, salt.to_be_bytes());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))
                        .await?;
                }
                10 => {
                    let first = scram.message();
                    self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, first, out))
                        .await?;
                }
                11 => {
                    scram.update(&request)?;
                    self.send(|out| frontend::sasl_response(scram.message(), out))
                        .await?;
                }
                12 => scram.finish(&request)?,
                method => {
                    let reason = format!("the server asks for the authentication method {method}");
                    return Err(Error::database(reason));
                }
            }
        }
    }

    /// Makes a slot that the server drops when this connection ends. It waits for the write
    /// transactions that are open, however long they take.
    pub async fn create_temporary_slot(&mut self, slot: &str) -> Result<()> {
        let sql =
            format!("CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput NOEXPORT_SNAPSHOT");
        self.send(|out| frontend::query(&sql, out)).await?;
        self.skip_to(b'Z').await.map(drop)
    }

    pub async fn start_streaming(&mut self, slot: &str, publication: &str) -> Result<()> {
        let sql = format!(
            "START_REPLICATION SLOT {slot} LOGICAL 0/0 \
             (proto_version '1', publication_names '{publication}', messages 'true')"
        );
        self.send(|out| frontend::query(&sql, out)).await?;
        self.skip_to(b'W').await.map(drop)
    }

    /// The next message, if it has arrived whole.
    pub fn take_streamed(&mut self) -> Result<Option<Streamed>> {
        while let Some((tag, mut body)) = self.take_message()? {
            match (tag, body.first()) {
                (b'd', Some(b'w')) if body.len() > 25 => {
                    return Ok(Some(Streamed::Data(body.split_off(25))));
                }
                (b'd', Some(b'k')) if body.len() >= 18 => {
                    return Ok(Some(Streamed::KeepAlive {
                        position: (&body[1..]).get_u64(),
                        wants_reply: body[17] != 0,
                    }));
                }
                (b'N' | b'S', _) => {}
                _ => return Err(Error::database("the server has ended the replication")),
            }
        }
        Ok(None)
    }

    /// Lets the server discard its log up to `position`, and asks it for a sign of life.
    pub async fn confirm(&mut self, position: u64) -> Result<()> {
        let mut status = vec![b'r'];
        // Written, flushed, applied, and the client's time, which only statistics use.
        for field in [position, position, position, 0] {
            status.put_u64(field);
        }
        status.push(1);
        self.send(|out| frontend::CopyData::new(&status[..]).map(|data| data.write(out)))
            .await
    }

    /// Waits for more bytes. Cancel safe.
    pub async fn receive(&mut self) -> Result<()> {
        match socket::read(&mut self.socket, &mut self.chunk).await? {
            0 => return Err(Error::database("the server has closed the connection")),
            length => self.received.extend_from_slice(&self.chunk[..length]),
        }
        Ok(())
    }

    async fn skip_to(&mut self, wanted: u8) -> Result<Bytes> {
        loop {
            match self.take_message()? {
                Some((tag, body)) if tag == wanted => return Ok(body),
                Some(_) => {}
                None => self.receive().await?,
            }
        }
    }

    fn take_message(&mut self) -> Result<Option<(u8, Bytes)>> {
        let Some(&[tag, a, b, c, d]) = self.received.first_chunk() else {
            return Ok(None);
        };
        let length = 1 + u32::from_be_bytes([a, b, c, d]).max(4) as usize;
        if self.received.len() < length {
            return Ok(None);
        }
        let body = self.received.split_to(length).freeze().split_off(5);
        if tag == b'E' {
            // Each field is a letter and a text. M is the message, D the detail and H the hint.
            let fields = body
                .split(|&byte| byte == 0)
                .filter_map(<[u8]>::split_first);
            let texts = fields.filter(|(letter, _)| b"MDH".contains(letter));
            let texts: Vec<_> = texts
                .map(|(_, text)| String::from_utf8_lossy(text))
                .collect();
            return Err(Error::database(texts.join("; ")));
        }
        Ok(Some((tag, body)))
    }

    async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>,
    ) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message)?;
        socket::write_all(&mut self.socket, &message).await
    }
}
