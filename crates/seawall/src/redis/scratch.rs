//! A namespace for a trial, which can be removed afterwards without `SCAN`.
//!
//! `SCAN` takes minutes on a large server and is often forbidden. So the connections note the keys
//! that they use in such a namespace, and removing it deletes just those.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use redis::{Arg, Cmd};

use super::generation::random_id;
use super::server::Purpose;
use super::{Failure, Link, Server};
use crate::ConnectError;
use crate::address::Address;
use crate::credentials::CredentialSource;

const MOST_KEYS: usize = 100_000;
const TIMEOUT: Duration = Duration::from_secs(5);
const DELETIONS_AT_ONCE: usize = 256;

/// A namespace that can be removed. Made by [`SeawallBuilder::scratch`](crate::SeawallBuilder::scratch).
///
/// *Needs the cargo feature `redis`.*
#[derive(Clone, Debug)]
pub struct ScratchNamespace {
    name: String,
    /// The names that begin with the namespace, among all arguments sent. `None` once it is removed.
    keys: Arc<Mutex<Option<HashSet<Vec<u8>>>>>,
    credentials: Option<CredentialSource>,
}

impl ScratchNamespace {
    pub(crate) fn within(namespace: &str, credentials: Option<CredentialSource>) -> Self {
        Self {
            name: format!("{namespace}:scratch-{}", &random_id()[..8]),
            keys: Arc::new(Mutex::new(Some(HashSet::new()))),
            credentials,
        }
    }

    /// The namespace's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Deletes the namespace's keys from the Redis at `url`. Handles that still use the namespace
    /// can no longer reach Redis. Not cancel safe: keys may be left.
    ///
    /// # Errors
    ///
    /// If Redis cannot be reached, or refuses a deletion.
    pub async fn remove(self, url: &str) -> Result<(), ConnectError> {
        let keys = self.keys.lock().take().unwrap_or_default();
        let address = Address::parse(url)?.with_credentials(self.credentials);
        let server = Server::new(&address)?.for_purpose(Purpose::Checkup, &self.name);
        let link = Link::open(&server, TIMEOUT, Vec::new(), |_| ());
        let connection = link.established().await?;
        let delete = async |key| connection.query::<()>(redis::cmd("DEL").arg(key)).await;
        let deletions = stream::iter(keys).map(delete);
        let deleted = deletions.buffer_unordered(DELETIONS_AT_ONCE).try_collect();
        deleted.await.map_err(|failure| ConnectError::Unreachable {
            server: address.to_string(),
            source: failure.into(),
        })
    }

    /// Notes the keys of a command that is about to be sent.
    pub(super) fn record(&self, command: &Cmd) -> Result<(), Failure> {
        let mut keys = self.keys.lock();
        let Some(keys) = keys.as_mut().filter(|keys| keys.len() < MOST_KEYS) else {
            return Err(Failure::broken("the scratch namespace is full, or removed"));
        };
        for argument in command.args_iter() {
            if let Arg::Simple(bytes) = argument
                && bytes.starts_with(self.name.as_bytes())
            {
                keys.insert(bytes.to_vec());
            }
        }
        Ok(())
    }
}
