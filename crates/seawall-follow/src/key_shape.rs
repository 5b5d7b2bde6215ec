//! Matches a rule's columns with the shape of its cache's keys. The library writes the keys.

use seawall::KeyShape;

use crate::column::ColumnType;
use crate::error::{Error, Result};
use crate::rule::Rule;

/// The shape in which the rule's rows are written as keys. Where the cache's `shape` is unknown,
/// each column is taken to have its natural type in the key.
pub(crate) fn for_rule(rule: &Rule, shape: &KeyShape, types: &[ColumnType]) -> Result<KeyShape> {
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
    fitting(shape, types).ok_or_else(|| {
        Error::Invalid(format!(
            "the rule {rule} doesn't fit the key of `{cache}`, which is `{}`; name one column \
                 of a matching type for each of its parts, or use a tag",
            shape.to_string().escape_debug()
        ))
    })
}

fn fitting(shape: &KeyShape, types: &[ColumnType]) -> Option<KeyShape> {
    match shape {
        KeyShape::Untagged(variants) => {
            let mut fits = Vec::from_iter(variants.values().filter_map(|v| fitting(v, types)));
            if fits.is_empty() {
                return None;
            }
            // The variant that the rule is meant for may not have been used yet.
            fits.extend(fitting(&KeyShape::Unknown, types));
            let labelled = fits.into_iter().map(|fit| (fit.to_string(), fit));
            Some(KeyShape::Untagged(labelled.collect()))
        }
        KeyShape::Unknown if types.len() > 1 => fitting(
            &KeyShape::Tuple(vec![KeyShape::Unknown; types.len()]),
            types,
        ),
        _ => {
            let mut rest = types;
            let fit = fitting_part(shape, &mut rest).filter(|_| rest.is_empty())?;
            // Alone, a number is written as a string is. So learning which of the two a cache has
            // changes no key, and must not clear it.
            Some(if fit == KeyShape::Integer {
                KeyShape::Text
            } else {
                fit
            })
        }
    }
}

/// Takes the part's columns from the front of `rest`.
fn fitting_part(shape: &KeyShape, rest: &mut &[ColumnType]) -> Option<KeyShape> {
    use KeyShape::{Bool, Enum, Integer, Optional, Struct, Text, Tuple, Unit, Unknown};
    let mut fit = |part| fitting_part(part, rest);
    Some(match shape {
        Unit => Unit,
        Optional(inner) => Optional(Box::new(fit(inner)?)),
        Tuple(parts) => Tuple(parts.iter().map(fit).collect::<Option<_>>()?),
        Struct(fields) => {
            let fields = fields
                .iter()
                .map(|(name, part)| Some((name.clone(), fit(part)?)));
            Struct(fields.collect::<Option<_>>()?)
        }
        _ => match (shape, rest.split_off_first()?) {
            (Unknown | Integer, ColumnType::Integer) => Integer,
            (Unknown | Bool, ColumnType::Bool) | (Bool, ColumnType::Integer) => Bool,
            (Unknown | Text, ColumnType::Text { .. }) | (Text, ColumnType::Integer) => Text,
            (Enum(variants), ColumnType::Text { .. })
                if variants.values().all(|data| *data == Unit) =>
            {
                shape.clone()
            }
            _ => return None,
        },
    })
}

/// Whether a reader's next key may add to this shape in a way that changes a row's keys.
pub(crate) fn can_grow(shape: &KeyShape) -> bool {
    match shape {
        KeyShape::Unknown | KeyShape::Enum(_) | KeyShape::Untagged(_) => true,
        KeyShape::Optional(part) => can_grow(part),
        KeyShape::Tuple(parts) => parts.iter().any(can_grow),
        KeyShape::Struct(fields) => fields.iter().any(|(_, part)| can_grow(part)),
        _ => false,
    }
}
