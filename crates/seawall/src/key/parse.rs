//! Finds the text forms that typed text can mean, given the shape of the keys.

use super::notation::Part;
use super::{KeyShape, MAX_KEY_BYTES};

/// Input that could mean more keys than this is taken to mean none.
const MOST_KEYS: usize = 1024;
pub(super) const NONE: &str = "()";
pub(super) const NAME_SEPARATORS: [char; 3] = ['_', '-', ' '];

impl KeyShape {
    /// The text forms of the keys of this shape that `text` can mean. There are none if it cannot
    /// be such a key.
    ///
    /// A key that is just a string, or whose shape is unknown, is taken as it is. Any other may
    /// differ from its text form in spaces, quotes, and the spelling of numbers and booleans.
    ///
    /// ```
    /// use seawall::KeyShape::{Integer, Text, Tuple};
    ///
    /// let shape = Tuple(vec![Integer, Text]);
    /// assert_eq!(shape.parse_text("(07, 'en')"), [r#"(7,"en")"#]);
    /// assert!(shape.parse_text("(en, 7)").is_empty());
    /// ```
    pub fn parse_text(&self, text: &str) -> Vec<String> {
        possible(match self {
            Self::Unknown | Self::Text => vec![text.to_owned()],
            Self::Untagged(all) => all.values().flat_map(|v| v.parse_text(text)).collect(),
            _ => Part::parse(text).map_or_else(Vec::new, |part| self.fit(&part)),
        })
    }

    pub(super) fn parts(&self) -> Option<Vec<&Self>> {
        match self {
            Self::Unit => Some(Vec::new()),
            Self::Tuple(parts) => Some(parts.iter().collect()),
            Self::Struct(fields) => Some(fields.iter().map(|(_, part)| part).collect()),
            _ => None,
        }
    }

    /// The forms that a part can have inside a key, where strings are quoted.
    pub(super) fn fit(&self, part: &Part<'_>) -> Vec<String> {
        match (self, part) {
            (Self::Integer, _) => Vec::from_iter(part.text().and_then(integer)),
            (Self::Bool, _) => Vec::from_iter(part.text().and_then(boolean)),
            (Self::Text, _) | (Self::Unknown, Part::Quoted(_)) => {
                Vec::from_iter(part.text().map(quote))
            }
            (Self::Unknown, Part::Word(word)) => vec![(*word).to_owned()],
            (Self::Unknown, Part::List(label, parts)) => {
                join(label, parts.iter().map(|part| self.fit(part)))
            }
            (Self::List(item), Part::List("", parts)) => {
                join("", parts.iter().map(|part| item.fit(part)))
            }
            (Self::Optional(inner), _) => fit_optional(inner, part),
            (Self::Enum(variants), _) => {
                let fit = |(name, data): (&String, &Self)| data.fit_variant(name, part);
                variants.iter().flat_map(fit).collect()
            }
            (_, Part::List("", parts)) => self.fit_parts("", parts),
            _ => Vec::new(),
        }
    }

    fn fit_variant(&self, name: &str, part: &Part<'_>) -> Vec<String> {
        match (self, part) {
            (_, Part::List(label, parts)) if *self != Self::Unit && is_same_name(label, name) => {
                self.fit_parts(name, parts)
            }
            (Self::Unit, _) if part.text().is_some_and(|text| is_same_name(text, name)) => {
                vec![name.to_owned()]
            }
            _ => Vec::new(),
        }
    }

    fn fit_parts(&self, label: &str, parts: &[Part<'_>]) -> Vec<String> {
        let is_struct = matches!(self, Self::Struct(_));
        let fit = |(shape, part): (&Self, &Part<'_>)| {
            let mut forms = shape.fit(part);
            // A struct may skip a field that is empty. A missing number is more likely a mistake.
            if is_struct && matches!(part, Part::Word("")) && *shape != Self::Integer {
                forms.push(String::new());
            }
            possible(forms)
        };
        match self.parts() {
            Some(shapes) if shapes.len() == parts.len() => {
                join(label, shapes.into_iter().zip(parts).map(fit))
            }
            Some(shapes) if is_struct && shapes.len() == 1 && parts.is_empty() => {
                self.fit_parts(label, &[Part::Word("")])
            }
            _ => Vec::new(),
        }
    }
}

/// The parentheses of an option may be left out, and `None` may be spelled as in Rust, JSON or SQL.
fn fit_optional(inner: &KeyShape, part: &Part<'_>) -> Vec<String> {
    let mut forms = match part {
        Part::List("", parts) if parts.is_empty() => return vec![NONE.to_owned()],
        Part::List("" | "Some", parts) if parts.len() == 1 => join("", [inner.fit(&parts[0])]),
        _ => Vec::new(),
    };
    if forms.is_empty() {
        forms = join("", [inner.fit(part)]);
    }
    if matches!(part, Part::Word("" | "None" | "null" | "NULL")) {
        forms.extend([NONE.to_owned(), String::new()]);
    }
    forms
}

fn join(label: &str, parts: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    try_join(label, parts).unwrap_or_default()
}

/// Each list that has one of the forms of each part, or `None` if there are too many.
pub(super) fn try_join(
    label: &str,
    parts: impl IntoIterator<Item = Vec<String>>,
) -> Option<Vec<String>> {
    let mut lists = vec![format!("{label}(")];
    for (index, forms) in parts.into_iter().enumerate() {
        if lists.len() * forms.len() > MOST_KEYS {
            return None;
        }
        let comma = if index == 0 { "" } else { "," };
        let extend = |list| forms.iter().map(move |form| format!("{list}{comma}{form}"));
        lists = lists.iter().flat_map(extend).collect();
    }
    Some(lists.into_iter().map(|list| list + ")").collect())
}

/// Leaves out repeats, and forms that are too long for any key.
pub(super) fn possible(mut forms: Vec<String>) -> Vec<String> {
    forms.retain(|form| form.len() <= MAX_KEY_BYTES);
    forms.sort_unstable();
    forms.dedup();
    forms
}

fn integer(text: &str) -> Option<String> {
    let text = text.trim();
    let signed = text.parse::<i128>().map(|number| number.to_string());
    let unsigned = |_| text.parse::<u128>().map(|number| number.to_string());
    signed.or_else(unsigned).ok()
}

fn boolean(text: &str) -> Option<String> {
    match &*text.trim().to_ascii_lowercase() {
        "true" | "t" | "1" => Some(true.to_string()),
        "false" | "f" | "0" => Some(false.to_string()),
        _ => None,
    }
}

fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// A database's `in_stock` is `InStock` in Rust, unless serde renames it.
fn is_same_name(a: &str, b: &str) -> bool {
    let letters = |name: &str| name.replace(NAME_SEPARATORS, "").to_lowercase();
    letters(a) == letters(b)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[derive(serde::Serialize, Clone)]
    enum Owner {
        NoOne,
        Shop(u8),
    }

    #[derive(serde::Serialize)]
    struct Page {
        #[serde(skip_serializing_if = "Option::is_none")]
        before: Option<String>,
        nested: Option<Option<(u8, bool)>>,
        words: Vec<String>,
        counts: BTreeMap<String, i8>,
        owner: Owner,
    }

    #[test]
    fn every_text_form_is_read_as_itself() {
        let mut random = fastrand::Rng::with_seed(1);
        let word = |random: &mut fastrand::Rng| -> String {
            let signs = ['"', '\'', '\\', ',', '(', ')', '[', ' ', 'é'];
            let length = random.usize(..4);
            (0..length).map(|_| random.choice(signs).unwrap()).collect()
        };
        let mut shape = KeyShape::Unknown;
        for _ in 0..5000 {
            let page = Page {
                before: random.bool().then(|| word(&mut random)),
                nested: random.bool().then(|| random.bool().then_some((1, true))),
                words: (0..random.u8(..3)).map(|_| word(&mut random)).collect(),
                counts: BTreeMap::from([(word(&mut random), random.i8(..))]),
                owner: random.choice([Owner::NoOne, Owner::Shop(1)]).unwrap(),
            };
            let own = KeyShape::of_key_or_text(&page);
            shape = shape.merge(&own).unwrap();
            let text = String::from_utf8(crate::key::text(&page).unwrap().to_vec()).unwrap();
            assert!(shape.parse_text(&text).contains(&text), "{text} as {shape}");
        }
    }

    #[test]
    fn what_cannot_be_a_key_gives_none() {
        let (shape, deep) = (KeyShape::of_key(&(1, "a")), "(".repeat(16_000));
        for text in ["", "7", "(7", "(7,\"a", "(7,a,b)", "(,a)", "(7,a)x", &deep] {
            assert_eq!(shape.parse_text(text), [""; 0], "{text}");
        }
    }
}
