//! A managed Redis: one address, with a primary and a replica behind it.

use crate::wait::until;
use crate::{Profile, Proxy, Redis};

/// A proxy that imitates a service in front of real servers, and fails over as a service does.
pub struct Service {
    /// The one address that clients know.
    pub proxy: Proxy,
    /// The server that the address leads to.
    pub primary: Redis,
    /// The server that a failover promotes.
    pub replica: Redis,
    profile: Profile,
}

impl Service {
    /// Starts the servers, and returns once the replica follows the primary.
    pub fn start(profile: Profile) -> Self {
        let start = || Redis::start_with(&["--repl-diskless-sync-delay", "0"]);
        let (primary, replica) = (start(), start());
        let service = Self {
            proxy: primary.imitate(profile),
            primary,
            replica,
            profile,
        };
        service.attach_replica();
        service
    }

    /// The URL for Seawall.
    pub fn url(&self) -> String {
        service_url(&self.proxy, self.profile)
    }

    /// Lets the replica catch up, and then makes it miss all later writes.
    pub fn stall_replica(&self) {
        let offset = |redis: &Redis| redis.info("master_repl_offset")?.parse::<u64>().ok();
        let written = offset(&self.primary);
        until("the replica has caught up", || {
            offset(&self.replica) >= written
        });
        self.replica.run(&["CONFIG", "SET", "masterauth", "wrong"]);
        self.replica.run(&["CLIENT", "KILL", "TYPE", "master"]);
    }

    /// Promotes the replica and points the address at it. The old primary keeps its role and its
    /// clients, and is now the field `replica`.
    pub fn take_over(&mut self) {
        self.replica.run(&["REPLICAOF", "NO", "ONE"]);
        std::mem::swap(&mut self.primary, &mut self.replica);
        self.proxy
            .redirect(&format!("127.0.0.1:{}", self.primary.port()));
    }

    /// Kills the primary, and replaces it with the replica.
    pub fn fail_over(&mut self) {
        self.primary.stop();
        self.take_over();
        self.replica.restart();
    }

    /// Makes the second server follow the primary, and waits until it acknowledges writes.
    pub fn attach_replica(&self) {
        let port = self.primary.port().to_string();
        self.replica.run(&["CONFIG", "SET", "masterauth", ""]);
        self.replica.run(&["REPLICAOF", "127.0.0.1", &port]);
        until("the replica follows", || {
            let is_up = self
                .replica
                .info("master_link_status")
                .is_some_and(|is| is == "up");
            is_up && self.primary.query::<usize>(&["WAIT", "1", "100"]) == 1
        });
    }
}

/// The URL of a proxy that imitates `profile`.
pub fn service_url(proxy: &Proxy, profile: Profile) -> String {
    let kind = if profile.is_cluster() { "+cluster" } else { "" };
    format!("redis{kind}://{}", proxy.address())
}
