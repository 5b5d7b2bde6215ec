//! Locks on Redis.

mod native;
mod store;

use super::{Backend, Client};
use crate::ConnectError;
use crate::address::Address;

pub(super) fn open(address: &Address, client: Client) -> Result<Box<dyn Backend>, ConnectError> {
    let mut query = address.with_password().query_pairs();
    match query.find(|(key, _)| key == "layout") {
        None => Ok(Box::new(native::Native::open(address, client)?)),
        Some(_) => Err(ConnectError::bad_url("the layout is not known")),
    }
}
