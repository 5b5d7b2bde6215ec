//! Reading locks from a hash, by `read.lua`.

use super::format::{StoredClaim, read_claim};
use crate::lock::error::Result;
use crate::lock::info::LockInfo;
use crate::redis::{Connection, Script};

static READ: Script = Script::new(include_str!("read.lua"));

/// Names with their queues of claims.
type Locks<Claim> = Vec<(String, Vec<Claim>)>;

/// Some of the locks in a hash.
pub(super) struct Page {
    /// In microseconds of the server's clock.
    pub read_at: u64,
    /// The cursor of the next page, or zero after the last.
    pub next: u64,
    pub locks: Locks<StoredClaim>,
}

impl Page {
    pub async fn of_lock(connection: &Connection, key: &str, name: &str) -> Result<Self> {
        Self::read(connection, key, name, 0).await
    }

    pub async fn scan(connection: &Connection, key: &str, cursor: u64) -> Result<Self> {
        Self::read(connection, key, "", cursor).await
    }

    /// The locks without their expired claims.
    pub fn into_infos(self) -> impl Iterator<Item = LockInfo> {
        self.locks.into_iter().map(move |(name, queue)| {
            let live = queue
                .into_iter()
                .filter(|claim| claim.expiry > self.read_at);
            LockInfo::from_queue(&name, live.map(|claim| claim.info))
        })
    }

    /// The claims that have not expired, with the names of their locks.
    pub fn live_claims(&self) -> impl Iterator<Item = (&str, &StoredClaim)> {
        let queues = self.locks.iter();
        let claims =
            queues.flat_map(|(name, queue)| queue.iter().map(move |claim| (&**name, claim)));
        claims.filter(|(_, claim)| claim.expiry > self.read_at)
    }

    /// The names of the locks whose claims have all expired.
    pub fn expired(&self) -> impl Iterator<Item = &str> {
        let has_expired = |claim: &StoredClaim| claim.expiry <= self.read_at;
        let expired = self
            .locks
            .iter()
            .filter(move |(_, queue)| queue.iter().all(has_expired));
        expired.map(|(name, _)| name.as_str())
    }

    async fn read(connection: &Connection, key: &str, name: &str, cursor: u64) -> Result<Self> {
        let mut call = READ.call(&[key]);
        let (read_at, next, stored): (_, _, Locks<Vec<u8>>) =
            connection.run(call.arg(name).arg(cursor)).await?;
        let decode = |(name, queue): (String, Vec<Vec<u8>>)| {
            let queue = queue.iter().map(|claim| read_claim(claim));
            Ok((name, queue.collect::<Result<_>>()?))
        };
        let locks = stored.into_iter().map(decode).collect::<Result<_>>()?;
        Ok(Self {
            read_at,
            next,
            locks,
        })
    }
}
