//! The SQL that is sent, except for the fast path's.
//!
//! A whole transaction goes as one text, without bound parameters. So it costs one round trip,
//! needs no prepared statement that a pooler could lose, and a client that is paused cannot keep
//! it open. Only numbers, hexadecimal digits and the checked namespace are put into the text.

use std::collections::BTreeSet;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::dialect::Dialect;
use super::row::COLUMNS;
use crate::lock::backend::queue::MAX_QUEUE;
use crate::lock::backend::{Client, IfBusy};
use crate::lock::claim::Claim;
use crate::lock::info::LockMode;
use crate::lock::lease::LeaseTime;

pub(super) const CLAIMS: &str = "seawall_claims_v1";
const PERIODS: &str = "seawall_periods_v1";
pub(super) const STRIPES: &str = "seawall_stripes_v1";
/// Each name belongs to a stripe, whose row serves as a mutex for writing the name's queue. The count
/// is part of the stored format, since all clients must agree on a name's stripe.
const STRIPE_COUNT: u64 = 64;
const IS_EXCLUSIVE: &str = "mode < 3";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    /// The first request for a claim that waits. It has nothing to renew, and deletes no expired claims.
    FirstRequest,
    Request(IfBusy),
    Renew,
    Downgrade,
    Release,
}

impl Action {
    /// `None` unless this is a request.
    fn if_busy(self) -> Option<IfBusy> {
        match self {
            Self::FirstRequest => Some(IfBusy::Wait),
            Self::Request(if_busy) => Some(if_busy),
            _ => None,
        }
    }
}

pub(super) type Operation = (Action, Arc<Claim>);

pub(super) struct Statements {
    pub dialect: &'static Dialect,
    pub client: Client,
    /// The client's id as it is stored.
    pub id: i64,
}

impl Statements {
    pub fn new(dialect: &'static Dialect, client: Client) -> Self {
        let id = (xxh3_64(client.id.as_bytes()) >> 1) as i64;
        Self {
            dialect,
            client,
            id,
        }
    }

    /// Fails unless the tables are there.
    pub fn probe(&self) -> String {
        format!(
            "{}; SELECT last_place FROM {STRIPES} LIMIT 0",
            self.select("1 = 0")
        )
    }

    #[cfg(feature = "postgres")]
    pub fn channel(&self) -> String {
        format!("seawall_{}", self.id)
    }

    /// Returns the queues of the locks that are requested, and the other operations' own claims
    /// as they were before their release.
    pub fn apply(&self, operations: &[Operation]) -> String {
        let having = |wanted: fn(Action) -> bool| {
            let picked = operations.iter().filter(|(action, _)| wanted(*action));
            let claims: Vec<&Claim> = picked.map(|(_, claim)| &**claim).collect();
            (!claims.is_empty()).then_some(claims)
        };
        let locks = |claims: Vec<&Claim>| self.named(claims.iter().map(|claim| &*claim.name));
        let requested = having(|action| action.if_busy().is_some()).map(locks);
        let now = self.dialect.now;

        let names = operations.iter().map(|(_, claim)| &*claim.name);
        let mut sql = vec![self.begin(names, operations.len())];
        if let Some(claims) = having(|action| action.if_busy().is_none()) {
            sql.push(self.select(&self.own(&claims)));
        }
        if let Some(claims) = having(|action| action == Action::Release) {
            sql.push(format!("DELETE FROM {CLAIMS} WHERE {}", self.own(&claims)));
        }
        if let Some(claims) = having(|action| action == Action::Downgrade) {
            let read = LockMode::Read.to_parts().0;
            sql.push(self.update(&format!("mode = {read}"), &claims));
        }
        if let Some(claims) = having(|action| matches!(action, Action::Request(_) | Action::Renew))
        {
            for lease in BTreeSet::from_iter(claims.iter().map(|claim| claim.lease())) {
                let claims: Vec<_> = claims
                    .iter()
                    .copied()
                    .filter(|c| c.lease() == lease)
                    .collect();
                sql.push(self.update(&format!("expires_at = {}", self.lease_end(lease)), &claims));
            }
        }
        if let Some(locks) = having(|action| matches!(action, Action::Request(_))).map(locks) {
            sql.push(format!(
                "DELETE FROM {CLAIMS} WHERE {locks} AND expires_at <= {now}"
            ));
        }
        for ((action, claim), later) in operations.iter().zip((0..operations.len()).rev()) {
            if let Some(if_busy) = action.if_busy() {
                sql.push(self.enqueue(claim, if_busy, later));
            }
        }
        if self.dialect.is_postgres
            && let Some(claims) =
                having(|action| matches!(action, Action::Release | Action::Downgrade))
        {
            sql.push(self.notify(&locks(claims)));
        }
        sql.push("COMMIT".into());
        // This comes after the commit, so that a long reply to a slow client keeps no stripe locked.
        sql.extend(requested.map(|locks| self.select(&locks)));
        sql.join(";\n")
    }

    pub fn read<'a>(&self, names: impl Iterator<Item = &'a str>) -> String {
        self.select(&self.named(names))
    }

    /// Up to `limit` claims that have expired.
    pub fn read_expired(&self, limit: usize) -> String {
        let expired = format!("expires_at <= {} LIMIT {limit}", self.dialect.now);
        self.select(&format!("{} AND {expired}", self.in_namespace()))
    }

    /// The whole queues of the next `limit` locks by name.
    pub fn read_page(&self, after: &str, limit: usize) -> String {
        let (namespace, after) = (self.in_namespace(), self.dialect.literal(after));
        self.select(&format!(
            "{namespace} AND name IN (SELECT name FROM (SELECT DISTINCT name FROM {CLAIMS} \
             WHERE {namespace} AND name > {after} ORDER BY name LIMIT {limit}) page)"
        ))
    }

    pub fn revoke(&self, name: &str, last_holder: u64) -> String {
        let (begin, lock) = (self.begin([name], 1), self.named([name]));
        format!(
            "{begin}; UPDATE {CLAIMS} SET revoked = 1 WHERE {lock} AND place <= {last_holder}; \
             COMMIT"
        )
    }

    pub fn delete_expired<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> String {
        let (begin, locks) = (self.begin(names.clone(), 1), self.named(names));
        let now = self.dialect.now;
        format!("{begin}; DELETE FROM {CLAIMS} WHERE {locks} AND expires_at <= {now}; COMMIT")
    }

    /// Selects the time, and the end of the last period in which the job has had its run.
    pub fn read_period(&self, name: &str) -> String {
        let (now, job) = (self.dialect.now, self.named([name]));
        format!(
            "SELECT {now} AS now_micros, coalesce((SELECT ends_at FROM {PERIODS} WHERE {job}), 0)"
        )
    }

    /// Also deletes the records of periods that are over.
    pub fn use_period(&self, name: &str, end_ms: u64) -> String {
        let Dialect {
            begin,
            now,
            greatest,
            ..
        } = self.dialect;
        let (namespace, name) = (&self.client.namespace, self.dialect.literal(name));
        let (or_update, end) = (self.dialect.or_update("namespace, name"), end_ms * 1000);
        format!(
            "{begin}; DELETE FROM {PERIODS} WHERE namespace = '{namespace}' AND ends_at <= {now}; \
             INSERT INTO {PERIODS} (namespace, name, ends_at) VALUES ('{namespace}', {name}, {end}) \
             {or_update} ends_at = {greatest}({PERIODS}.ends_at, {end}); COMMIT"
        )
    }

    /// Begins a transaction by updating the rows of its names' stripes, in order. Writers of one
    /// lock therefore run one after the other, and cannot deadlock. The update also reserves `places`
    /// numbers in each stripe, of which the last is the stripe's new `last_place`.
    fn begin<'a>(&self, names: impl IntoIterator<Item = &'a str>, places: usize) -> String {
        let Dialect {
            begin,
            now,
            greatest,
            ..
        } = self.dialect;
        let or_update = self.dialect.or_update("stripe");
        let stripes: BTreeSet<u64> = names.into_iter().map(stripe).collect();
        let rows = list(stripes.iter().map(|stripe| format!("({stripe}, {now})")));
        format!(
            "{begin}; INSERT INTO {STRIPES} (stripe, last_place) VALUES {rows} \
             {or_update} last_place = {greatest}({STRIPES}.last_place + {places}, {now})"
        )
    }

    /// Adds the claim, unless it is there, the name is in use as another kind, the queue is full,
    /// or the claim would have to wait and will not.
    fn enqueue(&self, claim: &Claim, if_busy: IfBusy, later_operations: usize) -> String {
        let (code, permits, limit) = claim.mode().to_parts();
        let (conflicts, room) = match (if_busy, claim.mode()) {
            (IfBusy::Wait, _) => ("1 = 0", i64::MAX),
            (_, LockMode::Permits { .. }) => ("1 = 0", i64::from(limit - permits)),
            (_, LockMode::Read) => (IS_EXCLUSIVE, 0),
            _ => ("1 = 1", 0),
        };
        let Self { dialect, id, .. } = self;
        let Client { namespace, pid, .. } = &self.client;
        let (name, host) = (
            dialect.literal(&claim.name),
            dialect.literal(&self.client.host),
        );
        let (serial, stripe) = (claim.serial, stripe(&claim.name));
        let (now, lease_end, lock) = (
            dialect.now,
            self.lease_end(claim.lease()),
            self.named([&*claim.name]),
        );
        format!(
            "INSERT INTO {CLAIMS} (namespace, {COLUMNS}) \
             SELECT '{namespace}', {name}, {host}, \
                (SELECT last_place - {later_operations} FROM {STRIPES} WHERE stripe = {stripe}), \
                {id}, {serial}, {code}, {permits}, {limit}, {now}, {lease_end}, 0, {pid} \
             FROM (SELECT count(*) AS claims, coalesce(sum(permits), 0) AS taken, \
                    count(CASE WHEN (client = {id} AND number = {serial}) \
                        OR permit_limit <> {limit} OR {conflicts} THEN 1 END) AS obstacles \
                FROM {CLAIMS} WHERE {lock}) queue \
             WHERE obstacles = 0 AND claims < {MAX_QUEUE} AND taken <= {room}"
        )
    }

    /// Tells the clients that are queued up to the first exclusive claim to look at the lock.
    fn notify(&self, locks: &str) -> String {
        format!(
            "SELECT pg_notify('seawall_' || client, encode(name, 'hex')) \
             FROM {CLAIMS} claim WHERE {locks} AND NOT EXISTS (SELECT FROM {CLAIMS} \
                WHERE namespace = claim.namespace AND name = claim.name \
                AND place < claim.place AND {IS_EXCLUSIVE} OFFSET 0)"
        )
    }

    fn select(&self, condition: &str) -> String {
        let now = self.dialect.now;
        format!("SELECT {COLUMNS}, {now} FROM {CLAIMS} WHERE {condition}")
    }

    fn update(&self, change: &str, claims: &[&Claim]) -> String {
        let own = self.own(claims);
        format!("UPDATE {CLAIMS} SET {change} WHERE {own} AND revoked = 0")
    }

    fn lease_end(&self, lease: LeaseTime) -> String {
        format!("{} + {}", self.dialect.now, lease.length().as_micros())
    }

    pub fn own(&self, claims: &[&Claim]) -> String {
        let serials = list(claims.iter().map(|claim| claim.serial.to_string()));
        format!("client = {} AND number IN ({serials})", self.id)
    }

    fn named<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> String {
        let names: BTreeSet<&str> = names.into_iter().collect();
        let names = list(names.iter().map(|name| self.dialect.literal(name)));
        format!("{} AND name IN ({names})", self.in_namespace())
    }

    fn in_namespace(&self) -> String {
        format!("namespace = '{}'", self.client.namespace)
    }
}

pub(super) fn stripe(name: &str) -> u64 {
    xxh3_64(name.as_bytes()) % STRIPE_COUNT
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
