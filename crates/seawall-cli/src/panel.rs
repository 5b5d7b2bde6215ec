//! A fleet's figures as tables, for `seawall top` and `seawall cache`.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use seawall::{
    CacheSnapshot, CacheStats, Fleet, FollowerReport, Footing, HotKey, LockInfo, OriginStats,
    Snapshot,
};

use crate::text::{self, brief, or_dash, printable};

const HOT_KEYS: usize = 20;

pub struct Panel {
    /// The first heading is also the title of the panel.
    pub heading: Vec<&'static str>,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub cells: Vec<String>,
    pub needs_attention: bool,
}

impl Row {
    fn new<const N: usize>(needs_attention: bool, cells: [String; N]) -> Self {
        let cells = cells.iter().map(|cell| printable(cell)).collect();
        Self {
            cells,
            needs_attention,
        }
    }
}

impl AsRef<[String]> for Row {
    fn as_ref(&self) -> &[String] {
        &self.cells
    }
}

impl Panel {
    fn new(heading: &[&'static str], rows: impl IntoIterator<Item = Row>) -> Self {
        Self {
            heading: heading.to_vec(),
            rows: rows.into_iter().collect(),
        }
    }
}

impl fmt::Display for Panel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::table(&self.heading, &self.rows))
    }
}

pub fn caches(caches: &[CacheSnapshot]) -> Panel {
    let is_audited = caches.iter().any(|cache| cache.total.audits > 0);
    let row = |cache: &CacheSnapshot| {
        let now = &cache.per_second;
        let query = now.query_micros.checked_div(now.queries);
        let gate = if cache.is_gate_open {
            " (gate open)"
        } else {
            ""
        };
        let troubles = [
            now.failed_queries,
            now.refusals,
            now.stale_answers,
            now.audit_mismatches,
        ];
        let versions: Vec<_> = cache.versions.iter().map(u32::to_string).collect();
        let cells = [
            format!("{}{gate}", cache.name),
            brief(now.reads() as f64),
            or_dash(now.hit_rate().map(|rate| format!("{:.1}%", rate * 100.0))),
            brief(now.absences as f64 + now.gate_denials as f64),
            brief(now.loads as f64),
            or_dash(query.map(|micros| format!("{:.1}ms", micros as f64 / 1e3))),
            brief(now.stale_answers as f64),
            or_dash((!versions.is_empty()).then(|| versions.join(","))),
        ];
        let mut row = Row::new(cache.is_gate_open || troubles != [0; 4], cells);
        row.cells.extend(is_audited.then(|| audit(&cache.total)));
        row
    };
    let heading = [
        "CACHE", "READS/S", "HITS", "NONE/S", "LOADS/S", "QUERY", "STALE/S", "VER",
    ];
    let mut panel = Panel::new(&heading, caches.iter().map(row));
    panel.heading.extend(is_audited.then_some("AUDIT"));
    panel
}

/// The share of the audited hits whose value should have been invalidated.
fn audit(total: &CacheStats) -> String {
    let share = total.audit_mismatches as f64 / total.audits as f64;
    match total.audit_mismatches {
        _ if total.audits == 0 => "-".into(),
        0 => "0% old".into(),
        _ if share < 0.001 => "<0.1% old".into(),
        _ => format!("{:.1}% old", share * 100.0),
    }
}

pub fn most_read(caches: &[CacheSnapshot]) -> Panel {
    hot_keys("MOST READ", caches, |cache| &cache.most_read)
}

pub fn most_missed(caches: &[CacheSnapshot]) -> Panel {
    hot_keys("MOST MISSED", caches, |cache| &cache.most_missed)
}

fn hot_keys(
    title: &'static str,
    caches: &[CacheSnapshot],
    keys: fn(&CacheSnapshot) -> &[HotKey],
) -> Panel {
    let mut all = Vec::new();
    for cache in caches {
        all.extend(
            keys(cache)
                .iter()
                .take(HOT_KEYS)
                .map(|hot| (&cache.name, hot)),
        );
    }
    all.retain(|(_, hot)| hot.per_second > 0.5);
    all.sort_by(|a, b| b.1.per_second.total_cmp(&a.1.per_second));
    let row = |(cache, hot): (&String, &HotKey)| {
        let through = or_dash(hot.mostly_through.as_deref().map(host_and_pid));
        Row::new(
            false,
            [
                format!("{cache} {}", hot.key),
                brief(hot.per_second),
                through,
            ],
        )
    };
    Panel::new(
        &[title, "/S", "THROUGH"],
        all.into_iter().take(HOT_KEYS).map(row),
    )
}

pub fn processes(fleet: &Fleet) -> Panel {
    let names = fleet.processes.iter().map(|snapshot| &snapshot.process);
    let mut names: Vec<_> = names
        .chain(fleet.members.iter().map(|m| &m.process))
        .collect();
    names.sort();
    names.dedup();

    let row = |name: &String| {
        let snapshot = fleet.processes.iter().find(|s| s.process == *name);
        let member = fleet.members.iter().find(|m| m.process == *name);
        let is_blamed = |s: &Snapshot| s.writer.waited_for.as_ref() == Some(name);
        let (state, needs_attention) = match (snapshot.map(|s| s.footing), member) {
            _ if fleet.processes.iter().any(is_blamed) => ("delays writers", true),
            (_, Some(member)) if member.silent_millis > 600 => ("silent", true),
            (Some(Footing::CutOff), _) => ("cut off", true),
            (Some(Footing::Unsure), Some(_)) => ("without trust", true),
            (_, Some(_)) => ("member", false),
            (_, None) => ("no member", false),
        };
        let sum = |count: fn(&CacheSnapshot) -> u64| {
            let sum = |s: &Snapshot| s.caches.iter().map(|cache| count(cache) as f64).sum();
            or_dash(snapshot.map(sum).map(brief))
        };
        let cells = [
            host_and_pid(name).into(),
            state.into(),
            sum(|cache| cache.per_second.reads()),
            sum(|cache| cache.per_second.misses),
            sum(|cache| cache.total.local_bytes),
            or_dash(member.map(|member| member.behind)),
            or_dash(snapshot.map(|snapshot| snapshot.writer.deferred)),
        ];
        Row::new(needs_attention, cells)
    };
    let mut rows: Vec<Row> = names.into_iter().map(row).collect();
    rows.sort_by_key(|row| !row.needs_attention);
    let heading = [
        "PROCESS", "STATE", "READS/S", "MISSES/S", "BYTES", "BEHIND", "DEFERRED",
    ];
    Panel::new(&heading, rows)
}

pub fn origins(fleet: &Fleet) -> Panel {
    let mut by_name: BTreeMap<&str, Vec<&OriginStats>> = BTreeMap::new();
    for origin in fleet.processes.iter().flat_map(|s| &s.origins) {
        by_name.entry(&origin.name).or_default().push(origin);
    }
    let row = |(name, parts): (&str, Vec<&OriginStats>)| {
        let sum =
            |count: fn(&OriginStats) -> u64| parts.iter().map(|o| count(o) as f64).sum::<f64>();
        let open = sum(|origin| origin.is_breaker_open.into());
        let cells = [
            name.into(),
            format!("{}/{}", sum(|o| o.running), sum(|o| o.max_concurrent)),
            brief(sum(|origin| origin.queued)),
            if open > 0.0 {
                format!("{open} open")
            } else {
                "closed".into()
            },
        ];
        Row::new(open > 0.0, cells)
    };
    Panel::new(
        &["ORIGIN", "BUSY", "QUEUED", "BREAKER"],
        by_name.into_iter().map(row),
    )
}

pub fn followers(fleet: &Fleet) -> Panel {
    let row = |follower: &FollowerReport| {
        let state = match &follower.problem {
            _ if follower.age_millis > 3000 => "silent",
            Some(problem) => problem,
            None if follower.is_leader => "leads",
            None => "stands by",
        };
        let cells = [
            host_and_pid(&follower.process).into(),
            follower.database.clone(),
            format!("{:.2}s", follower.lag().as_secs_f64()),
            brief(follower.invalidations as f64),
            brief(follower.clears as f64),
            state.into(),
        ];
        Row::new(follower.is_alarming() || follower.problem.is_some(), cells)
    };
    let heading = ["FOLLOWER", "OF", "LAG", "KEYS", "CLEARS", "STATE"];
    Panel::new(&heading, fleet.followers.iter().map(row))
}

pub fn locks(locks: &Result<Vec<LockInfo>, String>) -> Panel {
    let row = |lock: &LockInfo| {
        let holder = lock
            .holders
            .first()
            .and_then(|h| Some(format!("{}:{}", h.host.as_ref()?, h.pid?)));
        let others = lock.holders.len().saturating_sub(1);
        let holders = if others > 0 {
            format!("{} +{others}", or_dash(holder))
        } else {
            or_dash(holder)
        };
        Row::new(
            false,
            [lock.name.clone(), holders, lock.waiters.len().to_string()],
        )
    };
    let rows = match locks {
        Ok(locks) => locks.iter().map(row).collect(),
        Err(cause) => vec![Row::new(
            true,
            [cause.clone(), String::new(), String::new()],
        )],
    };
    Panel::new(&["LOCK", "HELD BY", "WAITING"], rows)
}

pub fn alarms(fleet: &Fleet) -> Panel {
    let mut alarms = Vec::new();
    for snapshot in fleet.processes.iter().chain(&fleet.departed) {
        alarms.extend(
            snapshot
                .alarms
                .iter()
                .map(|alarm| (&snapshot.process, alarm)),
        );
    }
    alarms.sort_by_key(|(_, alarm)| std::cmp::Reverse(alarm.unix_millis));
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let rows = alarms.into_iter().flat_map(|(process, alarm)| {
        let age = now
            .saturating_sub(Duration::from_millis(alarm.unix_millis))
            .as_secs();
        let ago = match age {
            ..120 => format!("{age}s ago"),
            120..7200 => format!("{}m ago", age / 60),
            _ => format!("{}h ago", age / 3600),
        };
        let what = format!("{}: {}", alarm.subject, alarm.message);
        let attack = alarm.looks_like.map(|attack| format!("like {attack}: "));
        let keys = attack.unwrap_or_default() + &alarm.sample_keys.join(", ");
        [
            [ago, host_and_pid(process).into(), what],
            [String::new(), String::new(), keys],
        ]
        .map(|cells| Row::new(age < 60, cells))
    });
    Panel::new(&["ALARM", "FROM", ""], rows)
}

fn host_and_pid(process: &str) -> &str {
    process.rsplit_once(':').map_or(process, |(known, _)| known)
}
