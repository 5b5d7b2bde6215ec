//! The syntax of a text form, read leniently: with spaces, either kind of quotes, or brackets.

/// Deeper nesting is refused, so that no input overflows the stack.
const MAX_DEPTH: usize = 64;

/// A key or a part of one, before it is known which type it has.
pub(super) enum Part<'a> {
    /// Text without quotes, trimmed. It is empty for a skipped field.
    Word(&'a str),
    /// Text whose quotes have been removed.
    Quoted(String),
    /// Parts in parentheses, after the name of an enum's variant or nothing.
    List(&'a str, Vec<Self>),
}

impl<'a> Part<'a> {
    pub(super) fn parse(mut text: &'a str) -> Option<Self> {
        let part = Self::read(&mut text, 0)?;
        text.trim().is_empty().then_some(part)
    }

    pub(super) fn text(&self) -> Option<&str> {
        match self {
            Self::Word(text) => Some(text),
            Self::Quoted(text) => Some(text),
            Self::List(..) => None,
        }
    }

    fn read(rest: &mut &'a str, depth: usize) -> Option<Self> {
        let text = rest.trim_start();
        if let Some(quote) = text.chars().next().filter(|c| matches!(c, '"' | '\'')) {
            *rest = &text[1..];
            return unquote(rest, quote).map(Self::Quoted);
        }
        let end = text.find(['(', ')', '[', ']', ',']).unwrap_or(text.len());
        let word = text[..end].trim_end();
        *rest = &text[end..];
        let close = match () {
            () if skip(rest, '(') => ')',
            () if skip(rest, '[') => ']',
            () => return Some(Self::Word(word)),
        };
        let mut parts = Vec::new();
        while !skip(rest, close) {
            if depth == MAX_DEPTH || !(parts.is_empty() || skip(rest, ',')) {
                return None;
            }
            parts.push(Self::read(rest, depth + 1)?);
        }
        Some(Self::List(word, parts))
    }
}

fn skip(rest: &mut &str, sign: char) -> bool {
    let after = rest.trim_start().strip_prefix(sign);
    *rest = after.unwrap_or(rest);
    after.is_some()
}

/// Reads up to the closing quote. A quote inside is doubled, as in SQL, or follows a backslash.
fn unquote(rest: &mut &str, quote: char) -> Option<String> {
    let (mut text, mut chars) = (String::new(), rest.chars());
    loop {
        text.push(match chars.next()? {
            // `\n` is a line break in JSON and two characters in SQL, so it is refused.
            '\\' => chars.next().filter(|&c| c == quote || c == '\\')?,
            c if c != quote => c,
            _ if chars.as_str().starts_with(quote) => chars.next()?,
            _ => break,
        });
    }
    *rest = chars.as_str();
    Some(text)
}
