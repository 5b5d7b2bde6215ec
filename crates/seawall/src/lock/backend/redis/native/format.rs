//! The bytes that pass between this client and `apply.lua`, which describes them.

use std::iter;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut};

use super::client_id::CLIENT_ID_BYTES;
use crate::lock::backend::redis::link::LockLink;
use crate::lock::claim::Claim;
use crate::lock::error::{LockError, Result};
use crate::lock::info::{ClaimInfo, LockMode};
use crate::lock::lease::LeaseTime;
use crate::lock::token::first_token;
use crate::redis::Connection;

pub(super) const OPERATION_BYTES: usize = 44;
/// A stored claim without its host name.
const FIXED_CLAIM_BYTES: usize = 62;
const SERVER_ID_BYTES: usize = 16;

type ClientId = [u8; CLIENT_ID_BYTES];

#[derive(Clone, Copy)]
pub(super) enum Action {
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
    pub lease: LeaseTime,
    action: Action,
    /// `None` for this client's own.
    client_id: Option<ClientId>,
    pub serial: u64,
    mode: LockMode,
    grant: u64,
}

impl Operation {
    pub fn on_claim(action: Action, claim: &Claim) -> Self {
        Self {
            name: claim.name.clone(),
            lease: claim.lease(),
            action,
            client_id: None,
            serial: claim.serial,
            mode: claim.mode(),
            grant: claim.grant().unwrap_or(0),
        }
    }

    pub fn on_lock(action: Action, name: &str, lease: LeaseTime) -> Self {
        Self {
            name: name.into(),
            lease,
            action,
            client_id: None,
            serial: 0,
            mode: LockMode::Mutex,
            grant: 0,
        }
    }

    /// For a claim of any client, which is to last at least for `time_left`.
    pub fn on_stored(action: Action, name: &str, claim: &StoredClaim, time_left: Duration) -> Self {
        Self {
            name: name.into(),
            lease: LeaseTime::covering(time_left),
            action,
            client_id: Some(claim.client_id),
            serial: claim.serial,
            mode: claim.info.mode,
            grant: claim.grant,
        }
    }

    /// `position` is that of the lock's name among the fields of the call.
    pub fn write(&self, own_id: &str, position: u16, out: &mut Vec<u8>) {
        let (code, count, limit) = self.mode.to_parts();
        out.put_u8(self.action as u8);
        out.put_u16_le(position);
        out.put_slice(self.client_id.as_ref().map_or(own_id.as_bytes(), |id| id));
        out.put_u64_le(self.serial);
        out.put_u8(code);
        out.put_u32_le(count);
        out.put_u32_le(limit);
        out.put_f64_le(self.grant as f64);
    }
}

pub(super) fn header(
    link: &LockLink,
    connection: &Connection,
    lease: LeaseTime,
    lost_nothing: bool,
) -> Vec<u8> {
    let mut out = Vec::with_capacity(45 + link.client.host.len());
    let pause_if_empty = link.pause_if_empty(connection, lease);
    for time in [lease.length(), connection.time_as_primary(), pause_if_empty] {
        out.put_f64_le(time.as_micros() as f64);
    }
    let server_id = connection.run_id().bytes().chain(iter::repeat(b' '));
    out.extend(server_id.take(SERVER_ID_BYTES));
    out.put_u8(lost_nothing.into());
    out.put_u32_le(link.client.pid);
    out.put_slice(link.client.host.as_bytes());
    out
}

pub(super) struct StoredClaim {
    pub client_id: ClientId,
    pub serial: u64,
    /// Zero while the claim waits.
    pub grant: u64,
    /// In microseconds of the server's clock.
    pub expiry: u64,
    pub info: ClaimInfo,
}

pub(super) fn read_claim(mut stored: &[u8]) -> Result<StoredClaim> {
    if stored.len() < FIXED_CLAIM_BYTES {
        return Err(LockError::malformed());
    }
    let mut client_id = ClientId::default();
    stored.copy_to_slice(&mut client_id);
    let serial = stored.get_u64_le();
    let mode = LockMode::from_parts(stored.get_u8(), stored.get_u32_le(), stored.get_u32_le());
    let [grant, expiry, since] = [(); 3].map(|()| stored.get_f64_le() as u64);
    let info = ClaimInfo {
        mode: mode.ok_or_else(LockError::malformed)?,
        token: (grant > 0).then(|| first_token(grant)),
        since: SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(since)),
        is_revoked: stored.get_u8() != 0,
        pid: Some(stored.get_u32_le()),
        host: Some(String::from_utf8_lossy(stored).into_owned()),
    };
    Ok(StoredClaim {
        client_id,
        serial,
        grant,
        expiry,
        info,
    })
}

/// The serials and grants in a message that wakes waiters.
pub(super) fn read_grants(message: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    let grants = message.as_chunks::<16>().0.iter().map(|grant| &grant[..]);
    grants.map(|mut grant| (grant.get_u64_le(), grant.get_f64_le() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_claims_and_grants_do_no_harm() {
        let mut claim = [0; FIXED_CLAIM_BYTES + 4];
        claim[CLIENT_ID_BYTES + 8] = LockMode::Mutex.to_parts().0;
        assert!(read_claim(&claim).is_ok());
        crate::fuzz::survives(&[&claim], |bytes| {
            (read_claim(bytes), read_grants(bytes).count())
        });
    }
}
