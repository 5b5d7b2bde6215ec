//! The metrics, and the rules and the dashboard that use them.

use std::collections::BTreeMap;
use std::fs;

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::fleet::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn read(path: &str) -> String {
    fs::read_to_string(format!("{ROOT}/{path}")).unwrap()
}

fn metrics_in(text: &str) -> Vec<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("seawall_")).collect()
}

/// Each metric's labels and value, after some of everything.
async fn recorded() -> BTreeMap<String, (Vec<String>, DebugValue)> {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let fleet = Fleet::memory();
    let wall = fleet.wall().await;
    let cache = fleet.build(wall.cache("rows"));
    fleet.db.state().is_down = true;
    let follower = seawall::FollowerReport::default();
    wall.report_follower(follower).await.unwrap();
    sleep(ms(3000)).await;
    for round in 0..3 {
        cache.get_many(round * 10..round * 10 + 10).await;
        cache.invalidate(&1).await.unwrap();
        drop(wall.locks().mutex("m").lock().await.unwrap());
        sleep(ms(1100)).await;
    }

    let all = recorder.snapshotter().snapshot().into_vec().into_iter();
    all.map(|(key, _, description, value)| {
        assert!(description.is_some(), "{key:?} has no description");
        let labels = key
            .key()
            .labels()
            .map(|l| format!("{}={}", l.key(), l.value()));
        (key.key().name().to_owned(), (labels.collect(), value))
    })
    .collect()
}

#[tokio::test(start_paused = true)]
async fn counts_reach_the_recorder_once() {
    let recorded = recorded().await;
    let (labels, misses) = &recorded["seawall_misses_total"];
    assert_eq!(labels, &["cache=rows", "namespace=seawall"]);
    assert_eq!(misses, &DebugValue::Counter(30));
    for name in ["seawall_invalidations_total", "seawall_lock_grants_total"] {
        assert_eq!(recorded[name].1, DebugValue::Counter(3), "{name}");
    }
    assert_eq!(
        recorded["seawall_breaker_open"].1,
        DebugValue::Gauge(1.0.into())
    );
}

#[tokio::test(start_paused = true)]
async fn the_manual_lists_every_metric_and_nothing_uses_another() {
    let recorded = recorded().await;
    let manual = read("docs/monitoring.md");
    let users = read("deploy/prometheus-rules.yml") + &read("deploy/grafana-dashboard.json");
    let (listed, used) = (metrics_in(&manual), metrics_in(&users));
    assert!(used.len() > 20);
    for name in listed.iter().chain(&used) {
        assert!(recorded.contains_key(*name), "{name} doesn't exist");
    }
    for name in recorded.keys() {
        assert!(listed.contains(&&**name), "{name} is not in the manual");
    }
}

fn promtool(action: [&str; 2], file: &Value) {
    let saved = tempfile::NamedTempFile::new().unwrap();
    fs::write(&saved, file.to_string()).unwrap();
    let mut promtool = testkit::program("promtool", "prometheus");
    let output = promtool.args(action).arg(saved.path()).output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&printed)
    );
}

#[test]
#[ignore = "needs promtool"]
fn prometheus_takes_the_dashboards_queries() {
    let dashboard: Value = serde_json::from_str(&read("deploy/grafana-dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |(number, target): (usize, &Value)| {
        let query = target["expr"].as_str().unwrap();
        json!({ "record": format!("query{number}"), "expr": query.replace("$__rate_interval", "1m") })
    };
    let rules: Vec<_> = targets.enumerate().map(rule).collect();
    promtool(
        ["check", "rules"],
        &json!({ "groups": [{ "name": "all", "rules": rules }] }),
    );
}

#[test]
#[ignore = "needs promtool"]
fn each_alert_fires_and_ends() {
    let cases = [
        ("SeawallAlarm", "seawall_alarms_total", "_x18 1x40"),
        ("SeawallRedisAway", "seawall_cut_off", "1x20 0x40"),
        (
            "SeawallInvalidationsDeferred",
            "seawall_deferred_invalidations",
            "5x20 0x40",
        ),
        ("SeawallBreakerOpen", "seawall_breaker_open", "1x20 0x40"),
        (
            "SeawallLoadsRefused",
            "seawall_refusals_total",
            "0+5x20 100x40",
        ),
        ("SeawallGateOpen", "seawall_gate_open", "1x20 0x40"),
        (
            "SeawallWritersWait",
            "seawall_invalidation_micros_total",
            "0+500000x20 10000000x40",
        ),
    ];
    let test = |(alert, series, values)| {
        let firing = format!("count(ALERTS{{alertname='{alert}', alertstate='firing'}})");
        json!({
            "interval": "1m",
            "input_series": [
                { "series": series, "values": values },
                { "series": "seawall_invalidations_total", "values": "0+1x60" },
            ],
            "promql_expr_test": [
                { "expr": firing, "eval_time": "20m", "exp_samples": [{ "labels": "{}", "value": 1 }] },
                { "expr": firing, "eval_time": "40m", "exp_samples": [] },
            ],
        })
    };
    assert_eq!(
        read("deploy/prometheus-rules.yml")
            .matches("- alert:")
            .count(),
        cases.len()
    );
    let rules = format!("{ROOT}/deploy/prometheus-rules.yml");
    promtool(
        ["test", "rules"],
        &json!({ "rule_files": [rules], "tests": cases.map(test) }),
    );
}
