//! Serves Seawall's metrics to Prometheus.
//!
//! ```text
//! cargo run --bin prometheus -- redis://127.0.0.1 127.0.0.1:9464 &
//! curl 127.0.0.1:9464/metrics
//! ```
//!
//! It needs Seawall's cargo feature `metrics`. It reads a cache all the time, so that there is
//! something to see.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::bail;
use axum::Router;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;
use seawall::Seawall;
use tokio::net::TcpListener;
use tokio::time::sleep;

const QUERY_SECONDS_BUCKETS: [f64; 7] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0];

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, url, address] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: prometheus REDIS_URL LISTEN_ADDRESS");
    };
    let prometheus = PrometheusBuilder::new()
        .set_buckets(&QUERY_SECONDS_BUCKETS)?
        .install_recorder()?;
    // Without upkeep, a histogram's samples pile up while nobody asks for the metrics.
    let upkeep = prometheus.clone();
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });

    let wall = Seawall::connect(url).await?;
    let squares = wall
        .cache("squares")
        .audit(1)
        .build(async |number: u64| Ok::<_, Infallible>(Some(number * number)))?;
    tokio::spawn(async move {
        loop {
            squares.get_many(0..10).await;
            sleep(Duration::from_millis(100)).await;
        }
    });

    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    let metrics = get(async move || prometheus.render());
    Ok(axum::serve(listener, Router::new().route("/metrics", metrics)).await?)
}
