//! Health, readiness and Prometheus metrics. They need no key, because checking one would need
//! the database.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use metrics::{counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::App;
use crate::database::Sql;

const READY_TIMEOUT: Duration = Duration::from_secs(2);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
const SECONDS_BUCKETS: [f64; 8] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0];

/// The process's recorder of metrics, to which the Seawall library reports too.
pub struct Metrics {
    prometheus: PrometheusHandle,
    _upkeep: AbortOnDropHandle<()>,
}

impl Metrics {
    pub fn install() -> anyhow::Result<Self> {
        let builder = PrometheusBuilder::new().set_buckets(&SECONDS_BUCKETS)?;
        let prometheus = builder.install_recorder()?;
        let handle = prometheus.clone();
        // Without this, a histogram's samples would pile up while nobody asks for the metrics.
        let upkeep = tokio::spawn(async move {
            loop {
                sleep(UPKEEP_INTERVAL).await;
                handle.run_upkeep();
            }
        });
        Ok(Self {
            prometheus,
            _upkeep: AbortOnDropHandle::new(upkeep),
        })
    }
}

pub fn router() -> Router<Arc<App>> {
    let probing = Arc::new(Mutex::new(()));
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(move |app| readiness(app, probing)))
        .route("/metrics", get(metrics))
}

/// One probe runs at a time, so that a flood of them takes one connection.
async fn readiness(State(app): State<Arc<App>>, probing: Arc<Mutex<()>>) -> impl IntoResponse {
    let probe = async {
        let _alone = probing.lock().await;
        let read = Sql::new("SELECT id FROM link_state");
        read.one::<(i64,)>(&mut app.database.connection().await?)
            .await
    };
    match timeout(READY_TIMEOUT, probe).await {
        Ok(Ok(_)) => (StatusCode::OK, "ready\n"),
        _ => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the database doesn't answer\n",
        ),
    }
}

async fn metrics(State(app): State<Arc<App>>) -> impl IntoResponse {
    record_own_figures(&app);
    let text = app.metrics.prometheus.render();
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], text)
}

/// Copies the service's counters to the recorder. Doing so only for a scrape spares each redirect
/// a look-up of its metric.
fn record_own_figures(app: &App) {
    const REQUESTS: &str = "seawall_links_requests_total";
    describe_counter!(REQUESTS, "Requests for short links.");
    for (outcome, count) in app.redirects.counts() {
        counter!(REQUESTS, "outcome" => outcome).absolute(count);
    }

    let (cache, visits) = (app.redirects.routes.stats(), &app.redirects.recorder);
    #[rustfmt::skip]
    let counters = [
        ("visits_written", "Visits that reached the database.", visits.written.load(Relaxed)),
        ("visits_without_detail", "Visits counted without details, for lack of room.", visits.without_detail.load(Relaxed)),
        ("visits_dropped", "Visits not counted, for lack of room.", visits.dropped.load(Relaxed)),
        ("pending_writes", "Changes stored while Redis was away.", app.editor.pending_writes()),
        ("cache_local_hits", "Slugs answered from memory.", cache.local_hits),
        ("cache_gate_denials", "Unknown slugs answered by the gate.", cache.gate_denials),
        ("cache_redis_hits", "Slugs answered from Redis.", cache.redis_hits),
        ("cache_loads", "Slugs looked up in the database.", cache.loads),
        ("cache_failed_queries", "Look-ups in the database that failed.", cache.failed_queries),
        ("cache_stale_answers", "Cached links served without a new check.", cache.stale_answers),
    ];
    for (name, help, value) in counters {
        let name = format!("seawall_links_{name}_total");
        describe_counter!(name.clone(), help);
        counter!(name).absolute(value);
    }
    #[rustfmt::skip]
    let gauges = [
        ("seawall_links_cache_entries", "Slugs held in memory.", cache.local_entries),
        ("seawall_links_cache_bytes", "The estimated size of those entries.", cache.local_bytes),
    ];
    for (name, help, value) in gauges {
        describe_gauge!(name, help);
        gauge!(name).set(value as f64);
    }
}
