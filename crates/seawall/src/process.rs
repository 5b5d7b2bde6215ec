//! How this process is known to others.

const MOST_HOST_BYTES: usize = 64;

pub(crate) fn host() -> String {
    let system = rustix::system::uname();
    let mut host = system.nodename().to_string_lossy().into_owned();
    host.truncate(host.floor_char_boundary(MOST_HOST_BYTES));
    host
}

/// Sixteen hexadecimal digits. Not from `fastrand`, which seeds from the time: cloned machines
/// can share that, and their names and process ids too.
pub(crate) fn random_id() -> String {
    let random = getrandom::u64().expect("the system has a source of randomness");
    format!("{random:016x}")
}

/// A name for one member of a fleet.
pub(crate) fn new_name() -> String {
    format!("{}:{}:{}", host(), std::process::id(), random_id())
}
