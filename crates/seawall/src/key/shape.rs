//! The structure of a cache's keys, as far as the keys seen so far show it.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};

use serde::ser::{self, Serialize};

/// An untagged key with more variants than this is not checked in the further ones.
const MOST_UNTAGGED_VARIANTS: usize = 64;

/// The structure of a cache's keys. See [`Seawall::known_caches`](crate::Seawall::known_caches).
///
/// It is learnt from keys as they are used, so a part that has always been `None` or empty is
/// [`Unknown`](Self::Unknown).
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum KeyShape {
    /// Nothing is known yet.
    #[default]
    Unknown,
    /// An integer of any width.
    Integer,
    /// A string, a character or bytes.
    Text,
    /// `true` or `false`.
    Bool,
    /// `()`, or an enum's variant that has no data.
    Unit,
    /// An `Option`.
    Optional(Box<Self>),
    /// A tuple or an array, or the data of an enum's variant.
    Tuple(Vec<Self>),
    /// A struct's fields, in order.
    Struct(Vec<(String, Self)>),
    /// A list of any length. A map is a list of unknown parts.
    List(Box<Self>),
    /// An enum's variants, by name.
    Enum(BTreeMap<String, Self>),
    /// A key that has an enum whose variant is not serialized. It has a shape for each variant,
    /// under a label that means nothing else.
    Untagged(BTreeMap<String, Self>),
}

impl KeyShape {
    /// For a key that is known only by how it serializes. A string may be the text form of any key.
    pub(crate) fn of_key_or_text<Q: Serialize + ?Sized>(key: &Q) -> Self {
        let shape = key.serialize(&mut Describer::default()).ok();
        shape
            .filter(|shape| *shape != Self::Text)
            .unwrap_or_default()
    }

    /// For a key of a cache's own type. It notices untagged enums, whose variants would otherwise look
    /// like conflicting types. `Hash` shows every enum's variant, while serde hides those.
    pub(crate) fn of_key<Q: Serialize + Hash + ?Sized>(key: &Q) -> Self {
        let (mut describer, mut discriminants) = (Describer::default(), Discriminants::default());
        let shape = key.serialize(&mut describer).unwrap_or_default();
        key.hash(&mut discriminants);
        if discriminants.count <= describer.variants {
            return shape;
        }
        Self::Untagged(BTreeMap::from([(
            discriminants.finish().to_string(),
            shape,
        )]))
    }

    /// The shape that has both this one's keys and the other's, or `None` if they conflict: that
    /// is, if the same row could have one text form in this shape and another in the other.
    pub(crate) fn merge(&self, other: &Self) -> Option<Self> {
        use KeyShape::{Bool, Integer, Text};
        match (self, other) {
            // Alone, a string is not quoted, so it is written as a number is.
            (Integer | Text | Bool, Integer | Text | Bool) if self != other => Some(Text),
            _ => self.merge_part(other),
        }
    }

    /// A hash of the names of the fields in their order, which is zero if there are none.
    pub(crate) fn field_order(&self) -> u64 {
        let combine = |hash: u64, part: &Self| hash.rotate_left(7) ^ part.field_order();
        match self {
            Self::Struct(fields) => fields.iter().fold(0, |hash, (name, part)| {
                xxhash_rust::xxh3::xxh3_64_with_seed(name.as_bytes(), combine(hash, part))
            }),
            Self::Tuple(parts) => parts.iter().fold(0, combine),
            Self::Enum(variants) | Self::Untagged(variants) => variants.values().fold(0, combine),
            Self::Optional(part) | Self::List(part) => part.field_order(),
            _ => 0,
        }
    }

    fn merge_part(&self, other: &Self) -> Option<Self> {
        use KeyShape::{Enum, List, Optional, Struct, Tuple, Unknown, Untagged};
        Some(match (self, other) {
            (Unknown, known) | (known, Unknown) => known.clone(),
            (Optional(a), Optional(b)) => Optional(Box::new(a.merge_part(b)?)),
            (List(a), List(b)) => List(Box::new(a.merge_part(b)?)),
            (Enum(a), Enum(b)) => Enum(merge_variants(a, b, usize::MAX)?),
            (Untagged(a), Untagged(b)) => Untagged(merge_variants(a, b, MOST_UNTAGGED_VARIANTS)?),
            (Untagged(a), plain) | (plain, Untagged(a)) => {
                let b = BTreeMap::from([(String::new(), plain.clone())]);
                Untagged(merge_variants(a, &b, MOST_UNTAGGED_VARIANTS)?)
            }
            (Tuple(a), Tuple(b)) if a.len() == b.len() => {
                let parts = a.iter().zip(b).map(|(a, b)| a.merge_part(b));
                Tuple(parts.collect::<Option<_>>()?)
            }
            (Struct(a), Struct(b)) if a.iter().map(|f| &f.0).eq(b.iter().map(|f| &f.0)) => {
                Struct(merge_fields(a, b.iter().map(|field| &field.1))?)
            }
            (Struct(a), Tuple(b)) | (Tuple(b), Struct(a)) if a.len() == b.len() => {
                Struct(merge_fields(a, b.iter())?)
            }
            (a, b) if a == b => a.clone(),
            _ => return None,
        })
    }
}

type Variants = BTreeMap<String, KeyShape>;

fn merge_variants(known: &Variants, more: &Variants, most: usize) -> Option<Variants> {
    let mut merged = known.clone();
    for (name, shape) in more {
        if merged.len() < most || merged.contains_key(name) {
            let variant = merged.entry(name.clone()).or_default();
            *variant = variant.merge_part(shape)?;
        }
    }
    Some(merged)
}

fn merge_fields<'a>(
    fields: &[(String, KeyShape)],
    parts: impl Iterator<Item = &'a KeyShape>,
) -> Option<Vec<(String, KeyShape)>> {
    let merge = |((name, a), b): (&(String, KeyShape), _)| Some((name.clone(), a.merge_part(b)?));
    fields.iter().zip(parts).map(merge).collect()
}

impl fmt::Display for KeyShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn join<T>(parts: impl IntoIterator<Item = T>, show: fn(T) -> String, by: &str) -> String {
            parts.into_iter().map(show).collect::<Vec<_>>().join(by)
        }
        match self {
            Self::Unknown => f.write_str("?"),
            Self::Integer => f.write_str("integer"),
            Self::Text => f.write_str("string"),
            Self::Bool => f.write_str("bool"),
            Self::Unit => f.write_str("()"),
            Self::Optional(part) => write!(f, "optional {part}"),
            Self::List(part) => write!(f, "[{part}]"),
            Self::Tuple(parts) => write!(f, "({})", join(parts, Self::to_string, ", ")),
            Self::Struct(fields) => {
                let fields = join(fields, |(name, part)| format!("{name}: {part}"), ", ");
                write!(f, "{{{fields}}}")
            }
            Self::Enum(variants) => {
                let show = |(name, data): (&String, &Self)| match data {
                    Self::Unit => name.clone(),
                    data => format!("{name}{data}"),
                };
                f.write_str(&join(variants, show, " | "))
            }
            Self::Untagged(variants) => {
                f.write_str(&join(variants.values(), Self::to_string, " | "))
            }
        }
    }
}

/// A hasher that keeps only the discriminants of enums, which derived code writes as `isize`.
#[derive(Default)]
struct Discriminants {
    count: usize,
    hash: u64,
}

impl Hasher for Discriminants {
    fn write_isize(&mut self, discriminant: isize) {
        self.count += 1;
        self.hash = super::fingerprint(&(self.hash, discriminant));
    }

    fn write(&mut self, _: &[u8]) {}

    fn finish(&self) -> u64 {
        self.hash
    }
}

/// A serializer whose output is the key's shape.
#[derive(Default)]
struct Describer {
    /// How many enums and options serde has shown.
    variants: usize,
}

type Described = Result<KeyShape, fmt::Error>;

/// Collects the parts of a compound key.
struct Parts<'a> {
    describer: &'a mut Describer,
    variant: Option<&'static str>,
    shape: KeyShape,
}

impl Describer {
    fn open(
        &mut self,
        variant: Option<&'static str>,
        shape: KeyShape,
    ) -> Result<Parts<'_>, fmt::Error> {
        Ok(Parts {
            describer: self,
            variant,
            shape,
        })
    }

    fn variant(&mut self, name: &str, data: KeyShape) -> Described {
        self.variants += 1;
        Ok(KeyShape::Enum(BTreeMap::from([(name.to_owned(), data)])))
    }

    fn optional(&mut self, part: KeyShape) -> Described {
        self.variants += 1;
        Ok(KeyShape::Optional(Box::new(part)))
    }
}

impl Parts<'_> {
    fn push(&mut self, name: &str, part: KeyShape) -> fmt::Result {
        match &mut self.shape {
            KeyShape::Struct(fields) => fields.push((name.to_owned(), part)),
            KeyShape::Tuple(parts) => parts.push(part),
            KeyShape::List(item) => **item = item.merge_part(&part).unwrap_or_default(),
            _ => {}
        }
        Ok(())
    }

    fn finish(self) -> Described {
        match self.variant {
            Some(name) => self.describer.variant(name, self.shape),
            None => Ok(self.shape),
        }
    }
}

macro_rules! scalars {
    ($shape:ident: $($method:ident($($type:ty)?)),+) => {$(
        fn $method(self, $(_: $type)?) -> Described {
            Ok(KeyShape::$shape)
        }
    )+};
}

macro_rules! compounds {
    ($($associated:ident = $method:ident($($name:ident: $type:ty),*) => $variant:expr, $empty:expr;)+) => {$(
        type $associated = Parts<'a>;

        fn $method(self, $($name: $type),*) -> Result<Parts<'a>, fmt::Error> {
            self.open($variant, $empty)
        }
    )+};
}

impl<'a> ser::Serializer for &'a mut Describer {
    type Ok = KeyShape;
    type Error = fmt::Error;

    scalars!(Integer: serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64));
    scalars!(Integer: serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64));
    scalars!(Integer: serialize_i128(i128), serialize_u128(u128));
    scalars!(Text: serialize_char(char), serialize_str(&str), serialize_bytes(&[u8]));
    scalars!(Bool: serialize_bool(bool));
    scalars!(Unit: serialize_unit(), serialize_unit_struct(&str));
    scalars!(Unknown: serialize_f32(f32), serialize_f64(f64));

    compounds! {
        SerializeSeq = serialize_seq(_length: Option<usize>) => None, KeyShape::List(Box::default());
        SerializeMap = serialize_map(_length: Option<usize>) => None, KeyShape::List(Box::default());
        SerializeTuple = serialize_tuple(_length: usize) => None, KeyShape::Tuple(Vec::new());
        SerializeTupleStruct = serialize_tuple_struct(_name: &str, _length: usize)
            => None, KeyShape::Tuple(Vec::new());
        SerializeStruct = serialize_struct(_name: &str, _length: usize)
            => None, KeyShape::Struct(Vec::new());
        SerializeTupleVariant = serialize_tuple_variant(_name: &str, _index: u32, variant: &'static str, _length: usize)
            => Some(variant), KeyShape::Tuple(Vec::new());
        SerializeStructVariant = serialize_struct_variant(_name: &str, _index: u32, variant: &'static str, _length: usize)
            => Some(variant), KeyShape::Struct(Vec::new());
    }

    fn serialize_none(self) -> Described {
        self.optional(KeyShape::Unknown)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, part: &T) -> Described {
        let part = part.serialize(&mut *self)?;
        self.optional(part)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, part: &T) -> Described {
        part.serialize(self)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Described {
        self.variant(variant, KeyShape::Unit)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        part: &T,
    ) -> Described {
        let part = part.serialize(&mut *self)?;
        self.variant(variant, KeyShape::Tuple(vec![part]))
    }
}

/// Serde has a trait for each kind of compound value.
macro_rules! parts {
    ($trait:ident { $($item:item)+ }) => {
        impl ser::$trait for Parts<'_> {
            type Ok = KeyShape;
            type Error = fmt::Error;

            $($item)+

            fn end(self) -> Described {
                self.finish()
            }
        }
    };
    ($trait:ident, $method:ident) => {
        parts!($trait {
            fn $method<T: Serialize + ?Sized>(&mut self, part: &T) -> fmt::Result {
                let part = part.serialize(&mut *self.describer)?;
                self.push("", part)
            }
        });
    };
    ($trait:ident with named fields) => {
        parts!($trait {
            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &str, part: &T) -> fmt::Result {
                let part = part.serialize(&mut *self.describer)?;
                self.push(name, part)
            }

            // A skipped field is nearly always a `None`.
            fn skip_field(&mut self, name: &str) -> fmt::Result {
                self.describer.variants += 1;
                self.push(name, KeyShape::Unknown)
            }
        });
    };
}

parts!(SerializeSeq, serialize_element);
parts!(SerializeTuple, serialize_element);
parts!(SerializeTupleStruct, serialize_field);
parts!(SerializeTupleVariant, serialize_field);
parts!(SerializeStruct with named fields);
parts!(SerializeStructVariant with named fields);
parts!(SerializeMap {
    fn serialize_key<T: Serialize + ?Sized>(&mut self, _: &T) -> fmt::Result {
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, _: &T) -> fmt::Result {
        Ok(())
    }
});

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(serde::Serialize, Hash)]
    struct TenantFirst {
        tenant: u8,
        id: Option<u64>,
    }

    #[derive(serde::Serialize, Hash)]
    struct IdFirst {
        id: Option<u64>,
        tenant: u8,
    }

    #[derive(serde::Serialize, Hash)]
    #[serde(untagged)]
    enum Lookup {
        Id(u64),
        Pair(u8, u8),
    }

    fn merged(a: impl Serialize + Hash, b: impl Serialize + Hash) -> Option<String> {
        let merged = KeyShape::of_key(&a).merge(&KeyShape::of_key(&b));
        merged.map(|shape| shape.to_string())
    }

    #[test]
    fn keys_of_one_type_never_conflict() {
        let page = |id| TenantFirst { tenant: 1, id };
        let both = merged(page(None), page(Some(1)));
        assert_eq!(both.unwrap(), "{tenant: integer, id: optional integer}");
        assert!(merged(Lookup::Id(1), Lookup::Pair(1, 2)).is_some());
        assert!(merged((1, Lookup::Id(1)), (1, Lookup::Pair(1, 2))).is_some());
        assert!(merged(Ok::<u8, &str>(1), Err::<u8, &str>("a")).is_some());
        assert!(merged(Vec::<u8>::new(), vec![1]).is_some());
    }

    #[test]
    fn types_conflict_if_they_write_one_row_differently() {
        let (tenant, id) = (1, Some(2));
        assert_eq!(
            merged(TenantFirst { tenant, id }, IdFirst { id, tenant }),
            None
        );
        assert_eq!(merged((1, 2), (1, "2")), None);
        assert_eq!(merged((1, 2), (1, 2, 3)), None);
        assert_eq!(merged(1, (1, 2)), None);

        assert_eq!(merged(42, "42").unwrap(), "string");
        assert!(merged(TenantFirst { tenant, id }, (tenant, id)).is_some());
    }
}
