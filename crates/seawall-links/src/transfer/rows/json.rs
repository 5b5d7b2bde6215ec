//! JSON, in which each object is a row with headers of its own.

use std::fmt;
use std::io::{self, BufRead};

use anyhow::bail;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::{Cells, Input, Progress, Sink};
use crate::transfer::columns::Columns;

pub fn read(input: Input<'_, impl BufRead>, mut sink: impl Sink) -> anyhow::Result<()> {
    let list = List {
        progress: input.progress,
        sink: &mut sink,
    };
    let mut json = serde_json::Deserializer::from_reader(input);
    match list.deserialize(&mut json).and_then(|()| json.end()) {
        Ok(()) => Ok(()),
        Err(fault) if fault.is_io() => Err(io::Error::from(fault).into()),
        Err(fault) => bail!("it is not JSON as Kutt writes it: {fault}"),
    }
}

/// A list of links, by itself or under the key `data`.
struct List<'a, S> {
    progress: &'a Progress,
    sink: &'a mut S,
}

impl<'de, S: Sink> DeserializeSeed<'de> for List<'_, S> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de, S: Sink> Visitor<'de> for List<'_, S> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of links")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut list = Some(self);
        while let Some(key) = map.next_key::<String>()? {
            match list.take_if(|_| key.trim().eq_ignore_ascii_case("data")) {
                Some(list) => map.next_value_seed(list)?,
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        list.map_or(Ok(()), |_| Err(de::Error::missing_field("data")))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some((line, item)) = items.next_element_seed(Item(self.progress))? {
            let fields = item.as_object().into_iter().flatten();
            let (keys, texts): (_, Vec<String>) = fields
                .map(|(key, value)| (key.clone(), text_of(value)))
                .unzip();
            let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
            let taken = match Columns::of_object(keys) {
                Ok(columns) => (self.sink)(
                    line,
                    Ok(Cells {
                        columns: &columns,
                        texts: &texts,
                    }),
                ),
                Err(fault) => (self.sink)(line, Err(fault)),
            };
            taken.map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

/// One item of the list, with its first line.
struct Item<'a>(&'a Progress);

impl<'de> DeserializeSeed<'de> for Item<'_> {
    type Value = (u64, Value);

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Self::Value, D::Error> {
        self.0.next_row();
        Ok((self.0.line(), de::Deserialize::deserialize(json)?))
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
