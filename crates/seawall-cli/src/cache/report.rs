//! The figures of caches, as `list` and `inspect` print them.

use anyhow::{Context, Result};
use seawall::Fleet;
use serde_json::{Value, json};

use crate::panel;
use crate::text::{or_dash, table};

pub fn list(namespace: &str, fleet: &Fleet, as_json: bool) -> Result<String> {
    let caches = fleet.caches();
    let in_namespace = |cache| {
        let mut fields = json!(cache);
        fields["namespace"] = namespace.into();
        fields
    };
    Ok(match caches[..] {
        _ if as_json => Value::from_iter(caches.iter().map(in_namespace)).to_string(),
        [] => "No running process of this namespace has a cache.".into(),
        _ => panel::caches(&caches).to_string(),
    })
}

pub fn cache(fleet: &Fleet, name: &str, as_json: bool) -> Result<String> {
    let found = fleet.caches().into_iter().find(|cache| cache.name == name);
    let cache = found.with_context(|| format!("no running process has a cache `{name}`"))?;
    if as_json {
        return Ok(serde_json::to_string(&cache)?);
    }
    let (total, per_second) = (json!(cache.total), json!(cache.per_second));
    let rows = total
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, total)| {
            let is_count = !matches!(&**name, "local_entries" | "local_bytes");
            [
                name.clone(),
                total.to_string(),
                or_dash(is_count.then(|| &per_second[name])),
            ]
        });
    let figures = table(&["FIGURE", "TOTAL", "A SECOND"], rows);
    let caches = [cache];
    let (read, missed) = (panel::most_read(&caches), panel::most_missed(&caches));
    Ok(format!("{figures}\n\n{read}\n\n{missed}"))
}
