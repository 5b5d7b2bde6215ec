//! The keys, channels and owners of other clients' layouts. `apply.lua` knows the channels too.

use crate::lock::backend::Client;
use crate::lock::error::{LockError, Result};
use crate::lock::{ClaimInfo, LockMode};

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
            (Self::Plain, _) => roll_channel(key),
            (_, LockMode::Mutex) => format!("redisson_lock__channel:{}", tagged(key)),
            _ => format!("redisson_rwlock:{}", tagged(key)),
        }
    }
}

/// Only Seawall's waiters listen here, so that a release can tell whether Java's wait too.
pub(super) fn roll_channel(key: &str) -> String {
    format!("seawall:waiting:{}", tagged(key))
}

/// `None` if stray braces would put it into another slot of a cluster than the lock.
pub(super) fn turn_key(key: &str) -> Option<String> {
    let tag = key
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'));
    let shares_slot = tag.map_or(!key.contains(['{', '}']), |(tag, _)| !tag.is_empty());
    shares_slot.then(|| format!("seawall:turn:v1:{}", tagged(key)))
}

/// A Java reader that leaves deletes the lock unless another reader's timer lives.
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
