//! The names of namespaces and caches, which become parts of Redis keys.

pub(crate) const DEFAULT_NAMESPACE: &str = "seawall";
pub(crate) const RULE: &str = "a name has 1 to 100 bytes of letters, digits and - _ . :";
/// The name under which waiting processes share which caches their loaders read.
pub(crate) const LOADER_GRAPH: &str = "*/loaders";

/// Braces would move a key's cluster slot, and `/` marks the names that Seawall derives.
pub(crate) fn is_valid(name: &str) -> bool {
    let allowed = |c: char| c.is_alphanumeric() || "-_.:".contains(c);
    (1..=100).contains(&name.len()) && name.chars().all(allowed)
}

/// The name under which a cache's sweep of Redis has its own entry and lease.
pub(crate) fn sweep_of(cache: &str) -> String {
    format!("{cache}/sweep")
}

/// The name under which a cache's gate has its own entry, lease and `clear`.
pub(crate) fn gate_of(cache: &str) -> String {
    format!("{cache}/gate")
}
