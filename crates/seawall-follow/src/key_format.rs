//! Writes a row's values as the text form that a reader's key has. See `docs/formats.md`.

use std::borrow::Cow;
use std::collections::BTreeSet;

use seawall::KeyShape;

use crate::changes::Values;
use crate::column::ColumnType;
use crate::error::{Error, Result};
use crate::rule::Rule;

/// A row has more spellings than this only if many of its columns have several.
const MOST_SPELLINGS: usize = 256;

/// The text forms of the values for which a field is commonly skipped.
const DEFAULTS: [&str; 4] = ["()", "\"\"", "0", "false"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum KeyFormat {
    Column(usize, Style),
    /// A column that names an enum's variant, with the variants that readers have used.
    Variant(usize, Vec<String>),
    Optional(Box<Self>),
    /// A struct's field. Its text is empty if serde skips it, as `skip_serializing_if` does.
    Field(Box<Self>),
    Parts(Vec<Self>),
    /// The key is an untagged enum, and the columns fit each of these variants.
    AnyOf(Vec<Self>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Bare,
    Quoted,
    Bool,
}

impl KeyFormat {
    /// Where the shape is unknown, each column is taken to have the natural type in the key.
    pub fn new(rule: &Rule, shape: &KeyShape, types: &[ColumnType]) -> Result<Self> {
        let cache = &rule.cache;
        if let KeyShape::Struct(fields) = shape {
            let names: Vec<&str> = fields.iter().map(|(name, _)| &**name).collect();
            let is_misplaced =
                |(column, name): (&String, &&str)| column != name && names.contains(&&**column);
            if names.len() == types.len() && rule.columns.iter().zip(&names).any(is_misplaced) {
                let advice = match rule.columns.iter().all(|c| names.contains(&&**c)) {
                    true => "write",
                    false => "name them in the order of its fields",
                };
                return Err(Error::Invalid(format!(
                    "the rule {rule} has its columns in another order than the key of `{cache}`; \
                     {advice} {}",
                    names.join(",").escape_debug()
                )));
            }
        }
        Self::fitting(shape, types).ok_or_else(|| {
            Error::Invalid(format!(
                "the rule {rule} doesn't fit the key of `{cache}`, which is `{}`; name one column \
                 of a matching type for each of its parts, or use a tag",
                shape.to_string().escape_debug()
            ))
        })
    }

    fn fitting(shape: &KeyShape, types: &[ColumnType]) -> Option<Self> {
        match shape {
            KeyShape::Untagged(variants) => {
                let fits = variants.values().filter_map(|v| Self::fitting(v, types));
                let mut formats: Vec<Self> = fits.collect();
                if formats.is_empty() {
                    return None;
                }
                // The variant that the rule is meant for may not have been used yet.
                formats.extend(Self::fitting(&KeyShape::Unknown, types));
                formats.dedup();
                Some(Self::AnyOf(formats))
            }
            KeyShape::Unknown if types.len() > 1 => Self::fitting(
                &KeyShape::Tuple(vec![KeyShape::Unknown; types.len()]),
                types,
            ),
            _ => {
                let mut columns = types.iter().copied().enumerate();
                let format = Self::part(shape, &mut columns, false)?;
                columns.next().is_none().then_some(format)
            }
        }
    }

    fn part(
        shape: &KeyShape,
        columns: &mut dyn Iterator<Item = (usize, ColumnType)>,
        is_nested: bool,
    ) -> Option<Self> {
        let mut nested = |shape| Self::part(shape, columns, true);
        match shape {
            KeyShape::Unit => return Some(Self::Parts(Vec::new())),
            KeyShape::Tuple(shapes) => {
                return shapes
                    .iter()
                    .map(nested)
                    .collect::<Option<_>>()
                    .map(Self::Parts);
            }
            KeyShape::Struct(fields) => {
                let fields = fields.iter().map(|(_, shape)| nested(shape));
                let fields = fields.map(|format| format.map(Box::new).map(Self::Field));
                return fields.collect::<Option<_>>().map(Self::Parts);
            }
            KeyShape::Optional(inner) => {
                return Some(Self::Optional(Box::new(nested(inner)?)));
            }
            _ => {}
        }
        let (index, column) = columns.next()?;
        let style = match (shape, column) {
            (KeyShape::Unknown | KeyShape::Integer, ColumnType::Integer) => Style::Bare,
            (KeyShape::Unknown | KeyShape::Bool, ColumnType::Bool)
            | (KeyShape::Bool, ColumnType::Integer) => Style::Bool,
            (KeyShape::Unknown | KeyShape::Text, ColumnType::Text { .. })
            | (KeyShape::Text, ColumnType::Integer) => match is_nested {
                true => Style::Quoted,
                false => Style::Bare,
            },
            (KeyShape::Enum(variants), ColumnType::Text { .. })
                if variants.values().all(|data| *data == KeyShape::Unit) =>
            {
                return Some(Self::Variant(index, variants.keys().cloned().collect()));
            }
            _ => return None,
        };
        Some(Self::Column(index, style))
    }

    /// Every key by which a reader may ask for the row: none if a part that is not optional is
    /// NULL. `None` if there are too many.
    pub fn keys(&self, values: &Values, types: &[ColumnType]) -> Option<Vec<String>> {
        Some(match self {
            Self::Column(index, style) => {
                let Some(value) = &values[*index] else {
                    return Some(Vec::new());
                };
                let spellings = types[*index].spellings(value).into_iter();
                spellings.map(|text| style.write(text)).collect()
            }
            Self::Variant(index, known) => {
                let spellings = values[*index]
                    .iter()
                    .flat_map(|v| types[*index].spellings(v));
                let names = spellings.flat_map(|text| variant_names(&text, known));
                names.collect::<BTreeSet<_>>().into_iter().collect()
            }
            Self::Optional(inner) => match inner.keys(values, types)? {
                keys if keys.is_empty() => vec!["()".to_owned()],
                keys => keys.iter().map(|key| format!("({key})")).collect(),
            },
            Self::Field(inner) => {
                let mut keys = inner.keys(values, types)?;
                if keys.is_empty() || keys.iter().any(|key| DEFAULTS.contains(&&**key)) {
                    keys.push(String::new());
                }
                keys
            }
            Self::Parts(parts) => {
                let parts = parts.iter().map(|part| part.keys(values, types));
                let combined = combinations(parts.collect::<Option<_>>()?)?;
                let write = |parts: Vec<String>| format!("({})", parts.join(","));
                combined.into_iter().map(write).collect()
            }
            Self::AnyOf(formats) => {
                let keys = formats.iter().map(|format| format.keys(values, types));
                keys.collect::<Option<Vec<_>>>()?.concat()
            }
        })
    }
}

impl Style {
    fn write(self, value: Cow<'_, str>) -> String {
        match self {
            Self::Bare => value.into_owned(),
            Self::Quoted => format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"")),
            Self::Bool => (!matches!(&*value, "f" | "0")).to_string(),
        }
    }
}

/// The names that a column's value may have as an enum's variant. The guesses are for a variant
/// that no reader has used yet, whose key a gate must still learn.
fn variant_names(value: &str, known: &[String]) -> Vec<String> {
    const SEPARATORS: [char; 3] = ['_', '-', ' '];
    fn letters(text: &str) -> impl Iterator<Item = char> {
        let letters = text.chars().filter(|c| !SEPARATORS.contains(c));
        letters.flat_map(char::to_lowercase)
    }
    // A database's `in_stock` is `InStock` in Rust, unless serde renames it.
    let capitalized = |word: &str| {
        let mut letters = word.chars();
        let first = letters.next().into_iter().flat_map(char::to_uppercase);
        first
            .chain(letters.flat_map(char::to_lowercase))
            .collect::<String>()
    };
    let guesses = [
        value.to_owned(),
        value.split(SEPARATORS).map(capitalized).collect(),
    ];
    let alike = known.iter().filter(|name| letters(name).eq(letters(value)));
    alike.cloned().chain(guesses).collect()
}

/// Whether a reader's next key may add to this shape in a way that changes its format.
pub(crate) fn can_grow(shape: &KeyShape) -> bool {
    match shape {
        KeyShape::Unknown | KeyShape::Enum(_) | KeyShape::Untagged(_) => true,
        KeyShape::Optional(part) => can_grow(part),
        KeyShape::Tuple(parts) => parts.iter().any(can_grow),
        KeyShape::Struct(fields) => fields.iter().any(|(_, part)| can_grow(part)),
        _ => false,
    }
}

/// Each way to pick one text for each part, or `None` if there are too many.
pub(crate) fn combinations(parts: Vec<Vec<String>>) -> Option<Vec<Vec<String>>> {
    let mut picks = vec![Vec::new()];
    for texts in parts {
        if picks.len() * texts.len() > MOST_SPELLINGS {
            return None;
        }
        let extended = |pick: &Vec<String>| {
            let with = |text: &String| [pick, std::slice::from_ref(text)].concat();
            texts.iter().map(with).collect::<Vec<_>>()
        };
        picks = picks.iter().flat_map(extended).collect();
    }
    Some(picks)
}
