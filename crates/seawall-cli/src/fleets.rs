//! The fleets that `top` and `cache list` show, and how the output says which is which.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::server::{CONNECTIONS_AT_ONCE, Server};

pub enum Fleets {
    /// The one that was asked for, or the default one if no other is in use.
    Expected(Server),
    /// Those in use. There is at least one.
    Found(Vec<Server>),
}

impl Fleets {
    /// For output that has room for one fleet. The others are named on standard error.
    pub fn first(&self) -> &Server {
        let first = match self {
            Self::Expected(server) => server,
            Self::Found(servers) => &servers[0],
        };
        if let Some(others) = self.others() {
            let shown = first.namespace();
            eprintln!("seawall: showing the namespace `{shown}`; --namespace can name {others}");
        }
        first
    }

    /// The namespaces after the first, if there are any.
    pub fn others(&self) -> Option<String> {
        let Self::Found(servers) = self else {
            return None;
        };
        let others: Vec<_> = servers[1..].iter().map(Server::namespace).collect();
        (!others.is_empty()).then(|| others.join(", "))
    }

    /// Each fleet's tables, under its namespace if that had to be found.
    pub async fn tables(&self, tables: impl AsyncFn(&Server) -> Result<String>) -> Result<String> {
        let servers = match self {
            Self::Expected(server) => return tables(server).await,
            Self::Found(servers) => servers,
        };
        let section = async |server: &Server| {
            let tables = tables(server).await?;
            anyhow::Ok(format!("Namespace {}\n\n{tables}", server.namespace()))
        };
        let sections = stream::iter(servers).map(section);
        let sections: Vec<_> = sections.buffered(CONNECTIONS_AT_ONCE).try_collect().await?;
        Ok(sections.join("\n\n"))
    }
}
