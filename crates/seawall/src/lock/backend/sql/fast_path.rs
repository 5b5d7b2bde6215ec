//! Single statements for the commonest operations: taking a lock that is free, and releasing one
//! that nobody waits for. Where one does not apply it changes nothing, and the caller falls back on
//! the general transaction.
//!
//! On PostgreSQL most of a call's time goes into parsing and planning, so the statements are prepared.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64;

use super::row::COLUMNS;
use super::source::Call;
use super::statements::{Action, CLAIMS, STRIPES, Statements, stripe};
use crate::lock::claim::Claim;

/// The types of the parameters that [`FastPath::arguments`] gives. Both statements take them all.
const TYPES: &str =
    "text, bytea, bigint, bigint, bigint, bigint, bigint, bigint, bigint, bigint, bytea";
type Arguments = [String; 11];

pub(super) struct FastPath {
    /// The names of the prepared statements that acquire and release.
    names: [String; 2],
    /// Prepares both, unless the session has them.
    preparation: String,
    may_prepare: AtomicBool,
}

impl FastPath {
    pub fn new(sql: &Statements, may_prepare: bool) -> Self {
        let parameters = std::array::from_fn(|index| format!("${}", index + 1));
        let texts = [acquire(sql, &parameters), release(&parameters)];
        // Behind a pooler other clients share the session. A name made from the text means the same
        // to all of them, whatever their release.
        let names = texts
            .each_ref()
            .map(|text| format!("seawall_{:x}", xxh3_64(text.as_bytes())));
        let prepare = |(name, text)| {
            format!(
                "IF NOT EXISTS (SELECT FROM pg_prepared_statements WHERE name = '{name}') \
                 THEN EXECUTE $text$PREPARE {name} ({TYPES}) AS {text}$text$; END IF;"
            )
        };
        let steps: String = names.iter().zip(&texts).map(prepare).collect();
        Self {
            names,
            preparation: format!("DO $do$BEGIN {steps} END$do$"),
            may_prepare: AtomicBool::new(may_prepare),
        }
    }

    /// If the call succeeds it changes one claim, and for a request it selects the grant.
    pub fn call(&self, sql: &Statements, action: Action, claim: &Claim) -> Option<Call<'_>> {
        let is_release = match action {
            Action::Release => true,
            Action::FirstRequest | Action::Request(_) => false,
            Action::Renew | Action::Downgrade => return None,
        };
        if !sql.dialect.is_postgres {
            // Waiters poll there, so a release has nobody to notify, and needs no stripe.
            let own = sql.own(&[claim]);
            return is_release
                .then(|| format!("DELETE FROM {CLAIMS} WHERE {own} AND revoked = 0").into());
        }
        let arguments = Self::arguments(sql, claim);
        Some(match is_release {
            _ if self.may_prepare.load(Relaxed) => Call {
                sql: format!(
                    "EXECUTE {}({})",
                    self.names[usize::from(is_release)],
                    arguments.join(", ")
                ),
                preparation: Some(&self.preparation),
            },
            true => release(&arguments).into(),
            false => acquire(sql, &arguments).into(),
        })
    }

    /// For when the server has refused a prepared statement, as it does once a pooler has moved
    /// the connection to another session.
    pub fn stop_preparing(&self) {
        self.may_prepare.store(false, Relaxed);
    }

    fn arguments(sql: &Statements, claim: &Claim) -> Arguments {
        let (mode, permits, limit) = claim.mode().to_parts();
        [
            format!("'{}'", sql.client.namespace),
            sql.dialect.literal(&claim.name),
            stripe(&claim.name).to_string(),
            sql.id.to_string(),
            claim.serial.to_string(),
            mode.to_string(),
            permits.to_string(),
            limit.to_string(),
            claim.lease().length().as_micros().to_string(),
            sql.client.pid.to_string(),
            sql.dialect.literal(&sql.client.host),
        ]
    }
}

fn acquire(sql: &Statements, arguments: &Arguments) -> String {
    let [
        namespace,
        name,
        _,
        client,
        serial,
        mode,
        permits,
        limit,
        lease,
        pid,
        host,
    ] = arguments;
    let now = sql.dialect.now;
    let stripe = update_stripe(
        arguments,
        &format!("GREATEST(last_place + 1, {now})"),
        "true",
    );
    format!(
        "{stripe} INSERT INTO {CLAIMS} (namespace, {COLUMNS}) \
         SELECT {namespace}, {name}, {host}, last_place, {client}, {serial}, {mode}, {permits}, \
            {limit}, {now}, {now} + {lease}, 0, {pid} \
         FROM stripe RETURNING place AS granted"
    )
}

fn release(arguments: &Arguments) -> String {
    let [_, _, _, client, serial, ..] = arguments;
    let is_own = format!("client = {client} AND number = {serial}");
    let stripe = update_stripe(arguments, "last_place + 1", &format!("NOT ({is_own})"));
    format!(
        "{stripe} DELETE FROM {CLAIMS} WHERE {is_own} AND revoked = 0 AND EXISTS (SELECT FROM stripe)"
    )
}

/// Updates the lock's stripe, unless the lock has a claim for which `is_obstacle` holds.
///
/// A single statement sees the claims as they were when it began, and may then wait for the stripe.
/// Whoever adds a claim raises `last_place`, so if that is unchanged too, no claim has been missed.
fn update_stripe(
    [namespace, name, stripe, ..]: &Arguments,
    last_place: &str,
    is_obstacle: &str,
) -> String {
    format!(
        "WITH stripe AS (UPDATE {STRIPES} SET last_place = {last_place} WHERE stripe = {stripe} \
         AND last_place = (SELECT last_place FROM {STRIPES} WHERE stripe = {stripe}) \
         AND NOT EXISTS (SELECT FROM {CLAIMS} \
            WHERE namespace = {namespace} AND name = {name} AND {is_obstacle}) \
         RETURNING last_place)"
    )
}
