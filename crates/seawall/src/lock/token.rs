//! Fencing tokens.
//!
//! The backend gives each grant a number that only rises. A process may hand out several guards
//! under one grant of a mutex, so a token is that number followed by a few bits that count the guards.

const GUARD_BITS: u32 = 10;
/// How many guards of one grant can have distinct tokens.
pub(super) const GUARDS_PER_GRANT: u64 = 1 << GUARD_BITS;

/// The token of the first guard under `grant`. Each further guard adds one.
pub(super) fn first_token(grant: u64) -> u64 {
    grant << GUARD_BITS
}
