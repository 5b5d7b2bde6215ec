//! Reading the replies of the lock scripts.

use std::sync::Arc;

use redis::Value;

use crate::lock::error::{LockError, Result};
use crate::redis::Failure;

/// The reply as a number, if it is one.
///
/// Redis turns every Lua number into an integer. Dragonfly has Lua 5.4, and sends its floats as
/// doubles. The scripts' numbers are below 2^53, so they are exact either way.
pub(super) fn integer(reply: &Value) -> Option<i64> {
    match *reply {
        Value::Int(number) => Some(number),
        Value::Double(number) => Some(number as i64),
        _ => None,
    }
}

pub(super) fn is_yes(reply: Result<Value>) -> Result<bool> {
    Ok(integer(&reply?).ok_or_else(LockError::malformed)? == 1)
}

/// Gives each operation of a call its own reply, or else the failure of the call.
pub(super) fn per_operation(replies: Result<Vec<Value>>, operations: usize) -> Vec<Result<Value>> {
    match replies {
        Ok(replies) => replies.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error); operations],
    }
}

impl From<Failure> for LockError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(_) if !failure.is_transient() => Self::Refused(Arc::new(failure)),
            _ => Self::Unavailable(Arc::new(failure)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_is_the_same_as_an_integer_and_as_a_double() {
        let grant = (1 << 53) - 1;
        for reply in [Value::Int(grant), Value::Double(grant as f64)] {
            assert_eq!(integer(&reply), Some(grant));
        }
        assert!(is_yes(Ok(Value::Double(1.0))).unwrap());
    }
}
