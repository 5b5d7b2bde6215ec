//! The names of keys and channels. See `docs/formats.md`.
//!
//! Keys that one script touches share a hash tag. It is a hash of the user's key, not the key,
//! which may be empty or hold braces.

use redis::Pipeline;
use xxhash_rust::xxh3::xxh3_64;

use crate::redis::slot_of;
use crate::store::Change;

pub(super) struct Keys {
    namespace: String,
    /// The log's keys, in the order that its scripts take them.
    pub log: [String; 11],
    pub process: String,
    /// Where this process alone is told things; also its name as a member.
    pub inbox: String,
    pub hints: String,
}

impl Keys {
    pub(super) fn new(namespace: &str, process: &str, database: i64) -> Self {
        let parts = [
            "head",
            "changes",
            "expiries",
            "acks",
            "writers",
            "clears",
            "tags",
            "watched",
            "watched-expiries",
            "witnesses",
            "replicas",
        ];
        Self {
            namespace: namespace.to_owned(),
            log: parts.map(|part| in_log_slot(namespace, part)),
            process: process.to_owned(),
            inbox: format!("{namespace}:inbox:{process}"),
            hints: format!("{namespace}:hints:{database}"),
        }
    }

    /// Moves the channels into the log's slot. Some clustered services let a script publish only to
    /// the slot of its keys.
    pub(super) fn with_channels_in_log_slot(mut self) -> Self {
        self.inbox = in_log_slot(&self.namespace, &format!("inbox:{}", self.process));
        self.hints = in_log_slot(&self.namespace, "hints");
        self
    }

    pub(super) fn head(&self) -> &str {
        &self.log[0]
    }

    pub(super) fn witnesses(&self) -> &str {
        &self.log[9]
    }

    /// The names of markers spread over all slots, so that each shard has some.
    pub(super) fn marker(&self, index: u32) -> String {
        let tag = tag(&index.to_be_bytes());
        format!("{}:{}marker", self.namespace, String::from_utf8_lossy(&tag))
    }

    pub(super) fn entry(&self, cache: &str, key: &[u8]) -> Vec<u8> {
        self.name(b"entry", cache, key)
    }

    pub(super) fn lease(&self, cache: &str, key: &[u8]) -> Vec<u8> {
        self.name(b"lease", cache, key)
    }

    /// Adds the commands that delete the entries and revoke the leases of those keys of the changes
    /// that are `included`. No script does this, since entries lie in other slots than the log.
    pub(super) fn add_deletions<'a>(
        &self,
        commands: &mut Pipeline,
        changes: impl IntoIterator<Item = &'a Change>,
        included: impl Fn(&[u8]) -> bool,
    ) {
        for change in changes {
            for key in change.keys().iter().filter(|key| included(key)) {
                // The lease goes first, or its load could refill the entry in between.
                commands
                    .cmd("HDEL")
                    .arg(self.lease(&change.cache, key))
                    .arg("token");
                commands.cmd("DEL").arg(self.entry(&change.cache, key));
            }
        }
    }

    /// A pattern for `SCAN` that matches all entries of a cache.
    pub(super) fn entry_pattern(&self, cache: &str) -> String {
        format!("{}:{{?????}}entry:{cache}|*", self.namespace)
    }

    pub(super) fn registry(&self) -> String {
        let tag = tag(b"caches");
        format!("{}:{}caches", self.namespace, String::from_utf8_lossy(&tag))
    }

    pub(super) fn chunk(&self, cache: &str, index: u32) -> Vec<u8> {
        self.name(b"chunk", cache, index.to_string().as_bytes())
    }

    pub(super) fn added(&self, cache: &str) -> String {
        in_log_slot(&self.namespace, &format!("added:{cache}"))
    }

    pub(super) fn reports(&self) -> String {
        let tag = tag(b"board");
        format!("{}:{}board:", self.namespace, String::from_utf8_lossy(&tag))
    }

    pub(super) fn followers(&self) -> String {
        in_log_slot(&self.namespace, "followers:")
    }

    /// The namespace whose channel of hints this is, on a cluster or in this database.
    pub(super) fn namespace_of_hints(channel: &str, database: i64) -> Option<&str> {
        match channel.split_once(":{") {
            Some((namespace, _)) => {
                (channel == in_log_slot(namespace, "hints")).then_some(namespace)
            }
            None => channel.strip_suffix(&format!(":hints:{database}")),
        }
    }

    pub(super) fn process_of<'a>(&self, inbox: &'a str) -> &'a str {
        let in_namespace = inbox.strip_prefix(&self.namespace).unwrap_or(inbox);
        in_namespace
            .split_once(":inbox:")
            .map_or(inbox, |(_, process)| process)
    }

    /// `NAMESPACE:{TAG}KIND:CACHE|KEY`
    fn name(&self, kind: &[u8], cache: &str, key: &[u8]) -> Vec<u8> {
        let (namespace, cache) = (self.namespace.as_bytes(), cache.as_bytes());
        [namespace, b":", &tag(key), kind, b":", cache, b"|", key].concat()
    }
}

/// The slot of a user's key, in any cache.
pub(super) fn slot_of_key(key: &[u8]) -> u16 {
    slot_of(&tag(key))
}

fn in_log_slot(namespace: &str, part: &str) -> String {
    let tag = tag(namespace.as_bytes());
    format!("{namespace}:{}log:{part}", String::from_utf8_lossy(&tag))
}

/// Five hex digits in braces, which spread evenly over a cluster's 16,384 slots.
fn tag(bytes: &[u8]) -> [u8; 7] {
    let hash = xxh3_64(bytes);
    std::array::from_fn(|index| match index {
        0 => b'{',
        6 => b'}',
        _ => b"0123456789abcdef"[(hash >> (64 - 4 * index)) as usize & 15],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_pinned() {
        let keys = Keys::new("shop", "", 0);
        // The XXH3 hash of no bytes is 2d06800538d394c2.
        assert_eq!(keys.entry("products", b""), b"shop:{2d068}entry:products|");
        assert_eq!(keys.lease("products", b""), b"shop:{2d068}lease:products|");
        assert_eq!(Keys::new("", "", 0).log[0], ":{2d068}log:head");
    }
}
