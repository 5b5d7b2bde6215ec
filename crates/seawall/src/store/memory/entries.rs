//! Entries and leases, as in `claim.lua`, `fill.lua` and `renew.lua`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Client, Data, MemoryStore, Push, Server, name};
use crate::clock::Moment;
use crate::store::lease::Grant;
use crate::store::{
    Claim, Claimed, Entries, Header, LEASE_TIME, Lease, LeaseEnd, LogPosition, NewEntry, ServerRun,
    StoreResult, identity,
};

type Token = Arc<[u8]>;

pub(super) struct LeaseRecord {
    /// `None` once it has been revoked.
    token: Option<Token>,
    expires_at: Moment,
    /// Each one's process and number, and the token that it waits for.
    waiters: Vec<(String, u64, Token)>,
}

enum ClaimReply {
    Entry(Vec<u8>),
    Granted(Token),
    Busy(Duration),
}

#[async_trait]
impl Entries for MemoryStore {
    fn is_away(&self) -> bool {
        self.client.network.is_down()
    }

    async fn run(&self) -> StoreResult<ServerRun> {
        self.client.network.check()?;
        Ok(ServerRun(self.client.server.0.lock().run))
    }

    async fn read(
        &self,
        run: ServerRun,
        cache: &str,
        keys: &[&[u8]],
    ) -> StoreResult<Vec<Option<Vec<u8>>>> {
        let read = |server: &mut Server| {
            let entry = |key: &&[u8]| server.data.get(&name("entry", cache, key)).cloned();
            keys.iter().map(entry).collect()
        };
        self.client.call_in(run, read).await
    }

    async fn claim(
        &self,
        run: ServerRun,
        cache: &str,
        claims: &[Claim<'_>],
    ) -> StoreResult<Vec<Claimed>> {
        let (client, table) = (&self.client, &self.client.leases);
        let numbers = table.new_numbers(claims.len());
        let waits: Vec<_> = numbers.clone().map(|number| table.wait(number)).collect();
        let claim_all = |server: &mut Server| {
            let claim = |(claim, number)| server.data.claim(cache, claim, &client.process, number);
            claims.iter().zip(numbers.clone()).map(claim).collect()
        };
        let replies: Vec<_> = client.call_in(run, claim_all).await?;

        let mut claimed = Vec::new();
        for (((reply, claim), mut wait), number) in
            replies.into_iter().zip(claims).zip(waits).zip(numbers)
        {
            claimed.push(match reply {
                ClaimReply::Entry(entry) => Claimed::Entry(entry),
                ClaimReply::Granted(token) => {
                    let entry_key = name("entry", cache, claim.key);
                    let lease_key = entry_key.clone();
                    Claimed::Lease(table.hold(
                        number,
                        Grant {
                            entry_key,
                            lease_key,
                            token,
                        },
                    ))
                }
                ClaimReply::Busy(left) => {
                    wait.at_most = left + Duration::from_millis(1);
                    Claimed::Busy(wait)
                }
            });
        }
        Ok(claimed)
    }

    async fn fill(&self, lease: Lease, entry: Option<NewEntry>) -> StoreResult<()> {
        match lease.into_grant() {
            Some(grant) => self.client.call(|server| server.fill(&grant, entry)).await,
            None => Ok(()),
        }
    }

    async fn release_all(&self) {
        let _ = self.client.release(self.client.leases.take_all()).await;
    }

    async fn delete_outdated(&self, cache: &str, valid_from: LogPosition) -> StoreResult<()> {
        let prefix = name("entry", cache, b"");
        let is_outdated =
            |entry: &[u8]| Header::stamp_of(entry).is_some_and(|stamp| stamp.is_before(valid_from));
        let delete = |server: &mut Server| {
            (server.data.strings)
                .retain(|name, (entry, _)| !(name.starts_with(&prefix) && is_outdated(entry)));
        };
        self.client.call(delete).await
    }
}

impl Client {
    pub(super) async fn maintain_leases(self: Arc<Self>) {
        let renew = |grants: Vec<Arc<Grant>>| {
            self.call(move |server| {
                for grant in grants {
                    if let Some(lease) = server
                        .data
                        .lease(&grant.lease_key)
                        .filter(|lease| lease.is_held_by(&grant))
                    {
                        lease.expires_at = Moment::now() + LEASE_TIME;
                    }
                }
            })
        };
        self.leases
            .maintain(renew, |grants| self.release(grants))
            .await;
    }

    async fn release(&self, grants: Vec<Arc<Grant>>) -> StoreResult<()> {
        self.call(|server| grants.iter().for_each(|grant| server.fill(grant, None)))
            .await
    }
}

impl LeaseRecord {
    fn is_held_by(&self, grant: &Grant) -> bool {
        self.token.as_ref() == Some(&grant.token)
    }
}

impl Data {
    /// Revokes the key's lease and deletes its entry.
    pub(super) fn invalidate(&mut self, cache: &str, key: &[u8]) {
        let name = name("entry", cache, key);
        if let Some(lease) = self.lease(&name) {
            lease.token = None;
        }
        self.strings.remove(&name);
    }

    fn lease(&mut self, name: &[u8]) -> Option<&mut LeaseRecord> {
        if self.leases.get(name)?.expires_at <= Moment::now() {
            self.leases.remove(name);
        }
        self.leases.get_mut(name)
    }

    fn claim(&mut self, cache: &str, claim: &Claim<'_>, process: &str, number: u64) -> ClaimReply {
        let name = name("entry", cache, claim.key);
        if let Some(entry) = self
            .get(&name)
            .filter(|entry| identity(entry) != claim.rejected)
        {
            return ClaimReply::Entry(entry.clone());
        }
        let mut waiters = Vec::new();
        if let Some(lease) = self.lease(&name) {
            if let Some(holder) = lease.token.clone() {
                lease.waiters.push((process.to_owned(), number, holder));
                return ClaimReply::Busy(lease.expires_at.remaining());
            }
            waiters = std::mem::take(&mut lease.waiters);
        }
        let token: Token = format!("{process}|{number}").into_bytes().into();
        let lease = LeaseRecord {
            token: Some(Arc::clone(&token)),
            expires_at: Moment::now() + LEASE_TIME,
            waiters,
        };
        self.leases.insert(name, lease);
        ClaimReply::Granted(token)
    }
}

impl Server {
    fn fill(&mut self, grant: &Grant, entry: Option<NewEntry>) {
        if let Some(entry) = entry.as_ref().filter(|entry| !entry.tags.is_empty()) {
            self.log().watch(&entry.tags);
        }
        let Some(lease) = self.data.lease(&grant.lease_key) else {
            return;
        };
        let stands = lease.is_held_by(grant);
        let end = entry.as_ref().map_or(LeaseEnd::Released, |entry| {
            LeaseEnd::Loaded(Some(entry.bytes.clone()))
        });
        for (process, number, _) in lease
            .waiters
            .extract_if(.., |(.., token)| stands || *token == grant.token)
        {
            self.pushes
                .push((process, Push::LeaseEnded(number, end.clone())));
        }
        if stands {
            self.data.leases.remove(&grant.lease_key);
            if let Some(entry) = entry {
                self.data
                    .set(grant.entry_key.clone(), entry.bytes, entry.keep);
            }
        }
    }
}
