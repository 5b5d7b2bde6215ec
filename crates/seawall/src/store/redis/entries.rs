use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use redis::cmd;

use super::keys::slot_of_key;
use super::leases::{LARGEST_IN_A_SCRIPT, MOST_KEYS};
use super::{RedisStore, replaced, run_of, shared};
use crate::clock::Moment;
use crate::redis::{Connection, Failure, Script};
use crate::store::entry::IDENTITY_BYTES;
use crate::store::lease::Grant;
use crate::store::{
    Claim, Claimed, Entries, Header, LEASE_TIME, Lease, LogPosition, NewEntry, ServerRun,
    StoreResult,
};

static CLAIM: Script = Script::new(include_str!("claim.lua"));
static DELETE_ENTRY: Script = Script::new(include_str!("delete_entry.lua"));

/// One command reads about this much, so that large entries don't add up to a timeout.
const READ_BYTES: usize = 1024 * 1024;
pub(super) const FIRST_GUESS_BYTES: usize = 64 * 1024;
/// How often a waiter claims again while no push can reach it.
const POLL: Duration = Duration::from_millis(50);

/// See `claim.lua`.
type ClaimReply = (String, Vec<(usize, String, Vec<u8>)>);

#[async_trait]
impl Entries for RedisStore {
    fn is_away(&self) -> bool {
        let lacks_log = |data: Arc<Connection>| self.check_reaches_log(&data).is_err();
        self.data.is_down()
            || self.data.present().is_some_and(lacks_log)
            || Moment::now().to_nanos() < self.away_until.load(Relaxed)
    }

    async fn run(&self) -> StoreResult<ServerRun> {
        let mut data = self.data.connection().await.map_err(shared)?;
        // Each link finds a new primary by itself. The log of one doesn't cover the other's entries.
        let is_agreed =
            |data: &Connection| self.log.present().is_none_or(|log| log.agrees_with(data));
        if !is_agreed(&data) {
            // That has ended the older connection, so a second look should find the same servers.
            data = self.data.connection().await.map_err(shared)?;
            if !is_agreed(&data) {
                return Err(replaced());
            }
        }
        self.check_reaches_log(&data).map_err(shared)?;
        if let failed @ Err(_) = self.await_log(&data).await {
            self.noted(failed)?;
        }
        Ok(run_of(&data))
    }

    async fn check_reaches(&self, key: &[u8]) -> StoreResult<()> {
        let connection = self.data.connection().await.map_err(shared)?;
        connection
            .check_reaches(&self.keys.entry("", key))
            .map_err(shared)
    }

    async fn read(
        &self,
        run: ServerRun,
        cache: &str,
        keys: &[&[u8]],
    ) -> StoreResult<Vec<Option<Vec<u8>>>> {
        let connection = self.data_connection(run).await?;
        let entry_bytes = self.entry_bytes.load(Relaxed);
        let reads = keys
            .chunks((READ_BYTES / entry_bytes).clamp(1, MOST_KEYS))
            .map(|keys| self.read_some(&connection, cache, keys));
        let entries = self.noted(try_join_all(reads).await)?;
        let entries: Vec<_> = entries.into_iter().flatten().collect();

        if let Some(largest) = entries.iter().flatten().map(Vec::len).max() {
            let decayed = entry_bytes - entry_bytes / 8;
            self.entry_bytes.store(largest.max(decayed), Relaxed);
        }
        Ok(entries)
    }

    async fn claim(
        &self,
        run: ServerRun,
        cache: &str,
        claims: &[Claim<'_>],
    ) -> StoreResult<Vec<Claimed>> {
        let connection = self.data_connection(run).await?;
        let calls = claims
            .chunks(connection.keys_per_call(MOST_KEYS))
            .map(|claims| self.claim_some(&connection, cache, claims));
        let claimed = self.noted(try_join_all(calls).await)?;
        let mut claimed: Vec<_> = claimed.into_iter().flatten().collect();

        // The script leaves out the bytes of large entries.
        let (keys, large): (Vec<_>, Vec<_>) = (claims.iter().zip(&mut claimed))
            .filter(|(_, claimed)| matches!(claimed, Claimed::Entry(bytes) if bytes.is_empty()))
            .map(|(claim, claimed)| (claim.key, claimed))
            .unzip();
        if !keys.is_empty() {
            self.entry_bytes.fetch_max(8 * LARGEST_IN_A_SCRIPT, Relaxed);
            for (claimed, entry) in large.into_iter().zip(self.read(run, cache, &keys).await?) {
                *claimed = Claimed::Entry(entry.unwrap_or_default());
            }
        }
        Ok(claimed)
    }

    async fn fill(&self, lease: Lease, entry: Option<NewEntry>) -> StoreResult<()> {
        match self.leases.fill(lease, entry).await {
            refused @ Err(Failure::Refused(_)) => self.noted(refused),
            outcome => outcome.map_err(shared),
        }
    }

    async fn release_all(&self) {
        self.leases.release(self.leases.table.take_all()).await;
    }

    async fn delete_outdated(&self, cache: &str, valid_from: LogPosition) -> StoreResult<()> {
        let connection = self.data.connection().await.map_err(shared)?;
        let delete_if_outdated = async |name: Vec<u8>| {
            let mut identity = cmd("GETRANGE");
            identity.arg(&name).arg(0).arg(IDENTITY_BYTES - 1);
            let identity: Vec<u8> = connection.query(&identity).await?;
            if Header::stamp_of(&identity).is_some_and(|stamp| stamp.is_before(valid_from)) {
                let mut call = DELETE_ENTRY.call(&[name]);
                connection.run::<()>(call.arg(identity)).await?;
            }
            Ok(())
        };
        let on_page = |names: Vec<Vec<u8>>| try_join_all(names.into_iter().map(delete_if_outdated));
        let pattern = self.keys.entry_pattern(cache);
        connection.scan(&pattern, on_page).await.map_err(shared)
    }
}

impl RedisStore {
    async fn read_some(
        &self,
        connection: &Connection,
        cache: &str,
        keys: &[&[u8]],
    ) -> Result<Vec<Option<Vec<u8>>>, Failure> {
        let names: Vec<_> = keys.iter().map(|key| self.keys.entry(cache, key)).collect();
        let on_failure = |slot, failure| match self.is_on_other_shard(connection, slot) {
            true => Ok(()),
            false => Err(failure),
        };
        connection.get_many_or(&names, on_failure).await
    }

    async fn claim_some(
        &self,
        connection: &Connection,
        cache: &str,
        claims: &[Claim<'_>],
    ) -> Result<Vec<Claimed>, Failure> {
        let (keys, table) = (&self.keys, &self.leases.table);
        let names_of =
            |claim: &Claim<'_>| [keys.entry(cache, claim.key), keys.lease(cache, claim.key)];
        let names: Vec<_> = claims.iter().map(names_of).collect();
        let numbers = table.new_numbers(claims.len());
        let waits: Vec<_> = numbers.clone().map(|number| table.wait(number)).collect();
        let mut call = CLAIM.call(names.as_flattened());
        call.arg(&keys.inbox)
            .arg(LEASE_TIME.as_millis())
            .arg(numbers.start);
        if claims.iter().any(|claim| !claim.rejected.is_empty()) {
            claims.iter().for_each(|claim| _ = call.arg(claim.rejected));
        }

        let (token, exceptions): ClaimReply = match (connection.run(&call).await, claims) {
            (Err(failure), [claim])
                if self.is_on_other_shard(connection, slot_of_key(claim.key)) =>
            {
                return Ok(vec![Claimed::Unreachable(shared(failure))]);
            }
            (reply, _) => reply?,
        };
        let token: Arc<[u8]> = token.as_bytes().into();
        let mut exceptions = exceptions.into_iter().peekable();
        let mut claimed = Vec::with_capacity(claims.len());
        for (([entry_key, lease_key], mut wait), number) in
            names.into_iter().zip(waits).zip(numbers)
        {
            claimed.push(
                match exceptions.next_if(|(index, ..)| *index == claimed.len() + 1) {
                    None => {
                        let token = Arc::clone(&token);
                        Claimed::Lease(table.hold(
                            number,
                            Grant {
                                entry_key,
                                lease_key,
                                token,
                            },
                        ))
                    }
                    Some((_, kind, entry)) if kind == "entry" => Claimed::Entry(entry),
                    Some((_, _, millis_left)) => {
                        let left = String::from_utf8_lossy(&millis_left).parse();
                        let left = left.map_or(LEASE_TIME, Duration::from_millis);
                        let longest = if self.log.is_down() { POLL } else { LEASE_TIME };
                        wait.at_most = left.min(longest) + Duration::from_millis(1);
                        self.leases.awaited.send_replace(lease_key);
                        Claimed::Busy(wait)
                    }
                },
            );
        }
        Ok(claimed)
    }
}
