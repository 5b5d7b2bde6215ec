//! The way back from a text form to its key.

use std::str::FromStr;

use serde::Serialize;
use serde::de::value::{BytesDeserializer, Error};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error as _, Visitor};

/// The key of this type that has this text form, if there is one.
pub(crate) fn from_text<K: Serialize + DeserializeOwned>(text: &[u8]) -> Option<K> {
    let mut reader = Reader {
        rest: text,
        nested: false,
    };
    let key = K::deserialize(&mut reader).ok()?;
    // Which also covers whatever the reader is lax about.
    (*super::text(&key).ok()? == *text).then_some(key)
}

type Read<T> = Result<T, Error>;

struct Reader<'a> {
    rest: &'a [u8],
    nested: bool,
}

fn malformed() -> Error {
    Error::custom("not a key's text form")
}

impl<'a> Reader<'a> {
    fn skip(&mut self, sign: u8) -> bool {
        let is_next = self.rest.first() == Some(&sign);
        self.rest = &self.rest[usize::from(is_next)..];
        is_next
    }

    fn word(&mut self) -> &'a [u8] {
        let end = self.rest.iter().position(|byte| b"(),".contains(byte));
        let (word, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest;
        word
    }

    fn parse<T: FromStr>(&mut self) -> Read<T> {
        let word = str::from_utf8(self.word()).ok();
        word.and_then(|word| word.parse().ok())
            .ok_or_else(malformed)
    }

    fn bytes(&mut self) -> Read<Vec<u8>> {
        if !self.nested {
            return Ok(std::mem::take(&mut self.rest).to_vec());
        }
        let mut bytes = Vec::new();
        self.skip(b'"');
        while !self.skip(b'"') {
            self.skip(b'\\');
            bytes.push(*self.rest.split_off_first().ok_or_else(malformed)?);
        }
        Ok(bytes)
    }

    fn list<T>(&mut self, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<T> {
        self.nested = true;
        if !self.skip(b'(') {
            return Err(malformed());
        }
        let parts = read(self)?;
        self.skip(b')').then_some(parts).ok_or_else(malformed)
    }

    fn part<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        self.skip(b',');
        match self.rest.first() {
            None | Some(b')') => Ok(None),
            Some(_) => seed.deserialize(self).map(Some),
        }
    }
}

macro_rules! methods {
    ($($($method:ident($($ignored:ty),*)),+ => |$reader:ident, $visitor:ident| $body:expr;)+) => {
        $(methods!(@each $reader, $visitor, $body, $($method($($ignored),*)),+);)+
    };
    (@each $reader:ident, $visitor:ident, $body:expr, $($method:ident($($ignored:ty),*)),+) => {$(
        fn $method<V: Visitor<'a>>(self, $(_: $ignored,)* $visitor: V) -> Read<V::Value> {
            let $reader = self;
            $body
        }
    )+};
}

impl<'a> de::Deserializer<'a> for &mut Reader<'a> {
    type Error = Error;

    methods! {
        deserialize_bool() => |reader, visitor| visitor.visit_bool(reader.parse()?);
        deserialize_i8(), deserialize_i16(), deserialize_i32(), deserialize_i64()
            => |reader, visitor| visitor.visit_i64(reader.parse()?);
        deserialize_u8(), deserialize_u16(), deserialize_u32(), deserialize_u64()
            => |reader, visitor| visitor.visit_u64(reader.parse()?);
        deserialize_i128() => |reader, visitor| visitor.visit_i128(reader.parse()?);
        deserialize_u128() => |reader, visitor| visitor.visit_u128(reader.parse()?);
        deserialize_char(), deserialize_str(), deserialize_string() => |reader, visitor|
            visitor.visit_string(String::from_utf8(reader.bytes()?).map_err(Error::custom)?);
        deserialize_bytes(), deserialize_byte_buf()
            => |reader, visitor| visitor.visit_byte_buf(reader.bytes()?);
        deserialize_option() => |reader, visitor| reader.list(|reader| match reader.rest.first() {
            Some(b')') => visitor.visit_none(),
            _ => visitor.visit_some(reader),
        });
        deserialize_unit(), deserialize_unit_struct(&str)
            => |reader, visitor| reader.list(|_| visitor.visit_unit());
        deserialize_newtype_struct(&str) => |reader, visitor| visitor.visit_newtype_struct(reader);
        deserialize_seq(), deserialize_tuple(usize), deserialize_tuple_struct(&str, usize),
        deserialize_struct(&str, &[&str])
            => |reader, visitor| reader.list(|reader| visitor.visit_seq(reader));
        deserialize_map() => |reader, visitor| reader.list(|reader| visitor.visit_map(reader));
        deserialize_enum(&str, &[&str]) => |reader, visitor| visitor.visit_enum(reader);
        deserialize_any(), deserialize_f32(), deserialize_f64(), deserialize_identifier(),
        deserialize_ignored_any() => |_reader, _visitor| Err(malformed());
    }
}

impl<'a> de::SeqAccess<'a> for Reader<'a> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        self.part(seed)
    }
}

impl<'a> de::MapAccess<'a> for Reader<'a> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        self.part(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Read<S::Value> {
        self.part(seed)?.ok_or_else(malformed)
    }
}

impl<'a> de::EnumAccess<'a> for &mut Reader<'a> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Read<(S::Value, Self)> {
        Ok((seed.deserialize(BytesDeserializer::new(self.word()))?, self))
    }
}

impl<'a> de::VariantAccess<'a> for &mut Reader<'a> {
    type Error = Error;

    methods! {
        tuple_variant(usize), struct_variant(&[&str])
            => |reader, visitor| reader.list(|reader| visitor.visit_seq(reader));
    }

    fn unit_variant(self) -> Read<()> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Read<S::Value> {
        self.list(|reader| seed.deserialize(reader))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Deserialize;

    use super::*;

    #[derive(Serialize, Deserialize, Debug, PartialEq)]
    enum Owner {
        Nobody,
        Shop(i8),
        Person { name: String, born: Option<u128> },
    }

    fn comes_back<K: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(key: K) {
        assert_eq!(from_text(&crate::key::text(&key).unwrap()), Some(key));
    }

    #[test]
    fn keys_come_back() {
        comes_back(u64::MAX);
        comes_back(String::from("(\"a\\"));
        comes_back((String::new(), String::from("),\"\\é"), 'x', true));
        comes_back([None, Some(None), Some(Some(()))]);
        comes_back(BTreeMap::from([(1, vec![]), (2, vec![3, 4])]));
        let (name, born) = (String::from("a"), Some(1));
        comes_back([Owner::Nobody, Owner::Shop(-1), Owner::Person { name, born }]);
    }

    #[test]
    fn other_texts_give_no_key() {
        for text in [
            "",
            "1",
            "(1",
            "(1,\"a",
            "(01,\"a\")",
            "(1,\"a\")x",
            "(256,\"a\")",
        ] {
            assert_eq!(from_text::<(u8, String)>(text.as_bytes()), None, "{text}");
        }
        assert_eq!(from_text::<Vec<Owner>>(b"(((("), None);
    }
}
