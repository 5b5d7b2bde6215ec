//! What the queries print.

use std::time::Duration;

use anyhow::{Context, Result};
use seawall::{Codec, Fleet, StoredEntry};
use serde_json::{Value, json};

use crate::panel;
use crate::text::{or_dash, printable, table};

pub fn list(fleet: &Fleet, as_json: bool) -> Result<String> {
    let caches = fleet.caches();
    Ok(match caches[..] {
        _ if as_json => serde_json::to_string(&caches)?,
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

pub fn entry(entry: Option<StoredEntry>, as_json: bool) -> String {
    let Some(entry) = entry else {
        return if as_json {
            "null"
        } else {
            "Redis holds no entry for this key."
        }
        .into();
    };
    let state = entry.state.to_string();
    let value = decode(&entry);
    if as_json {
        let fields = json!({
            "state": state,
            "is_absence": entry.codec.is_none(),
            "version": entry.version,
            "age_seconds": entry.age.as_secs_f64(),
            "expires_in_seconds": entry.expires_in.map(|left| left.as_secs_f64()),
            "load_seconds": entry.load_time.as_secs_f64(),
            "tags": entry.tags,
            "bytes": entry.value.len(),
            "value": value,
        });
        return fields.to_string();
    }
    let span = |span: Duration| {
        humantime::format_duration(Duration::from_millis(span.as_millis() as u64)).to_string()
    };
    let value = match (entry.codec, value) {
        (None, _) => "none: the key doesn't exist".into(),
        (_, None) => "it has no JSON form".into(),
        (_, Some(value)) => printable(&value.to_string()),
    };
    let lines = [
        ("state", state),
        ("version", entry.version.to_string()),
        ("age", span(entry.age)),
        ("expires in", entry.expires_in.map_or("never".into(), span)),
        ("load took", span(entry.load_time)),
        ("tags", entry.tags.to_string()),
        ("bytes", entry.value.len().to_string()),
        ("value", value),
    ];
    lines
        .map(|(name, text)| format!("{name:12}{text}"))
        .join("\n")
}

fn decode(entry: &StoredEntry) -> Option<Value> {
    Codec::decode(entry.codec?, &entry.value)
}
