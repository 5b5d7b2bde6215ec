//! Finds the text forms that a row's columns can mean, given the shape of the keys.

use super::KeyShape;
use super::notation::Part;
use super::parse::{NAME_SEPARATORS, NONE, possible, try_join};

/// The text forms of the values for which a struct's field is commonly skipped.
const DEFAULTS: [&str; 4] = [NONE, "\"\"", "0", "false"];

/// Each value that a column may stand for, with `None` for NULL.
type Column<S> = Vec<Option<S>>;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// A person or a script, so a value that doesn't fit is probably a mistake.
    Typed,
    /// A table, so every value is right, however little is known of it.
    Stored,
}

impl KeyShape {
    /// The text forms of the keys of this shape that a row can mean, which has one column for each
    /// part of the key. A column lists each value that it may stand for, with `None` for NULL.
    /// There are none if the row cannot be such a key, or could be over 1,024 of them.
    ///
    /// A struct's field that is `None`, empty, 0 or false is also taken to be skipped.
    ///
    /// ```
    /// use seawall::KeyShape::{Integer, Text, Tuple};
    ///
    /// let row = [vec![Some("7")], vec![Some("en")]];
    /// assert_eq!(Tuple(vec![Integer, Text]).parse_columns(&row), [r#"(7,"en")"#]);
    /// ```
    pub fn parse_columns<S: AsRef<str>>(&self, columns: &[Vec<Option<S>>]) -> Vec<String> {
        self.row_forms(columns, Source::Typed).unwrap_or_default()
    }

    /// As [`parse_columns`](Self::parse_columns), for a row that comes from the database and so has
    /// no mistakes. It also guesses the name of an enum's variant that no key has had yet, which a
    /// gate must still learn. It returns `None` if the row could be over 1,024 keys.
    ///
    /// ```
    /// use seawall::KeyShape::Enum;
    ///
    /// let keys = Enum([].into()).parse_stored_columns(&[vec![Some("in_stock")]]);
    /// assert_eq!(keys.unwrap(), ["InStock", "in_stock"]);
    /// ```
    pub fn parse_stored_columns<S: AsRef<str>>(
        &self,
        columns: &[Vec<Option<S>>],
    ) -> Option<Vec<String>> {
        self.row_forms(columns, Source::Stored)
    }

    fn row_forms<S: AsRef<str>>(&self, row: &[Column<S>], source: Source) -> Option<Vec<String>> {
        Some(possible(match (self, row) {
            (Self::Untagged(variants), _) => {
                let forms = variants.values().map(|shape| shape.row_forms(row, source));
                forms.collect::<Option<Vec<_>>>()?.concat()
            }
            (Self::Unknown | Self::Text, [column]) => texts(column).map(str::to_owned).collect(),
            _ if row.len() == self.width() => self.part_forms(row, source)?,
            _ => Vec::new(),
        }))
    }

    /// How many columns a part of this shape takes.
    fn width(&self) -> usize {
        match (self, self.parts()) {
            (_, Some(parts)) => parts.into_iter().map(Self::width).sum(),
            (Self::Optional(inner), _) => inner.width(),
            _ => 1,
        }
    }

    /// The forms that a part can have inside a key. It is given as many columns as it takes.
    fn part_forms<S: AsRef<str>>(
        &self,
        mut columns: &[Column<S>],
        source: Source,
    ) -> Option<Vec<String>> {
        if let Some(shapes) = self.parts() {
            let forms = shapes.into_iter().map(|shape| {
                let own = columns.split_off(..shape.width())?;
                match self {
                    Self::Struct(_) => shape.field_forms(own, source),
                    _ => shape.part_forms(own, source),
                }
            });
            return try_join("", forms.collect::<Option<Vec<_>>>()?);
        }
        let mut forms = match self {
            Self::Optional(inner) => try_join("", [inner.part_forms(columns, source)?])?,
            _ => Vec::new(),
        };
        if let [column] = columns {
            forms.extend(texts(column).flat_map(|text| self.value_forms(text, source)));
        }
        let may_be_none = matches!(self, Self::Optional(_) | Self::Unknown);
        if may_be_none && columns.iter().flatten().any(Option::is_none) {
            forms.push(NONE.to_owned());
        }
        Some(possible(forms))
    }

    /// The shape does not show whether serde skips a field, which leaves its text empty.
    fn field_forms<S: AsRef<str>>(
        &self,
        columns: &[Column<S>],
        source: Source,
    ) -> Option<Vec<String>> {
        let mut forms = self.part_forms(columns, source)?;
        let is_null = forms.is_empty() && source == Source::Stored;
        if is_null || forms.iter().any(|form| DEFAULTS.contains(&&**form)) {
            forms.push(String::new());
        }
        Some(forms)
    }

    fn value_forms(&self, text: &str, source: Source) -> Vec<String> {
        let mut forms = self.fit(&Part::Quoted(text.to_owned()));
        match (source, self) {
            (Source::Typed, _) if forms.is_empty() => return self.parse_text(text),
            (Source::Stored, Self::Enum(_)) => forms.extend([text.to_owned(), pascal_case(text)]),
            // Where a boolean is a number, as in MySQL, any but 0 is true.
            (Source::Stored, Self::Bool) if forms.is_empty() => forms.push(true.to_string()),
            _ => {}
        }
        forms
    }
}

fn texts<S: AsRef<str>>(column: &Column<S>) -> impl Iterator<Item = &str> {
    column.iter().flatten().map(S::as_ref)
}

fn pascal_case(name: &str) -> String {
    let mut text = String::new();
    for mut letters in name.split(NAME_SEPARATORS).map(str::chars) {
        text.extend(letters.next().into_iter().flat_map(char::to_uppercase));
        text.extend(letters.flat_map(char::to_lowercase));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(serde::Serialize)]
    enum Owner {
        NoOne,
    }

    #[derive(serde::Serialize)]
    struct Page {
        shop: u8,
        title: &'static str,
    }

    fn row<const N: usize>(values: [Option<&str>; N]) -> [Column<&str>; N] {
        values.map(|value| vec![value])
    }

    #[test]
    fn a_row_gives_the_key_that_its_columns_make() {
        let shape = KeyShape::of_key_or_text(&(1, ("a", true), Some(1), Owner::NoOne));
        let row = |id, last| row([id, Some("e\"n"), Some("t"), last, Some("no_one")]);
        let keys = shape.parse_columns(&row(Some("+07"), Some("5")));
        assert_eq!(keys, [r#"(7,("e\"n",true),(5),NoOne)"#]);
        let keys = shape.parse_columns(&row(Some("7"), None));
        assert_eq!(keys, [r#"(7,("e\"n",true),(),NoOne)"#]);
        assert_eq!(shape.parse_columns(&row(None, None)), [""; 0]);
        assert_eq!(shape.parse_columns(&row(Some("7"), None)[..4]), [""; 0]);
    }

    #[test]
    fn an_optional_tuple_takes_a_column_for_each_part() {
        let shape = KeyShape::of_key_or_text(&Some((1, 2)));
        assert_eq!(
            shape.parse_columns(&row([Some("1"), Some("2")])),
            ["((1,2))"]
        );
        assert_eq!(shape.parse_columns(&row([Some("1"), None])), ["()"]);
    }

    #[test]
    fn a_field_with_a_default_value_may_be_skipped() {
        let shape = KeyShape::of_key_or_text(&Page { shop: 1, title: "" });
        let keys = shape.parse_columns(&row([Some("0"), Some("")]));
        assert_eq!(keys, [r#"(,"")"#, "(,)", r#"(0,"")"#, "(0,)"]);
    }

    #[test]
    fn what_is_a_mistake_when_typed_is_a_key_when_stored() {
        let page = KeyShape::of_key_or_text(&Page { shop: 1, title: "" });
        let owner = KeyShape::of_key_or_text(&Some(Owner::NoOne));
        for (shape, row, key) in [
            (page, &row([None, Some("a")])[..], r#"(,"a")"#),
            (owner, &row([Some("SOME-ONE")]), "(SomeOne)"),
            (KeyShape::Bool, &row([Some("2")]), "true"),
        ] {
            assert_eq!(shape.parse_columns(row), [""; 0]);
            let keys = shape.parse_stored_columns(row).unwrap();
            assert!(keys.contains(&key.to_owned()), "{keys:?}");
        }
    }

    #[test]
    fn too_many_keys_are_told_from_none() {
        let shape = KeyShape::of_key_or_text(&Some(["a"; 11]));
        let row = vec![vec![Some("a"), Some("A")]; 11];
        assert_eq!(shape.parse_stored_columns(&row), None);
        assert_eq!(shape.parse_stored_columns(&row[1..]), Some(Vec::new()));
    }
}
