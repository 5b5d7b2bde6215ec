//! A key's text form, which names its entry in every tier and in the log.
//!
//! A string stands as it is, and an integer in decimal. Anything with parts is a list in
//! parentheses, where strings are quoted: `(7,"en")`. JSON would not do: it writes `None` and
//! `Some(None)` alike.

use std::cell::Cell;
use std::fmt::Display;

use serde::ser::{self, Serialize};
use smallvec::SmallVec;

use crate::Error;

pub(crate) const MAX_KEY_BYTES: usize = 16 * 1024;

/// An owned text form. Short ones need no allocation.
pub(crate) type Text = SmallVec<u8, 16>;

type Buffer = Box<[u8; MAX_KEY_BYTES]>;

thread_local! {
    /// Each thread reuses one buffer for all keys, so that a read allocates nothing.
    static BUFFER: Cell<Option<Buffer>> = const { Cell::new(None) };
}

/// A key's text form in this thread's buffer, which it gives back when it is dropped.
pub(crate) struct BorrowedText {
    buffer: Option<Buffer>,
    length: usize,
}

impl BorrowedText {
    #[inline]
    pub(crate) fn of(key: &(impl Serialize + ?Sized)) -> Result<Self, TextError> {
        let buffer = BUFFER.try_with(Cell::take).unwrap_or_default();
        let mut writer = Writer {
            buffer: buffer.unwrap_or_else(new_buffer),
            length: 0,
            nested: false,
        };
        key.serialize(&mut writer)?;
        let (buffer, length) = (Some(writer.buffer), writer.length);
        Ok(Self { buffer, length })
    }

    #[inline]
    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.buffer
            .as_ref()
            .map_or(&[], |buffer| &buffer[..self.length])
    }
}

impl Drop for BorrowedText {
    #[inline]
    fn drop(&mut self) {
        _ = BUFFER.try_with(|buffer| buffer.set(self.buffer.take()));
    }
}

/// Calls `then` with the key's text form.
#[inline]
pub(crate) fn with_text<R>(
    key: &(impl Serialize + ?Sized),
    then: impl FnOnce(&[u8]) -> R,
) -> Result<R, Error> {
    let text = BorrowedText::of(key).map_err(TextError::into_error)?;
    Ok(then(text.as_bytes()))
}

#[cold]
#[inline(never)]
fn new_buffer() -> Buffer {
    Box::new([0; MAX_KEY_BYTES])
}

#[inline(never)]
pub(crate) fn text(key: &(impl Serialize + ?Sized)) -> Result<Text, Error> {
    to_owned(BorrowedText::of(key))
}

/// It is apart from [`text`], so that it is not compiled again for each type of key.
#[inline(never)]
fn to_owned(text: Result<BorrowedText, TextError>) -> Result<Text, Error> {
    Ok(Text::from(text.map_err(TextError::into_error)?.as_bytes()))
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct TextError(Box<str>);

impl TextError {
    #[cold]
    #[inline(never)]
    fn into_error(self) -> Error {
        Error::BadKey(self.0.into_string())
    }
}

impl ser::Error for TextError {
    fn custom<T: Display>(message: T) -> Self {
        Self(message.to_string().into())
    }
}

type Written = Result<(), TextError>;

struct Writer {
    buffer: Buffer,
    length: usize,
    nested: bool,
}

impl Writer {
    /// The next `count` bytes of the text, for the caller to fill.
    #[inline]
    fn extend(&mut self, count: usize) -> Result<&mut [u8], TextError> {
        let rest = self.buffer.get_mut(self.length..);
        let room = rest
            .and_then(|rest| rest.get_mut(..count))
            .ok_or_else(too_long)?;
        self.length += count;
        Ok(room)
    }

    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> Written {
        copy(bytes, self.extend(bytes.len())?);
        Ok(())
    }

    #[inline]
    fn quote(&mut self, bytes: &[u8]) -> Written {
        if needs_escapes(bytes) {
            return self.quote_with_escapes(bytes);
        }
        if let [open, inside @ .., close] = self.extend(bytes.len() + 2)? {
            (*open, *close) = (b'"', b'"');
            copy(bytes, inside);
        }
        Ok(())
    }

    #[cold]
    fn quote_with_escapes(&mut self, bytes: &[u8]) -> Written {
        self.write(b"\"")?;
        for &byte in bytes {
            if is_special(byte) {
                self.write(b"\\")?;
            }
            self.write(&[byte])?;
        }
        self.write(b"\"")
    }

    /// Begins a list; `label` is an enum variant's name, or empty.
    #[inline]
    fn open(&mut self, label: &str) -> Result<List<'_>, TextError> {
        self.nested = true;
        self.write(label.as_bytes())?;
        self.write(b"(")?;
        Ok(List {
            writer: self,
            is_empty: true,
        })
    }

    fn wrap(&mut self, label: &str, part: &(impl Serialize + ?Sized)) -> Written {
        let mut list = self.open(label)?;
        list.push(part)?;
        list.close()
    }
}

/// Most parts of a key are short, and for those a call of `memcpy` costs more than the copy.
#[inline(always)]
fn copy(from: &[u8], to: &mut [u8]) {
    #[inline(always)]
    fn both_ends<const N: usize>(from: &[u8], to: &mut [u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..][..N].copy_from_slice(&from[last..]);
    }
    match from.len() {
        0 => {}
        1 => to[0] = from[0],
        2..4 => both_ends::<2>(from, to),
        4..8 => both_ends::<4>(from, to),
        8..=16 => both_ends::<8>(from, to),
        _ => to.copy_from_slice(from),
    }
}

#[inline]
fn is_special(byte: u8) -> bool {
    (byte == b'"') | (byte == b'\\')
}

/// It looks at a fixed number of bytes where it can, which the compiler does in one step.
#[inline]
fn needs_escapes(bytes: &[u8]) -> bool {
    let any = |bytes: &[u8]| {
        bytes
            .iter()
            .fold(false, |found, &byte| found | is_special(byte))
    };
    match bytes.len() {
        length @ 4..8 => any(&bytes[..4]) | any(&bytes[length - 4..]),
        length @ 8..=16 => any(&bytes[..8]) | any(&bytes[length - 8..]),
        _ => any(bytes),
    }
}

#[cold]
fn too_long() -> TextError {
    TextError(format!("its text form has over {MAX_KEY_BYTES} bytes").into())
}

struct List<'a> {
    writer: &'a mut Writer,
    is_empty: bool,
}

impl List<'_> {
    #[inline]
    fn separate(&mut self) -> Written {
        if std::mem::take(&mut self.is_empty) {
            return Ok(());
        }
        self.writer.write(b",")
    }

    #[inline]
    fn push(&mut self, part: &(impl Serialize + ?Sized)) -> Written {
        self.separate()?;
        part.serialize(&mut *self.writer)
    }

    #[inline]
    fn close(self) -> Written {
        self.writer.write(b")")
    }
}

macro_rules! integers {
    ($($method:ident: $type:ty),*) => {$(
        #[inline]
        fn $method(self, number: $type) -> Written {
            self.write(itoa::Buffer::new().format(number).as_bytes())
        }
    )*};
}

impl<'a> ser::Serializer for &'a mut Writer {
    type Ok = ();
    type Error = TextError;
    type SerializeSeq = List<'a>;
    type SerializeTuple = List<'a>;
    type SerializeTupleStruct = List<'a>;
    type SerializeTupleVariant = List<'a>;
    type SerializeMap = List<'a>;
    type SerializeStruct = List<'a>;
    type SerializeStructVariant = List<'a>;

    integers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    integers!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    integers!(serialize_i128: i128, serialize_u128: u128);

    fn serialize_bool(self, value: bool) -> Written {
        self.write(if value { b"true" } else { b"false" })
    }

    fn serialize_f32(self, value: f32) -> Written {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, _: f64) -> Written {
        Err(TextError("it holds a floating-point number".into()))
    }

    fn serialize_char(self, value: char) -> Written {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Written {
        self.serialize_bytes(value.as_bytes())
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Written {
        if self.nested {
            self.quote(value)
        } else {
            self.write(value)
        }
    }

    fn serialize_none(self) -> Written {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        self.wrap("", value)
    }

    fn serialize_unit(self) -> Written {
        self.write(b"()")
    }

    fn serialize_unit_struct(self, _: &str) -> Written {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Written {
        self.write(variant.as_bytes())
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Written {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Written {
        self.wrap(variant, value)
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<List<'a>, TextError> {
        self.open("")
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<List<'a>, TextError> {
        self.open("")
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<List<'a>, TextError> {
        self.open("")
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<List<'a>, TextError> {
        self.open(variant)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<List<'a>, TextError> {
        self.open("")
    }

    #[inline]
    fn serialize_struct(self, _: &str, _: usize) -> Result<List<'a>, TextError> {
        self.open("")
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<List<'a>, TextError> {
        self.open(variant)
    }
}

/// Serde has a trait for each kind of list; all are written alike.
macro_rules! list {
    ($trait:ident { $($method:ident($($name:ty)?)),+ } $($more:item)?) => {
        impl ser::$trait for List<'_> {
            type Ok = ();
            type Error = TextError;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? part: &T) -> Written {
                self.push(part)
            })+

            $($more)?

            #[inline]
            fn end(self) -> Written {
                self.close()
            }
        }
    };
    ($trait:ident with named fields) => {
        list!($trait { serialize_field(&str) }
            // A skipped field keeps its place, or the next one would be taken for it.
            fn skip_field(&mut self, _: &str) -> Written {
                self.separate()
            }
        );
    };
}

list!(SerializeSeq { serialize_element() });
list!(SerializeTuple { serialize_element() });
list!(SerializeTupleStruct { serialize_field() });
list!(SerializeTupleVariant { serialize_field() });
list!(SerializeMap { serialize_key(), serialize_value() });
list!(SerializeStruct with named fields);
list!(SerializeStructVariant with named fields);

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn shown(key: &(impl Serialize + ?Sized)) -> String {
        String::from_utf8(text(key).unwrap().to_vec()).unwrap()
    }

    #[derive(serde::Serialize, Clone, Debug, PartialEq)]
    enum Owner {
        Nobody,
        Shop(u8),
    }

    #[derive(serde::Serialize, Clone, Debug, PartialEq)]
    struct Page {
        #[serde(skip_serializing_if = "Option::is_none")]
        before: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        after: Option<String>,
        nested: Option<Option<()>>,
        words: Vec<String>,
        owner: Owner,
    }

    #[test]
    fn the_text_form_is_the_documented_one() {
        assert_eq!(shown(&42_u8), "42");
        assert_eq!(shown(&42_i128), "42");
        assert_eq!(shown("a \"b\" {c}"), "a \"b\" {c}");
        assert_eq!(shown(""), "");
        assert_eq!(shown(&(7, "e\"n\\")), r#"(7,"e\"n\\")"#);
        assert_eq!(shown(&(Some(-1), None::<u8>)), "((-1),())");
        assert_eq!(shown(&[Owner::Nobody, Owner::Shop(3)]), "(Nobody,Shop(3))");
    }

    #[test]
    fn a_string_of_any_length_is_copied_whole_and_escaped_anywhere() {
        for length in 0..40 {
            let plain: String = ('A'..='Z').cycle().take(length).collect();
            assert_eq!(shown(&plain), plain);
            assert_eq!(shown(&[&plain]), format!("({plain:?})"));
            for place in 0..=length {
                let mut special = plain.clone();
                special.insert(place, ['"', '\\'][place % 2]);
                assert_eq!(shown(&[&special]), format!("({special:?})"));
            }
        }
    }

    #[test]
    fn different_keys_have_different_texts() {
        let mut random = fastrand::Rng::with_seed(1);
        let word = |random: &mut fastrand::Rng| -> String {
            let length = random.usize(..4);
            (0..length)
                .map(|_| random.choice(['"', '\\', ',', '(', ')']).unwrap())
                .collect()
        };
        let mut seen = HashMap::new();
        for _ in 0..50_000 {
            let page = Page {
                before: random.bool().then(|| word(&mut random)),
                after: random.bool().then(|| word(&mut random)),
                nested: random.bool().then(|| random.bool().then_some(())),
                words: (0..random.u8(..3)).map(|_| word(&mut random)).collect(),
                owner: random.choice([Owner::Nobody, Owner::Shop(1)]).unwrap(),
            };
            assert_eq!(seen.entry(shown(&page)).or_insert(page.clone()), &page);
        }
    }

    #[test]
    fn a_key_past_the_limit_is_refused() {
        assert!(text(&"k".repeat(MAX_KEY_BYTES)).is_ok());
        let error = text(&"k".repeat(MAX_KEY_BYTES + 1)).unwrap_err();
        assert!(error.to_string().contains("16384 bytes"), "{error}");
    }
}
