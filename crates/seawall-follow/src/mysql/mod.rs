//! MySQL and MariaDB, followed by the binlog.
//!
//! The server purges its binlog by its own settings and keeps none for a follower, so following
//! cannot fill its disk. A follower resumes at the latest checkpoint if that is still there.

mod binlog;
mod catalog;
mod connection;
mod rows;
mod settings;
mod statement;
mod visibility;

use std::convert::Infallible;
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use connection::{Connection, Options};
use tokio::sync::Mutex;

use crate::column::ColumnTypes;
use crate::error::{Error, Result};
use crate::feed::Feed;
use crate::source::{Head, Mapping, Source, in_time};

pub(crate) struct MySql {
    options: Options,
    /// For heads. The reader of the binlog has connections of its own.
    idle: Mutex<Option<Connection>>,
    /// Set when the binlog cannot be read from the checkpoint on, as after a purge.
    must_skip: AtomicBool,
}

impl MySql {
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self {
            options: Options::parse(url)?,
            idle: Mutex::default(),
            must_skip: AtomicBool::new(false),
        })
    }
}

fn no_triggers() -> Error {
    Error::Invalid("MySQL and MariaDB are followed by their binlog only, not by triggers".into())
}

#[async_trait]
impl Source for MySql {
    fn name(&self) -> String {
        self.options.name()
    }

    async fn history(&self) -> Result<String> {
        Ok(self.head().await?.history)
    }

    async fn head(&self) -> Result<Head> {
        // The connection is taken out, so that one whose call was cancelled is not used again.
        let mut idle = self.idle.lock().await;
        loop {
            let is_fresh = idle.is_none();
            let mut connection = match idle.take() {
                Some(connection) => connection,
                None => in_time(self.options.connect()).await?,
            };
            match connection.binlog_status().await {
                Ok(status) => {
                    let (history, position) = (connection.history.clone(), status.position);
                    *idle = Some(connection);
                    return Ok(Head { history, position });
                }
                Err(error) if is_fresh => return Err(error),
                Err(_) => {}
            }
        }
    }

    async fn prepare(&self, mapping: &Mapping) -> Result<ColumnTypes> {
        if mapping.uses_triggers {
            return Err(no_triggers());
        }
        let mut connection = self.options.connect().await?;
        let catalog = catalog::read(&mut connection, mapping).await?;
        let types = catalog.types(mapping)?;
        settings::check(&mut connection, &catalog, mapping).await?;
        binlog::check_right(connection).await?;
        Ok(types)
    }

    async fn follow(&self, mapping: &Mapping, feed: &Feed) -> Result<Infallible> {
        binlog::follow(self, mapping, feed).await
    }

    async fn trigger_sql(&self, _: &Mapping) -> Result<String> {
        Err(no_triggers())
    }
}
