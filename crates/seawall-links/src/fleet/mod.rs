//! Makes sure that the processes of one database hear of each other's changes.

pub mod redis_check;
pub mod serve_lock;
