//! The keys, channels and owners of other clients' layouts. `apply.lua` knows the channels too.

use crate::lock::backend::Client;
use crate::lock::error::{LockError, Result};
use crate::lock::info::{ClaimInfo, LockMode};

/// The owner that `force_unlock` leaves in the holders' place.
pub(super) const REVOKED: &str = "seawall-revoked";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::lock::backend::redis) enum Layout {
    Redisson,
    Plain,
}

impl Layout {
    /// The letter for a mode in `apply.lua`.
    pub(super) fn letter(self, mode: LockMode) -> Result<u8> {
        match (self, mode) {
            (Self::Plain, LockMode::Mutex) => Ok(b'p'),
            (Self::Plain, _) => Err(LockError::Unsupported("layout=plain has only mutexes")),
            (_, LockMode::Mutex) => Ok(b'm'),
            (_, LockMode::Write) => Ok(b'w'),
            (_, LockMode::Read) => Ok(b'r'),
            (_, LockMode::Permits { .. }) => {
                Err(LockError::Unsupported("layout=redisson has no semaphores"))
            }
        }
    }

    /// The channel that announces a release.
    pub(super) fn channel(self, mode: LockMode, key: &str) -> String {
        match (self, mode) {
            (Self::Plain, _) => seawall_waiters_channel(key),
            (_, LockMode::Mutex) => format!("redisson_lock__channel:{}", tagged(key)),
            _ => format!("redisson_rwlock:{}", tagged(key)),
        }
    }
}

/// Only Seawall's waiters subscribe to this, so that a release can tell whether Redisson's wait too.
pub(super) fn seawall_waiters_channel(key: &str) -> String {
    format!("seawall:waiting:{}", tagged(key))
}

/// The key that makes clients yield, as `apply.lua` describes. `None` if stray braces in the name
/// would put it into another slot than the lock.
pub(super) fn priority_key(key: &str) -> Option<String> {
    let tag = key
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'));
    let shares_slot = tag.map_or(!key.contains(['{', '}']), |(tag, _)| !tag.is_empty());
    shares_slot.then(|| format!("seawall:turn:v1:{}", tagged(key)))
}

/// Each reader needs this key, because a Redisson reader that leaves deletes the lock unless
/// another reader's timer exists.
pub(super) fn timer_key(key: &str, owner: &str) -> String {
    format!("{}:{owner}:rwlock_timeout:1", tagged(key))
}

fn tagged(key: &str) -> String {
    match key.contains('{') {
        true => key.into(),
        false => format!("{{{key}}}"),
    }
}

/// With a claim's serial it makes the claim's owner.
pub(super) fn owner_prefix(client: &Client) -> String {
    format!("seawall-v1:{}:{}:{}:", client.pid, client.host, client.id)
}

pub(super) fn describe(owner: &str, mode: LockMode) -> ClaimInfo {
    let ours = || {
        let (pid, rest) = owner.strip_prefix("seawall-v1:")?.split_once(':')?;
        Some((
            pid.parse::<u32>().ok()?,
            rest.rsplitn(3, ':').nth(2)?.to_owned(),
        ))
    };
    let (pid, host) = ours().unzip();
    ClaimInfo {
        mode,
        host,
        pid,
        since: None,
        token: None,
        is_revoked: owner == REVOKED,
    }
}
