//! How each service differs from Redis, according to its documentation, its source and its users.

/// A service for the proxy to imitate in front of a real, single Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// Redis itself behind one address, as ElastiCache's nodes and Memorystore are.
    Redis,
    /// Redis 6.0, which Azure's Basic and Standard tiers run.
    Redis60,
    /// ElastiCache Serverless, which needs a cluster's URL.
    ElastiCacheServerless,
    /// The same, but `INFO` shows its fixed eviction policy, so locks need no `allow_eviction`.
    ServerlessWithPolicy,
    /// Redis Enterprise, Redis Cloud or Azure's Enterprise policy, with several shards.
    RedisEnterprise,
    /// Dragonfly, without its cache mode.
    Dragonfly,
    /// Upstash, with eviction turned on.
    Upstash,
    /// Alibaba's Tair in proxy mode.
    TairProxy,
    /// A proxy that sends plain reads to a replica, which is far behind.
    ReplicaReads,
    /// A proxy that reports the same real-looking ids whichever server is behind it.
    ConstantIds,
    /// A proxy over several shards, which reports the real ids of one of them.
    ShardsWithIds,
}

/// What a [`Profile`] changes. The default changes nothing.
#[derive(Default)]
pub(crate) struct Behaviour {
    /// The fields that `INFO` leaves out, separated by spaces.
    pub hidden_fields: &'static str,
    /// The `field:value` pairs that `INFO` has instead of the server's, separated by commas.
    pub replaced_fields: &'static str,
    /// The commands that are unknown, separated by spaces.
    pub unknown_commands: &'static str,
    pub slots: Slots,
    /// A script's numbers come back as doubles.
    pub has_doubles: bool,
    /// The error of a script's command comes back inside another.
    pub wraps_errors: bool,
    /// Scripts are refused for what their text contains.
    pub inspects_scripts: bool,
    pub reads_replica: bool,
}

/// What must lie in one slot.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Slots {
    #[default]
    Nothing,
    /// A script's keys.
    ScriptKeys,
    /// Any command's keys, and a script's channels too. The proxy calls itself a cluster.
    KeysAndChannels,
}

impl Profile {
    /// Whether clients must take the proxy for a cluster.
    pub fn is_cluster(self) -> bool {
        matches!(
            self,
            Self::ElastiCacheServerless | Self::ServerlessWithPolicy
        )
    }

    /// `None` if the traffic passes as it is.
    pub(crate) fn behaviour(self) -> Option<Behaviour> {
        let usual = Behaviour::default();
        Some(match self {
            Self::Redis => return None,
            Self::Redis60 => Behaviour {
                hidden_fields: "server_time_usec valkey_version",
                replaced_fields: "redis_version:6.0.14",
                unknown_commands: "COPY GETDEL GETEX HRANDFIELD LMOVE SMISMEMBER SPUBLISH ZMSCORE \
                    ZRANDMEMBER ZRANGESTORE",
                wraps_errors: true,
                ..usual
            },
            Self::ElastiCacheServerless => Behaviour {
                hidden_fields: "maxmemory maxmemory_policy master_replid master_replid2 process_id \
                    second_repl_offset server_time_usec uptime_in_seconds used_memory",
                replaced_fields: "os:Amazon ElastiCache,redis_mode:cluster,cluster_enabled:1,run_id:0",
                unknown_commands: "WAIT KEYS CONFIG",
                slots: Slots::KeysAndChannels,
                ..usual
            },
            Self::ServerlessWithPolicy => Behaviour {
                replaced_fields: "cluster_enabled:1,run_id:0,maxmemory_policy:volatile-lru",
                ..Self::ElastiCacheServerless.behaviour()?
            },
            Self::RedisEnterprise => Behaviour {
                hidden_fields: "maxmemory master_replid master_replid2 process_id second_repl_offset",
                replaced_fields: "run_id:5f0c1d7e9a3b48c6d2e1f0a9b8c7d6e5f4a3b2c1",
                slots: Slots::ScriptKeys,
                ..usual
            },
            Self::Dragonfly => Behaviour {
                hidden_fields: "master_replid2 process_id run_id second_repl_offset server_time_usec",
                replaced_fields: "dragonfly_version:df-v1.30.0,maxmemory_policy:noeviction",
                unknown_commands: "WAIT",
                has_doubles: true,
                ..usual
            },
            Self::Upstash => Behaviour {
                hidden_fields: "master_replid master_replid2 process_id run_id second_repl_offset",
                replaced_fields: "upstash_version:1.13.3,maxmemory_policy:optimistic-volatile",
                ..usual
            },
            Self::TairProxy => Behaviour {
                inspects_scripts: true,
                ..usual
            },
            Self::ReplicaReads => Behaviour {
                reads_replica: true,
                ..usual
            },
            Self::ShardsWithIds => Behaviour {
                slots: Slots::ScriptKeys,
                ..usual
            },
            Self::ConstantIds => Behaviour {
                replaced_fields: "run_id:5f0c1d7e9a3b48c6d2e1f0a9b8c7d6e5f4a3b2c1,second_repl_offset:-1,\
                    master_replid2:0000000000000000000000000000000000000000",
                ..usual
            },
        })
    }
}
