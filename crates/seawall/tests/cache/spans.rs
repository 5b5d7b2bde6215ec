//! A request's trace has its slow reads, its queries and its invalidations.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use tracing::span::{Attributes, Id};
use tracing::{Instrument, Level, Subscriber, info_span};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::fleet::*;

on_every_store![a_callers_span_has_its_read_its_load_and_its_invalidation];

/// For each span at the level `INFO`, the names from its root down to it.
#[derive(Clone, Default)]
struct Paths(Arc<Mutex<Vec<Vec<&'static str>>>>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Paths {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if *span.metadata().level() == Level::INFO {
            let scope = context.span_scope(id).unwrap().from_root();
            let names = scope.map(|span| span.name()).collect();
            self.0.lock().unwrap().push(names);
        }
    }
}

impl Paths {
    fn under(&self, root: &str) -> Vec<String> {
        let paths = self.0.lock().unwrap();
        let below = paths
            .iter()
            .filter(|path| path[0] == root && path.len() > 1);
        below.map(|path| path[1..].join("/")).collect()
    }
}

async fn a_callers_span_has_its_read_its_load_and_its_invalidation(fleet: Fleet) {
    // With a single subscriber, `tracing` would let another test's thread switch a span off for all.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let paths = Paths::default();
    let subscriber = tracing_subscriber::registry().with(paths.clone());
    let _installed = tracing::subscriber::set_default(subscriber);

    let loader = async |id: u64| info_span!("query").in_scope(|| Ok::<_, Infallible>(Some(id)));
    let wall = fleet.wall().await;
    let cache = wall.cache("rows").build(loader).unwrap();
    hold(&cache, 0).await;

    get(&cache, 7).instrument(info_span!("miss")).await;
    assert_eq!(paths.under("miss"), ["read", "load", "load/query"]);

    let invalidation = async { cache.invalidate(&7).await.unwrap() };
    invalidation.instrument(info_span!("write")).await;
    assert_eq!(paths.under("write"), ["invalidate"]);

    testkit::eventually("a local hit without a span", async || {
        paths.0.lock().unwrap().clear();
        get(&cache, 0).instrument(info_span!("hit")).await;
        paths.under("hit").is_empty()
    })
    .await;
}
