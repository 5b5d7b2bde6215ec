use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;

use super::{RedisStore, leases, replaced, run_of, shared};
use crate::clock::Moment;
use crate::redis::{Connection, Failure, Script};
use crate::store::lease::Grant;
use crate::store::{Claim, Claimed, Entries, Fill, LEASE_TIME, ServerRun, StoreResult};

static CLAIM: Script = Script::new(include_str!("claim.lua"));

/// One command reads about this much, so that large entries don't add up to a timeout.
const READ_BYTES: usize = 1024 * 1024;
pub(super) const FIRST_GUESS_BYTES: usize = 64 * 1024;
/// Keeps each command to a few milliseconds of Redis's time.
pub(super) const MOST_KEYS: usize = 256;
/// How often a waiter looks again while no wake can reach it.
const POLL: Duration = Duration::from_millis(50);

#[async_trait]
impl Entries for RedisStore {
    fn is_away(&self) -> bool {
        self.data.is_down() || Moment::now().to_nanos() < self.away_until.load(Relaxed)
    }

    async fn run(&self) -> StoreResult<ServerRun> {
        let data = self.data.connection().await.map_err(shared)?;
        // Each link finds a new primary by itself. The log of one doesn't cover the other's entries.
        match self.log.present() {
            Some(log) if !log.agrees_with(&data) => Err(replaced()),
            _ => Ok(run_of(&data)),
        }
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
            let fading = entry_bytes - entry_bytes / 8;
            self.entry_bytes.store(largest.max(fading), Relaxed);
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

        let (keys, large): (Vec<_>, Vec<_>) = (claims.iter().zip(&mut claimed))
            .filter(|(_, claimed)| matches!(claimed, Claimed::Entry(bytes) if bytes.is_empty()))
            .map(|(claim, claimed)| (claim.key, claimed))
            .unzip();
        if !keys.is_empty() {
            self.entry_bytes.fetch_max(FIRST_GUESS_BYTES, Relaxed);
            for (claimed, entry) in large.into_iter().zip(self.read(run, cache, &keys).await?) {
                *claimed = Claimed::Entry(entry.unwrap_or_default());
            }
        }
        Ok(claimed)
    }

    async fn fill(&self, fills: Vec<Fill>) -> StoreResult<()> {
        let endings = fills
            .into_iter()
            .filter_map(|fill| Some((fill.lease.end()?, fill.entry)));
        match self.fills.send(&self.data, endings).await {
            refused @ Err(Failure::Refused(_)) => self.noted(refused),
            outcome => outcome.map_err(shared),
        }
    }

    async fn release_all(&self) {
        let held = std::mem::take(&mut *self.leases.held.lock());
        let mut grants = std::mem::take(&mut *self.leases.abandoned.lock());
        grants.extend(held.into_values());
        leases::release(&self.data, grants).await;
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
        connection.get_many(&names).await
    }

    async fn claim_some(
        &self,
        connection: &Connection,
        cache: &str,
        claims: &[Claim<'_>],
    ) -> Result<Vec<Claimed>, Failure> {
        let names: Vec<_> = claims
            .iter()
            .map(|claim| {
                [
                    self.keys.entry(cache, claim.key),
                    self.keys.lease(cache, claim.key),
                ]
            })
            .collect();
        let numbers = self.next_number.fetch_add(claims.len() as u64, Relaxed)..;
        let mut call = CLAIM.call(names.as_flattened());
        call.arg(&self.keys.inbox).arg(LEASE_TIME.as_millis());
        let mut waits = Vec::with_capacity(claims.len());
        for (claim, number) in claims.iter().zip(numbers) {
            call.arg(number).arg(claim.rejected);
            waits.push((number, self.leases.wait(number)));
        }

        let replies: Vec<(String, Vec<u8>)> = connection.run(&call).await?;
        let longest_wait = if self.log.is_down() { POLL } else { LEASE_TIME };
        let claimed = replies.into_iter().zip(names).zip(waits).map(
            |(((kind, bytes), [entry_key, lease_key]), (number, mut wait))| match kind.as_str() {
                "entry" => Claimed::Entry(bytes),
                "lease" => {
                    let grant = Grant {
                        entry_key,
                        lease_key,
                        token: bytes,
                    };
                    Claimed::Lease(self.leases.hold(number, grant))
                }
                _ => {
                    let left = String::from_utf8_lossy(&bytes).parse::<u64>();
                    let left = left.map_or(LEASE_TIME, Duration::from_millis);
                    wait.at_most = left.min(longest_wait) + Duration::from_millis(1);
                    self.leases.awaited.send_replace(lease_key);
                    Claimed::Busy(wait)
                }
            },
        );
        Ok(claimed.collect())
    }
}
