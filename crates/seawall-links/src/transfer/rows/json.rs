//! JSON, in which each object is a row with headers of its own.

use std::cell::Cell;
use std::fmt;
use std::io::{self, Read};

use anyhow::bail;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::{Cells, LARGEST_ROW, Row, Sink};
use crate::transfer::columns::Columns;

/// Whether the text begins as a JSON object or a list of objects does. A title such as `[Export]`
/// above a CSV header doesn't.
pub fn begins(text: &[u8]) -> bool {
    let mut visible = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (visible.next(), visible.next()),
        (Some(b'{'), None | Some(b'"' | b'}')) | (Some(b'['), None | Some(b'{' | b']'))
    )
}

pub fn read(input: impl Read, mut sink: impl Sink) -> anyhow::Result<()> {
    let progress = &Progress::default();
    let list = List {
        progress,
        sink: &mut sink,
    };
    let mut json = serde_json::Deserializer::from_reader(Tracked { input, progress });
    match list
        .deserialize(&mut json)
        .and_then(|counts| json.end().map(|()| counts))
    {
        Ok(Counts { read, total }) if read < total => {
            bail!("it is one page, with {read} of Kutt's {total} links: import the other pages too")
        }
        Ok(_) => Ok(()),
        Err(fault) if fault.is_io() => Err(io::Error::from(fault).into()),
        Err(fault) => bail!("it is not JSON as Kutt writes it: {fault}"),
    }
}

struct Counts {
    read: u64,
    /// How many links the file says there are, or 0.
    total: u64,
}

/// A list of links, by itself or under the key `data`.
struct List<'a, S> {
    progress: &'a Progress,
    sink: &'a mut S,
}

impl<'de, S: Sink> DeserializeSeed<'de> for List<'_, S> {
    type Value = Counts;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Counts, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de, S: Sink> Visitor<'de> for List<'_, S> {
    type Value = Counts;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of links")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Counts, A::Error> {
        let (mut list, mut read, mut total) = (Some(self), None, 0);
        while let Some(key) = map.next_key::<String>()? {
            let is_list = key.trim().eq_ignore_ascii_case("data");
            match list.take_if(|_| is_list) {
                Some(list) => read = Some(map.next_value_seed(list)?.read),
                None if is_list => return Err(de::Error::duplicate_field("data")),
                None if key == "total" => total = map.next_value::<Value>()?.as_u64().unwrap_or(0),
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        let read = read.ok_or_else(|| de::Error::missing_field("data"))?;
        Ok(Counts { read, total })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Counts, A::Error> {
        let mut read = 0;
        while let Some((line, item)) = items.next_element_seed(Item(self.progress))? {
            let fields = item.as_object().into_iter().flatten();
            let (keys, texts): (_, Vec<_>) = fields
                .map(|(key, value)| (key.clone(), text_of(value).into()))
                .unzip();

            let taken = match Columns::of_object(keys) {
                Ok(columns) => (self.sink)(line, Row::Cells(Cells::new(&columns, &texts))),
                Err(fault) => (self.sink)(line, Row::Unreadable(fault)),
            };
            taken.map_err(de::Error::custom)?;
            read += 1;
        }
        Ok(Counts { read, total: 0 })
    }
}

/// One item of the list, with its first line.
struct Item<'a>(&'a Progress);

impl<'de> DeserializeSeed<'de> for Item<'_> {
    type Value = (u64, Value);

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Self::Value, D::Error> {
        self.0.item_bytes.set(0);
        Ok((self.0.line(), de::Deserialize::deserialize(json)?))
    }
}

#[derive(Default)]
struct Progress {
    line_ends: Cell<u64>,
    item_bytes: Cell<usize>,
}

impl Progress {
    fn line(&self) -> u64 {
        self.line_ends.get() + 1
    }
}

/// Counts what is read. serde_json reads a byte at a time, so the count is its place in the file.
struct Tracked<'a, R> {
    input: R,
    progress: &'a Progress,
}

impl<R: Read> Read for Tracked<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (length, progress) = (self.input.read(buffer)?, self.progress);
        let line_ends = buffer[..length].iter().filter(|byte| **byte == b'\n');
        (progress.line_ends).update(|before| before + line_ends.count() as u64);
        progress.item_bytes.update(|before| before + length);
        if progress.item_bytes.get() > LARGEST_ROW {
            let fault = format!("the link on line {} is over 1 MiB", progress.line());
            return Err(io::Error::other(fault));
        }
        Ok(length)
    }
}

fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text_of).collect::<Vec<_>>().join("|"),
        other => other.to_string(),
    }
}
