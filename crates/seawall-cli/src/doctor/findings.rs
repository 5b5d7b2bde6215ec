//! Turns the facts about a primary into what they mean and how to mend them.

use std::time::Duration;

use seawall::PrimaryCheckup;
use serde::Serialize;

use crate::text::brief;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    /// Usual, but worth knowing.
    Note,
    /// Some use of Seawall is refused, or is at risk.
    Warning,
    /// Seawall does not work here.
    Problem,
}

#[derive(Serialize)]
pub struct Finding {
    pub topic: &'static str,
    pub grade: Grade,
    pub found: String,
    pub means: Option<&'static str>,
    pub mend: Option<String>,
}

impl Finding {
    pub fn ok(topic: &'static str, found: impl Into<String>) -> Self {
        Self {
            topic,
            grade: Grade::Ok,
            found: found.into(),
            means: None,
            mend: None,
        }
    }

    pub fn but(self, grade: Grade, means: &'static str, mend: impl Into<String>) -> Self {
        let (means, mend) = (Some(means), Some(mend.into()));
        Self {
            grade,
            means,
            mend,
            ..self
        }
    }
}

pub fn of(primary: &PrimaryCheckup, namespace: &str) -> Vec<Finding> {
    vec![
        version(primary),
        writes(primary.write_error.as_deref()),
        latency(primary.round_trip),
        eviction(primary),
        persistence(primary),
        replicas(primary),
        identity(primary),
        rights(&primary.refused_commands, namespace),
        clock(primary.clock_ahead_seconds),
    ]
}

fn field<'a>(primary: &'a PrimaryCheckup, name: &str) -> &'a str {
    primary.info.get(name).map_or("", String::as_str)
}

fn number(primary: &PrimaryCheckup, name: &str) -> f64 {
    field(primary, name).parse().unwrap_or(0.0)
}

fn version(primary: &PrimaryCheckup) -> Finding {
    let version = field(primary, "redis_version");
    let parts: Vec<u32> = version.split('.').map_while(|n| n.parse().ok()).collect();
    match field(primary, "valkey_version") {
        "" if parts < vec![6, 0] => Finding::ok("version", format!("Redis {version}")).but(
            Grade::Problem,
            "Seawall needs RESP3, which came with Redis 6.",
            "Upgrade to Redis 6 or later, or to Valkey.",
        ),
        "" => Finding::ok("version", format!("Redis {version}")),
        valkey => Finding::ok("version", format!("Valkey {valkey}")),
    }
}

fn writes(error: Option<&str>) -> Finding {
    let Some(error) = error else {
        return Finding::ok("writes", "not refused");
    };
    Finding::ok("writes", error).but(
        Grade::Problem,
        "No entry is stored. Unless Redis is only full, invalidations are deferred too, caches read \
         as in an outage (C4), and no lock is granted.",
        "MISCONF: make room on its disk. NOREPLICAS: bring a replica back. OOM: raise `maxmemory`. \
         CLUSTERDOWN: give every slot a primary.",
    )
}

fn latency(round_trip: Duration) -> Finding {
    let millis = round_trip.as_secs_f64() * 1e3;
    let found = Finding::ok("latency", format!("{millis:.2} ms a round trip from here"));
    match millis {
        ..5.0 => found,
        ..50.0 => found.but(
            Grade::Note,
            "A read from Redis takes one round trip, and an invalidation or a lock two.",
            "Run this where the application runs. If it is as slow there, move Redis closer.",
        ),
        _ => found.but(
            Grade::Warning,
            "After 200 ms of silence a cache takes Redis to be away. It then reads from the \
             database, and C2 gives way to C4.",
            "Move Redis closer, look for slow commands in its SLOWLOG, or raise `timeout`.",
        ),
    }
}

fn eviction(primary: &PrimaryCheckup) -> Finding {
    let (policy, limit) = (
        field(primary, "maxmemory_policy"),
        number(primary, "maxmemory"),
    );
    let used = number(primary, "used_memory");
    let of_limit = if limit > 0.0 {
        format!("of {}B", brief(limit))
    } else {
        "and no limit".into()
    };
    let found = Finding::ok(
        "eviction",
        format!("{policy}, {}B used {of_limit}", brief(used)),
    );
    let volatile = "Set `maxmemory`, and `maxmemory-policy volatile-lru`: it evicts entries, but \
        neither locks nor the invalidation log.";
    if policy.is_empty() {
        Finding::ok("eviction", "it reports no policy")
    } else if policy == "allkeys-random" && limit > 0.0 {
        let means = "A full Redis evicts the invalidation log as readily as any entry, and each time \
            the whole cache starts cold. Locks are refused, since eviction could make two holders (L1).";
        found.but(Grade::Problem, means, volatile)
    } else if policy.starts_with("allkeys") {
        let means = "Any key may be evicted. Locks are refused, since that could make two holders \
            (L1). A cache works, but starts cold whenever its log is evicted.";
        found.but(Grade::Warning, means, volatile)
    } else if field(primary, "maxmemory") == "0" {
        let means = "Redis can grow until the system kills it, which is an outage (C4).";
        found.but(Grade::Note, means, volatile)
    } else if policy == "noeviction" && limit > 0.0 && used > 0.9 * limit {
        let means = "A full Redis stores no new entries, so each process loads for itself. \
            Invalidations and the renewals of locks go on.";
        found.but(Grade::Warning, means, volatile)
    } else {
        found
    }
}

fn persistence(primary: &PrimaryCheckup) -> Finding {
    if field(primary, "aof_enabled") == "1" {
        return Finding::ok("persistence", "append-only file");
    }
    Finding::ok("persistence", "no append-only file").but(
        Grade::Note,
        "Caches need none: after any restart they reload within their budget. If Redis comes back \
         empty, it grants no lock for a lease, and those who held one lose it.",
        "For locks, set `appendonly yes`, or keep them in ZooKeeper or SQL.",
    )
}

fn replicas(primary: &PrimaryCheckup) -> Finding {
    let attached = number(primary, "connected_slaves");
    let found = Finding::ok("replicas", format!("{attached} attached"));
    let can_be_replaced = primary.promotable_replicas > 0 && attached > 0.0;
    match primary.follows_failover {
        true if can_be_replaced => found,
        true => found.but(
            Grade::Warning,
            "No replica can take over. While this primary is down, caches read from the database \
             (C4) and no lock is granted.",
            "Add a replica, or bring the missing one back.",
        ),
        false if attached > 0.0 => found,
        false => found.but(
            Grade::Note,
            "While it is down, caches read from the database (C4) and no lock is granted.",
            "If that is too long, run a replica under Sentinel.",
        ),
    }
}

fn identity(primary: &PrimaryCheckup) -> Finding {
    let shards = if primary.hides_shards {
        "; it has shards behind one address"
    } else {
        ""
    };
    if !primary.hides_identity {
        return Finding::ok(
            "identity",
            format!("a restart or a failover shows in INFO{shards}"),
        );
    }
    Finding::ok(
        "identity",
        format!("INFO doesn't show a restart or a failover{shards}"),
    )
    .but(
        Grade::Note,
        "Whenever no client has stayed connected, Seawall assumes a loss of data: all entries are \
         misses, and no lock is granted for a lease.",
        "Keep one process of the namespace running.",
    )
}

fn rights(refused: &[String], namespace: &str) -> Finding {
    if refused.is_empty() {
        return Finding::ok("rights", "every command that Seawall needs");
    }
    let found = Finding::ok("rights", format!("refused: {}", refused.join(" ")));
    let rules: Vec<_> = refused
        .iter()
        .map(|c| format!("+{}", c.to_lowercase()))
        .collect();
    let mend = format!(
        "ACL SETUSER name ~{namespace}:* &{namespace}:* {}",
        rules.join(" ")
    );
    match refused {
        [only] if only == "WAIT" => found.but(
            Grade::Note,
            "Where there are replicas, Seawall must confirm a write in a slower way.",
            mend,
        ),
        _ => found.but(
            Grade::Problem,
            "Caches may read as in an outage and defer their invalidations, and locks may fail.",
            mend,
        ),
    }
}

fn clock(ahead_seconds: Option<f64>) -> Finding {
    let Some(ahead) = ahead_seconds else {
        return Finding::ok("clock", "unknown without TIME");
    };
    let side = if ahead < 0.0 { "behind" } else { "ahead of" };
    let found = Finding::ok(
        "clock",
        format!("{:.3} s {side} this machine's", ahead.abs()),
    );
    if ahead.abs() < 1.0 {
        return found;
    }
    found.but(
        Grade::Warning,
        "No promise rests on a client's wall clock. But if it is the server's that is wrong, \
         setting it or failing over is a step: forward ends leases early (L1, C2), and back can \
         lower fencing tokens after a loss of data (L2).",
        "Run NTP on every machine, and let it slew the clock rather than step it.",
    )
}
