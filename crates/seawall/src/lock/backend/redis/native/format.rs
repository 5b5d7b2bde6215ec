//! The bytes that pass between this client and `apply.lua`, which describes them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut};

use crate::lock::backend::Client;
use crate::lock::engine::{Claim, first_token};
use crate::lock::error::{LockError, Result};
use crate::lock::{ClaimInfo, LockMode};
use crate::redis::Connection;

pub(super) const OPERATION_BYTES: usize = 44;
const ID_BYTES: usize = 24;
/// A stored claim without its host name.
const FIXED_CLAIM_BYTES: usize = 62;

#[derive(Clone, Copy)]
pub(super) enum Verb {
    Queue = 1,
    Try,
    Release,
    Renew,
    Downgrade,
    Revoke,
    Sweep,
}

pub(super) struct Operation {
    pub name: Arc<str>,
    verb: Verb,
    serial: u64,
    mode: LockMode,
    grant: u64,
}

impl Operation {
    pub fn on_claim(verb: Verb, claim: &Claim) -> Self {
        Self {
            name: claim.name.clone(),
            verb,
            serial: claim.serial,
            mode: claim.mode(),
            grant: claim.grant().unwrap_or(0),
        }
    }

    pub fn on_lock(verb: Verb, name: &str) -> Self {
        Self {
            name: name.into(),
            verb,
            serial: 0,
            mode: LockMode::Mutex,
            grant: 0,
        }
    }

    pub fn write(&self, client: &Client, field: u16, out: &mut Vec<u8>) {
        let (code, count, limit) = self.mode.to_parts();
        out.put_u8(self.verb as u8);
        out.put_u16_le(field);
        out.put_slice(client.id.as_bytes());
        out.put_u64_le(self.serial);
        out.put_u8(code);
        out.put_u32_le(count);
        out.put_u32_le(limit);
        out.put_f64_le(self.grant as f64);
    }
}

pub(super) fn header(client: &Client, connection: &Connection) -> Vec<u8> {
    let mut out = Vec::with_capacity(36 + client.host.len());
    out.put_f64_le(client.lease.length().as_micros() as f64);
    out.put_f64_le(connection.time_as_primary().as_micros() as f64);
    out.extend(
        connection
            .run_id()
            .bytes()
            .chain(std::iter::repeat(b' '))
            .take(16),
    );
    out.put_u32_le(client.pid);
    out.put_slice(client.host.as_bytes());
    out
}

/// Returns when the claim expires, in the server's microseconds, and the rest of it.
pub(super) fn read_claim(mut stored: &[u8]) -> Result<(u64, ClaimInfo)> {
    if stored.len() < FIXED_CLAIM_BYTES {
        return Err(LockError::malformed());
    }
    stored.advance(ID_BYTES);
    let mode = LockMode::from_parts(stored.get_u8(), stored.get_u32_le(), stored.get_u32_le());
    let [grant, expires, since] = [(); 3].map(|()| stored.get_f64_le() as u64);
    let claim = ClaimInfo {
        mode: mode.ok_or_else(LockError::malformed)?,
        token: (grant > 0).then(|| first_token(grant)),
        since: SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(since)),
        is_revoked: stored.get_u8() != 0,
        pid: Some(stored.get_u32_le()),
        host: Some(String::from_utf8_lossy(stored).into_owned()),
    };
    Ok((expires, claim))
}

/// The serials and grants in a message that wakes waiters.
pub(super) fn read_grants(message: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    let grants = message.chunks_exact(16);
    grants.map(|mut grant| (grant.get_u64_le(), grant.get_f64_le() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_claims_and_grants_do_no_harm() {
        let mut claim = [0; FIXED_CLAIM_BYTES + 4];
        claim[ID_BYTES] = LockMode::Mutex.to_parts().0;
        assert!(read_claim(&claim).is_ok());
        crate::fuzz::survives(&[&claim], |bytes| {
            (read_claim(bytes), read_grants(bytes).count())
        });
    }
}
