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
            match list.take_if(|_| key.trim().eq_ignore_ascii_case("data")) {
                Some(list) => read = Some(map.next_value_seed(list)?.read),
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
