//! Runs the Prometheus example, and reads its metrics.

use std::process::Stdio;

use testkit::{eventually, in_time};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Command;

async fn scrape(address: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let request = b"GET /metrics HTTP/1.0\r\n\r\n";
    stream.write_all(request).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

#[tokio::test]
async fn every_metric_is_served_with_a_description() {
    let mut process = Command::new(env!("CARGO_BIN_EXE_prometheus"))
        .args(["memory://", "127.0.0.1:0"])
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
    let line = in_time("it starts", output.next_line()).await.unwrap();
    let address = line.unwrap().replace("listening on ", "");

    let audits = r#"seawall_audits_total{cache="squares",namespace="seawall"} "#;
    eventually("an audit", async || {
        let metrics = scrape(&address).await;
        metrics.contains(audits) && !metrics.contains(&format!("{audits}0\n"))
    })
    .await;
    let metrics = scrape(&address).await;
    assert!(metrics.contains("seawall_audit_mismatches_total{"));
    assert!(metrics.contains("seawall_query_seconds_bucket{"));
    for declared in metrics.lines().filter_map(|l| l.strip_prefix("# TYPE ")) {
        let (name, _) = declared.split_once(' ').unwrap();
        assert!(metrics.contains(&format!("# HELP {name} ")), "{name}");
    }
}
