//! What Redis holds for one key.

use std::time::Duration;

use anyhow::{Result, ensure};
use seawall::{Codec, Seawall, StoredEntry};
use serde_json::{Value, json};

use super::{keys, lookup};
use crate::server::Server;
use crate::text::{printable, shorten};

/// About a dozen lines of a terminal.
const SHOWN_CHARS: usize = 1000;

pub async fn key(
    server: &Server,
    wall: &Seawall,
    cache: &str,
    text: &str,
    as_json: bool,
) -> Result<String> {
    if let Some(entry) = wall.inspect(cache, text).await? {
        return Ok(describe(&entry, as_json));
    }
    // A string stands as it is, so that no other key's entry is shown in its place.
    let shape = lookup::shape(server, wall, cache).await?;
    let mut keys = shape.parse_text(text);
    if keys.is_empty() {
        keys = keys::of_text(&shape, text);
    }
    ensure!(!keys.is_empty(), "this {}", keys::mismatch(&shape, text));
    for key in keys {
        if let Some(entry) = wall.inspect(cache, &key).await? {
            return Ok(describe(&entry, as_json));
        }
    }
    Ok(match as_json {
        true => "null".into(),
        false => "Redis holds no entry for this key.".into(),
    })
}

fn describe(entry: &StoredEntry, as_json: bool) -> String {
    let state = entry.state.to_string();
    let value: Option<Value> = entry
        .codec
        .and_then(|codec| codec.decode(&entry.value).ok());
    let codec = entry.codec.map(|codec| match codec {
        Codec::Json => "json",
        Codec::MessagePack => "messagepack",
        _ => "custom",
    });
    if as_json {
        let hex = || String::from_iter(entry.value.iter().map(|byte| format!("{byte:02x}")));
        let fields = json!({
            "state": state,
            "is_absence": codec.is_none(),
            "version": entry.version,
            "age_seconds": entry.age.as_secs_f64(),
            "expires_in_seconds": entry.expires_in.map(|left| left.as_secs_f64()),
            "load_seconds": entry.load_time.as_secs_f64(),
            "tags": entry.tags,
            "codec": codec,
            "bytes": entry.value.len(),
            "value_hex": (codec.is_some() && value.is_none()).then(hex),
            "value": value,
        });
        return fields.to_string();
    }
    let span = |span: Duration| {
        humantime::format_duration(Duration::from_millis(span.as_millis() as u64)).to_string()
    };
    let whole = match (codec, value) {
        (None, _) => "none: the key doesn't exist".into(),
        (_, None) => format!("b\"{}\"", entry.value.escape_ascii()),
        (_, Some(value)) => value.to_string(),
    };
    let mut value = shorten(&whole, SHOWN_CHARS);
    if value != whole {
        value += " (cut short; --json prints all of it)";
    }
    let lines = [
        ("state", state),
        ("version", entry.version.to_string()),
        ("age", span(entry.age)),
        ("expires in", entry.expires_in.map_or("never".into(), span)),
        ("load took", span(entry.load_time)),
        ("tags", entry.tags.to_string()),
        ("codec", codec.unwrap_or("-").into()),
        ("bytes", entry.value.len().to_string()),
        ("value", printable(&value)),
    ];
    lines
        .map(|(name, text)| format!("{name:12}{text}"))
        .join("\n")
}
