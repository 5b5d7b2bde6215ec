//! Health, readiness and Prometheus metrics. They need no key, which only the database can check.

use std::fmt::{Display, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::App;
use crate::database::Sql;

const READY_TIMEOUT: Duration = Duration::from_secs(2);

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
        read.one::<(i64,)>(&mut *app.database.connection().await?)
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
    let (cache, visits) = (app.redirects.routes.stats(), &app.redirects.recorder);
    let mut page = Page::default();
    page.begin("requests_total", "Requests for short links.");
    for (outcome, count) in app.redirects.counts() {
        page.sample(
            format_args!("requests_total{{outcome=\"{outcome}\"}}"),
            count,
        );
    }
    #[rustfmt::skip]
    let figures = [
        ("visits_written_total", "Visits that reached the database.", visits.written.load(Relaxed)),
        ("visits_without_detail_total", "Visits counted without their details, for lack of room.", visits.without_detail.load(Relaxed)),
        ("visits_dropped_total", "Visits not counted, for lack of room.", visits.dropped.load(Relaxed)),
        ("pending_writes_total", "Changes stored while Redis was away.", app.editor.pending_writes()),
        ("cache_local_hits_total", "Slugs answered from memory.", cache.local_hits),
        ("cache_gate_denials_total", "Unknown slugs answered by the gate.", cache.gate_denials),
        ("cache_redis_hits_total", "Slugs answered from Redis.", cache.redis_hits),
        ("cache_loads_total", "Slugs looked up in the database.", cache.loads),
        ("cache_failed_queries_total", "Look-ups in the database that failed.", cache.failed_queries),
        ("cache_stale_answers_total", "Held links served without a new check.", cache.stale_answers),
        ("cache_entries", "Slugs held in memory.", cache.local_entries),
        ("cache_bytes", "Their estimated size.", cache.local_bytes),
    ];
    for (name, help, value) in figures {
        page.begin(name, help);
        page.sample(name, value);
    }
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], page.0)
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn begin(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(self.0, "# HELP seawall_links_{name} {help}");
        let _ = writeln!(self.0, "# TYPE seawall_links_{name} {kind}");
    }

    fn sample(&mut self, series: impl Display, value: u64) {
        let _ = writeln!(self.0, "seawall_links_{series} {value}");
    }
}
