//! What the queries print. Names come from other programs, so control characters are escaped.

use seawall::{ClaimInfo, LockInfo, LockMode};
use serde_json::{Value, json};

use crate::text::{or_dash, printable, table};

pub fn list(locks: &[LockInfo], as_json: bool) -> String {
    if as_json {
        return Value::from_iter(locks.iter().map(lock_json)).to_string();
    }
    if locks.is_empty() {
        return "No lock is held.".into();
    }
    let rows = locks.iter().map(|lock| {
        let [mode, host, pid, since] = lock.holders.first().map(cells).unwrap_or_default();
        let [holders, waiters] = [&lock.holders, &lock.waiters].map(|c| c.len().to_string());
        [
            printable(&lock.name),
            holders,
            waiters,
            mode,
            host,
            pid,
            since,
        ]
    });
    table(
        &["NAME", "HOLDERS", "WAITERS", "MODE", "HOST", "PID", "SINCE"],
        rows,
    )
}

pub fn lock(lock: &LockInfo, as_json: bool) -> String {
    if as_json {
        return lock_json(lock).to_string();
    }
    if lock.is_free() {
        return format!("{:?} is free.", lock.name);
    }
    let holders = lock.holders.iter().map(|claim| ("holds", claim));
    let waiters = lock.waiters.iter().map(|claim| ("waits", claim));
    let rows = holders.chain(waiters).map(|(state, claim)| {
        let state = if claim.is_revoked { "revoked" } else { state };
        let [mode, host, pid, since] = cells(claim);
        [state.into(), mode, host, pid, since, or_dash(claim.token)]
    });
    table(&["STATE", "MODE", "HOST", "PID", "SINCE", "TOKEN"], rows)
}

pub fn revocation(name: &str, holders: usize, as_json: bool) -> String {
    match holders {
        _ if as_json => json!({ "name": name, "revoked": holders }).to_string(),
        0 => format!("{name:?} has no holder."),
        _ => format!("Took {name:?} from {holders} holder(s). It is free within their lease."),
    }
}

pub fn lock_json(lock: &LockInfo) -> Value {
    let claims = |claims: &[ClaimInfo]| Value::from_iter(claims.iter().map(claim_json));
    json!({ "name": lock.name, "holders": claims(&lock.holders), "waiters": claims(&lock.waiters) })
}

fn claim_json(claim: &ClaimInfo) -> Value {
    let mut object = json!({
        "mode": claim.mode.to_string(),
        "host": claim.host,
        "pid": claim.pid,
        "since": since(claim),
        // As text, because many JSON readers round numbers of this size.
        "token": claim.token.map(|token| token.to_string()),
        "revoked": claim.is_revoked,
    });
    if let LockMode::Permits { count, limit } = claim.mode {
        object["mode"] = "permits".into();
        object["permits"] = count.into();
        object["limit"] = limit.into();
    }
    object
}

fn cells(claim: &ClaimInfo) -> [String; 4] {
    let host = or_dash(claim.host.as_deref().map(printable));
    [
        claim.mode.to_string(),
        host,
        or_dash(claim.pid),
        or_dash(since(claim)),
    ]
}

fn since(claim: &ClaimInfo) -> Option<String> {
    Some(humantime::format_rfc3339_seconds(claim.since?).to_string())
}
