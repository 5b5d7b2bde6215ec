//! Connects to MySQL or MariaDB, by the same URLs as sqlx takes.

use std::path::PathBuf;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, DriverError, OptsBuilder, Row, SslOpts};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::error::{Error, Result};
use crate::source::in_time;

/// A position is the number of the binlog's file, with the offset in this many bits below it.
pub(super) const OFFSET_BITS: u32 = 40;
/// The server's code for a statement that needs a right which the user lacks.
const NO_RIGHT: u16 = 1227;

pub(super) struct Options {
    plain: OptsBuilder,
    tls: Option<SslOpts>,
    is_tls_optional: bool,
    name: String,
}

impl Options {
    pub fn parse(url: &str) -> Result<Self> {
        let url = seawall::sqlx_url(url).map_err(Error::bad_url)?;
        let url = Url::parse(&url).map_err(Error::bad_url)?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let parameter = |names: &[&str]| {
            let found = url.query_pairs().find(|(name, _)| names.contains(&&**name));
            found.map(|(_, value)| value.into_owned())
        };
        let host = url
            .host_str()
            .unwrap_or("localhost")
            .trim_matches(['[', ']']);
        let (port, database) = (
            url.port().unwrap_or(3306),
            decode(url.path().trim_start_matches('/')),
        );
        let socket = parameter(&["socket"]);

        let mode = parameter(&["ssl-mode", "sslmode"]).map(|mode| mode.to_lowercase());
        let is_tls_optional = mode.as_deref().is_none_or(|mode| mode == "preferred");
        let roots = parameter(&["ssl-ca", "sslca"]).map(|path| PathBuf::from(path).into());
        let tls = SslOpts::default().with_root_certs(roots.into_iter().collect());
        #[cfg(feature = "tls")]
        let tls = {
            // The driver uses rustls's default provider, and panics if other crates of the program
            // link a second provider and none has been installed.
            #[allow(
                deprecated,
                reason = "a program that needs post-quantum keys chooses aws-lc-rs"
            )]
            let _ = rustls::crypto::ring::default_provider().install_default();
            let files = parameter(&["ssl-cert", "sslcert"]).zip(parameter(&["ssl-key", "sslkey"]));
            tls.with_client_identity(files.map(|(certificate, key)| {
                mysql_async::ClientIdentity::new(
                    PathBuf::from(certificate).into(),
                    PathBuf::from(key).into(),
                )
            }))
        };
        let tls = match mode.as_deref().unwrap_or("preferred") {
            "disabled" => None,
            "preferred" if socket.is_some() || !cfg!(feature = "tls") => None,
            _ if !cfg!(feature = "tls") => {
                return Err(Error::bad_url("TLS needs the cargo feature `tls`"));
            }
            "preferred" | "required" => Some(
                (tls.with_danger_accept_invalid_certs(true))
                    .with_danger_skip_domain_validation(true),
            ),
            "verify_ca" => Some(tls.with_danger_skip_domain_validation(true)),
            "verify_identity" => Some(tls),
            _ => return Err(Error::bad_url("its ssl-mode is unknown")),
        };

        let plain = OptsBuilder::default()
            .ip_or_hostname(host)
            .tcp_port(port)
            .socket(socket)
            .prefer_socket(false)
            // The most that a server allows. A row of the binlog may be larger than its setting.
            .max_allowed_packet(Some(1 << 30))
            .user(Some(decode(url.username())))
            .pass(url.password().map(decode))
            .db_name(Some(&database).filter(|name| !name.is_empty()));
        Ok(Self {
            plain,
            tls,
            is_tls_optional,
            name: format!("{host}:{port}/{database}"),
        })
    }

    pub fn name(&self) -> String {
        self.name.clone()
    }

    pub async fn connect(&self) -> Result<Connection> {
        let inner = match Conn::new(self.plain.clone().ssl_opts(self.tls.clone())).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                if self.is_tls_optional =>
            {
                Conn::new(self.plain.clone()).await?
            }
            outcome => outcome?,
        };
        let mut connection = Connection {
            inner,
            is_mariadb: false,
            history: String::new(),
            user: String::new(),
        };
        connection.identify().await?;
        Ok(connection)
    }
}

pub(super) struct Connection {
    pub inner: Conn,
    pub is_mariadb: bool,
    pub history: String,
    /// As `GRANT` takes it.
    user: String,
}

pub(super) struct BinlogStatus {
    /// The name of the binlog's files, without the dot and the number.
    pub stem: String,
    pub position: u64,
    /// The databases that alone are logged, and those that are not, separated by commas.
    pub filters: (String, String),
}

impl Connection {
    /// A restart may lose the end of the binlog, so the history has the time of the server's start.
    async fn identify(&mut self) -> Result<()> {
        let sql = "SELECT VERSION(), CURRENT_USER(), CONCAT_WS(' ', @@server_id, @@hostname, @@port, DATABASE())";
        let (version, user, server): (String, String, String) = self.one(sql).await?;
        let (name, host) = user.rsplit_once('@').unwrap_or((&user, "%"));
        self.user = format!("{}@{}", backquoted(name), backquoted(host));
        self.is_mariadb = version.contains("MariaDB");
        loop {
            let now: u64 = self.one("SELECT UNIX_TIMESTAMP()").await?;
            let (_, uptime): (String, u64) = self.one("SHOW GLOBAL STATUS LIKE 'Uptime'").await?;
            // Both are in whole seconds, so they must be from the same second.
            if self.one::<u64>("SELECT UNIX_TIMESTAMP()").await? == now {
                self.history = format!("mysql {server} {}", now.wrapping_sub(uptime));
                return Ok(());
            }
        }
    }

    pub async fn binlog_status(&mut self) -> Result<BinlogStatus> {
        let sql = match !self.is_mariadb && self.inner.server_version() >= (8, 2, 0) {
            true => "SHOW BINARY LOG STATUS",
            false => "SHOW MASTER STATUS",
        };
        let row =
            in_time(async { Ok::<_, Error>(self.inner.query_first::<Row, _>(sql).await) }).await?;
        let Some(row) = row.map_err(|cause| self.explain(cause))? else {
            return Err(Error::setup(
                "the server writes no binlog",
                "add log_bin to its configuration, and restart it",
            ));
        };
        let text = |index: usize| {
            row.get_opt::<String, _>(index)
                .and_then(Result::ok)
                .unwrap_or_default()
        };
        let (file, offset) = (text(0), text(1).parse().map_err(Error::database)?);
        Ok(BinlogStatus {
            position: position(&file, offset)?,
            stem: file
                .rsplit_once('.')
                .map_or("", |(stem, _)| stem)
                .to_owned(),
            filters: (text(2), text(3)),
        })
    }

    fn explain(&self, cause: mysql_async::Error) -> Error {
        match &cause {
            mysql_async::Error::Server(error) if error.code == NO_RIGHT => self.missing_right(),
            _ => cause.into(),
        }
    }

    pub fn missing_right(&self) -> Error {
        let user = &self.user;
        Error::setup(
            format!("the user {user} may not read the binlog"),
            format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user};"),
        )
    }

    pub async fn all<T: FromRow>(&mut self, sql: &str) -> Result<Vec<T>> {
        convert(in_time(self.inner.query(sql)).await?)
    }

    pub async fn one<T: FromRow>(&mut self, sql: &str) -> Result<T> {
        let row = self.all(sql).await?.pop();
        row.ok_or_else(|| Error::database(format!("no answer to {sql}")))
    }

    /// Runs a query whose two parameters are a table's schema and name.
    pub async fn about<T: FromRow>(
        &mut self,
        sql: &str,
        table: &(String, String),
    ) -> Result<Vec<T>> {
        convert(in_time(self.inner.exec(sql, table.clone())).await?)
    }
}

/// The driver's own conversion would panic on a value of another type.
fn convert<T: FromRow>(rows: Vec<Row>) -> Result<Vec<T>> {
    let rows = rows.into_iter().map(T::from_row_opt);
    rows.collect::<Result<_, _>>().map_err(Error::database)
}

pub(super) fn position(file: &str, offset: u64) -> Result<u64> {
    let number = file
        .rsplit('.')
        .next()
        .and_then(|number| number.parse::<u64>().ok());
    let number =
        number.ok_or_else(|| Error::database(format!("bad name of a binlog: {file:?}")))?;
    Ok(number << OFFSET_BITS | offset)
}

fn backquoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
