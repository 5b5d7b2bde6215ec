//! Looks inside a value, by serializing it to nowhere.
//!
//! One pass finds how much memory the value takes, the names of its fields, and the parts that a
//! codec would change in silence.

use std::any::type_name;
use std::fmt::{self, Display};

use serde::ser::{self, Serialize, SerializeSeq};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Codec;

/// The size of a `String` or a `Vec`.
const HANDLE_BYTES: usize = 3 * size_of::<usize>();
/// The size of a `serde_json::Value`. Serde hides the size of a list's items, so those that are
/// not plain numbers are taken to be at least this large.
const LEAST_ITEM_BYTES: usize = 32;
/// A `BTreeMap` allocates room for this many entries at a time.
const LEAST_MAP_SLOTS: usize = 11;

/// What the allocator takes for a request of this size.
pub(super) fn allocation(bytes: usize) -> usize {
    match bytes {
        0 => 0,
        _ => (bytes + 8).next_multiple_of(16).max(32),
    }
}

#[derive(Debug, Default)]
pub(super) struct Measure {
    /// About how many bytes the value owns on the heap.
    pub heap_bytes: usize,
    /// The sum of the hashes of all field names, so the order of fields and entries doesn't count.
    pub shape: u64,
    /// A hash of the contents, if it was asked for.
    pub digest: u64,
    wants_digest: bool,
    /// How many floats are NaN or infinite.
    non_finite: usize,
    /// How many options hold a null, such as `Some(None)`.
    some_nulls: usize,
    /// The size of the part that was visited last, without what it owns on the heap.
    last_bytes: usize,
    last_was_null: bool,
    /// Whether strings count as field names, as the keys of a flattened struct do.
    is_at_field_name: bool,
}

impl Measure {
    pub fn with_digest() -> Self {
        Self {
            wants_digest: true,
            ..Self::default()
        }
    }

    pub fn add_value(&mut self, value: &impl Serialize) {
        // A value that cannot be serialized has failed in its codec already.
        let _ = value.serialize(&mut *self);
        self.note_box(size_of_val(value));
    }

    /// What `codec` lost of this value, if anything. `copy` measures the decoded copy, if the
    /// value decoded at all.
    pub fn lost_in(&self, codec: Codec, copy: impl FnOnce() -> Option<Self>) -> Option<String> {
        if self.non_finite > 0 && codec == Codec::Json {
            return Some(
                "it has a NaN or an infinity, which JSON cannot hold; `Codec::MessagePack` can"
                    .into(),
            );
        }
        // Some types have their own way of telling these apart, so the copy decides.
        let has_lost =
            self.some_nulls > 0 && copy().is_some_and(|copy| copy.some_nulls < self.some_nulls);
        has_lost.then(|| {
            "it has a `Some` of a null, such as `Some(None)`, which would come back as `None`"
                .into()
        })
    }

    #[inline]
    fn scalar(&mut self, bytes: usize, content: &[u8]) -> fmt::Result {
        (self.last_bytes, self.last_was_null) = (bytes, false);
        if self.wants_digest {
            self.add_to_digest(content);
        }
        Ok(())
    }

    #[inline(never)]
    fn add_to_digest(&mut self, content: &[u8]) {
        self.digest = xxh3_64_with_seed(content, self.digest);
    }

    #[inline(never)]
    fn add_name(&mut self, name: &[u8]) {
        self.shape = self.shape.wrapping_add(xxh3_64(name));
    }

    /// A part that is much larger than its place must be behind a pointer.
    fn note_box(&mut self, place_bytes: usize) {
        if place_bytes == size_of::<usize>() && self.last_bytes > HANDLE_BYTES {
            self.heap_bytes += allocation(self.last_bytes);
        }
    }

    fn open(&mut self, kind: Kind, variant: &str) -> Result<Compound<'_>, fmt::Error> {
        self.scalar(0, variant.as_bytes())?;
        Ok(Compound {
            digest: self.digest,
            measure: self,
            kind,
            items: 0,
            bytes: 0,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// A struct or a tuple, whose parts lie inside it.
    Inline,
    List,
    /// A list whose order means nothing.
    HashSet,
    Map,
    /// A struct with `#[serde(flatten)]`, which serde shows as a map of unknown length.
    Flattened,
}

pub(super) struct Compound<'a> {
    measure: &'a mut Measure,
    kind: Kind,
    items: usize,
    /// The sum of the sizes of the parts.
    bytes: usize,
    /// For parts in no order: the sum of their digests.
    digest: u64,
}

impl Compound<'_> {
    #[inline]
    fn field(&mut self, part: &(impl Serialize + ?Sized)) -> fmt::Result {
        part.serialize(&mut *self.measure)?;
        self.measure.note_box(size_of_val(part));
        self.bytes += size_of_val(part);
        Ok(())
    }

    #[inline]
    fn item<T: Serialize + ?Sized>(&mut self, item: &T) -> fmt::Result {
        item.serialize(&mut *self.measure)?;
        let is_plain_number = type_name::<T>().len() <= "&usize".len();
        self.bytes +=
            self.measure
                .last_bytes
                .max(if is_plain_number { 0 } else { LEAST_ITEM_BYTES });
        Ok(())
    }

    fn begin_item(&mut self) {
        self.items += 1;
        if !matches!(self.kind, Kind::List | Kind::Inline) {
            self.digest = self
                .digest
                .wrapping_add(std::mem::take(&mut self.measure.digest));
        }
    }

    #[inline(never)]
    fn finish(mut self) -> fmt::Result {
        let items = self.items;
        self.begin_item();
        // A list or a table that was decoded has grown by doubling.
        let slots = match self.kind {
            Kind::Inline | Kind::Flattened => 0,
            Kind::List => items.next_power_of_two().max(4),
            Kind::HashSet | Kind::Map => (2 * items).max(LEAST_MAP_SLOTS),
        };
        self.measure.heap_bytes += allocation((self.bytes * slots).checked_div(items).unwrap_or(0));
        let bytes = if slots == 0 { self.bytes } else { HANDLE_BYTES };
        self.measure.scalar(bytes, &self.digest.to_le_bytes())
    }
}

macro_rules! numbers {
    ($($method:ident: $type:ty),+) => {$(
        #[inline]
        fn $method(self, number: $type) -> fmt::Result {
            self.scalar(size_of::<$type>(), &number.to_le_bytes())
        }
    )+};
}

macro_rules! compounds {
    ($($associated:ident = $method:ident($($name:ident: $type:ty),*) => $kind:expr, $variant:expr;)+) => {$(
        type $associated = Compound<'a>;

        #[inline]
        fn $method(self, $($name: $type),*) -> Result<Compound<'a>, fmt::Error> {
            self.open($kind, $variant)
        }
    )+};
}

impl<'a> ser::Serializer for &'a mut Measure {
    type Ok = ();
    type Error = fmt::Error;

    numbers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    numbers!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    numbers!(serialize_i128: i128, serialize_u128: u128);

    compounds! {
        SerializeSeq = serialize_seq(_length: Option<usize>) => Kind::List, "";
        SerializeMap = serialize_map(length: Option<usize>) => length.map_or(Kind::Flattened, |_| Kind::Map), "";
        SerializeTuple = serialize_tuple(_length: usize) => Kind::Inline, "";
        SerializeTupleStruct = serialize_tuple_struct(_name: &str, _length: usize) => Kind::Inline, "";
        SerializeStruct = serialize_struct(_name: &str, _length: usize) => Kind::Inline, "";
        SerializeTupleVariant = serialize_tuple_variant(_name: &str, _index: u32, variant: &str, _length: usize)
            => Kind::Inline, variant;
        SerializeStructVariant = serialize_struct_variant(_name: &str, _index: u32, variant: &str, _length: usize)
            => Kind::Inline, variant;
    }

    fn serialize_bool(self, value: bool) -> fmt::Result {
        self.serialize_u8(value.into())
    }

    fn serialize_char(self, value: char) -> fmt::Result {
        self.serialize_u32(value.into())
    }

    fn serialize_f32(self, number: f32) -> fmt::Result {
        self.non_finite += usize::from(!number.is_finite());
        self.serialize_u32(number.to_bits())
    }

    fn serialize_f64(self, number: f64) -> fmt::Result {
        self.non_finite += usize::from(!number.is_finite());
        self.serialize_u64(number.to_bits())
    }

    fn serialize_str(self, text: &str) -> fmt::Result {
        self.serialize_bytes(text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> fmt::Result {
        match self.is_at_field_name {
            true => self.add_name(bytes),
            false => self.heap_bytes += allocation(bytes.len()),
        }
        self.scalar(HANDLE_BYTES, bytes)
    }

    /// Dates and the like come this way. They own no memory, and are slow to format.
    fn collect_str<T: Display + ?Sized>(self, value: &T) -> fmt::Result {
        let text = self.wants_digest.then(|| value.to_string());
        self.scalar(HANDLE_BYTES, text.unwrap_or_default().as_bytes())
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> fmt::Result {
        let is_hash_set = self.wants_digest
            && type_name::<I>()
                .split('<')
                .next()
                .is_some_and(|name| name.contains("Hash"));
        let mut list = self.open(
            if is_hash_set {
                Kind::HashSet
            } else {
                Kind::List
            },
            "",
        )?;
        items
            .into_iter()
            .try_for_each(|item| list.serialize_element(&item))?;
        list.finish()
    }

    fn serialize_none(self) -> fmt::Result {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> fmt::Result {
        value.serialize(&mut *self)?;
        self.some_nulls += usize::from(self.last_was_null);
        self.note_box(size_of_val(value));
        self.scalar(size_of_val(value), b"some")
    }

    fn serialize_unit(self) -> fmt::Result {
        self.scalar(0, b"null")?;
        self.last_was_null = true;
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> fmt::Result {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> fmt::Result {
        self.scalar(1, variant.as_bytes())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> fmt::Result {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> fmt::Result {
        let mut data = self.open(Kind::Inline, variant)?;
        data.field(value)?;
        data.finish()
    }

    /// A type's compact form is closer to what it takes in memory.
    fn is_human_readable(&self) -> bool {
        false
    }
}

/// Serde has a trait for each kind of compound value.
macro_rules! compound {
    ($trait:ident { $($item:item)+ }) => {
        impl ser::$trait for Compound<'_> {
            type Ok = ();
            type Error = fmt::Error;

            $($item)+

            fn end(self) -> fmt::Result {
                self.finish()
            }
        }
    };
    ($trait:ident, $method:ident) => {
        compound!($trait {
            fn $method<T: Serialize + ?Sized>(&mut self, part: &T) -> fmt::Result {
                self.field(part)
            }
        });
    };
    ($trait:ident with named fields) => {
        compound!($trait {
            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &str, part: &T) -> fmt::Result {
                self.measure.add_name(name.as_bytes());
                self.field(part)
            }

            fn skip_field(&mut self, name: &str) -> fmt::Result {
                self.measure.add_name(name.as_bytes());
                self.bytes += HANDLE_BYTES;
                self.measure.scalar(0, name.as_bytes())
            }
        });
    };
}

compound!(SerializeTuple, serialize_element);
compound!(SerializeTupleStruct, serialize_field);
compound!(SerializeTupleVariant, serialize_field);
compound!(SerializeStruct with named fields);
compound!(SerializeStructVariant with named fields);
compound!(SerializeSeq {
    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> fmt::Result {
        self.begin_item();
        self.item(item)
    }
});
compound!(SerializeMap {
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> fmt::Result {
        self.begin_item();
        self.measure.is_at_field_name = self.kind == Kind::Flattened;
        let outcome = key.serialize(&mut *self.measure);
        self.measure.is_at_field_name = false;
        if self.kind == Kind::Map {
            self.bytes += self.measure.last_bytes;
        }
        outcome
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> fmt::Result {
        self.item(value)
    }
});

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, HashMap, HashSet};

    use serde_json::json;

    use super::*;

    fn digest(value: &impl Serialize) -> u64 {
        let mut measure = Measure::with_digest();
        measure.add_value(value);
        measure.digest
    }

    #[test]
    fn the_digest_ignores_the_order_of_maps_and_sets_and_nothing_else() {
        let map = || {
            (0..50)
                .map(|n| (n, HashSet::from([n, 100, 200])))
                .collect::<HashMap<_, _>>()
        };
        assert_eq!(digest(&(1, map())), digest(&(1, map())));
        assert_ne!(digest(&(1, map())), digest(&(2, map())));

        assert_ne!(digest(&vec![1, 2]), digest(&vec![2, 1]));
        let pairs = |a, b| BTreeMap::from([("a", a), ("b", b)]);
        assert_ne!(digest(&pairs(1, 2)), digest(&pairs(2, 1)));
    }

    /// The allocator's own overhead is part of the estimate, but not of the count.
    fn assert_estimated<V: crate::Value>(value: V) {
        let bytes = serde_json::to_vec(&value).unwrap();
        let mut measure = Measure::default();
        let counted = allocation_counter::measure(|| {
            let decoded: V = serde_json::from_slice(&bytes).unwrap();
            measure.add_value(&decoded);
            std::mem::forget(decoded);
        });
        let real = counted.bytes_current as usize + 16 * counted.count_current as usize;
        let estimate = measure.heap_bytes;
        assert!(
            2 * real <= 3 * estimate && estimate <= 3 * real,
            "{}: {estimate} for {real}",
            type_name::<V>()
        );
    }

    #[test]
    fn the_estimate_is_close_to_what_is_allocated() {
        #[derive(serde::Serialize, serde::Deserialize)]
        struct Line {
            id: u32,
            note: Option<String>,
            next: Option<Box<[u64; 8]>>,
        }
        let line = |id| Line {
            id,
            note: (id % 2 == 0).then(|| "a".into()),
            next: Some(Box::default()),
        };
        assert_estimated(Vec::from_iter((0..33).map(line)));
        assert_estimated("x".repeat(1000));
        assert_estimated(vec![7_u8; 1000]);
        assert_estimated(vec![String::from("a"); 100]);
        assert_estimated(HashMap::<_, _>::from_iter(
            (0..100).map(|n| (n.to_string(), n)),
        ));
        assert_estimated(BTreeMap::from_iter(
            (0..100).map(|n| (n.to_string(), line(n))),
        ));
        assert_estimated(json!({ "a": 1 }));
        assert_estimated(json!([1, 2, 3, null, true]));
        assert_estimated(json!({ "a": { "b": { "c": [{ "d": 1 }, { "e": [] }] } } }));
    }
}
