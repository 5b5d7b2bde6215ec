//! Keeps text from becoming a formula or a number in a spreadsheet, by an apostrophe before it.

use std::borrow::Cow;

pub fn guard(text: &str) -> Cow<'_, str> {
    match is_at_risk(text) {
        true => format!("'{text}").into(),
        false => text.into(),
    }
}

/// Undoes [`guard`], and leaves every other apostrophe.
pub fn unguard(cell: &str) -> &str {
    let guarded = cell.strip_prefix('\'').filter(|text| is_at_risk(text));
    guarded.unwrap_or(cell)
}

fn is_at_risk(text: &str) -> bool {
    // What looks guarded is guarded again, so that it comes back as it was.
    let text = text.trim_start_matches('\'');
    let is_numeral = |c: char| c.is_ascii_digit() || ".-eE".contains(c);
    text.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || (text.starts_with(|c: char| c.is_ascii_digit()) && text.chars().all(is_numeral))
}

#[test]
fn formulas_and_numbers_are_guarded_and_come_back() {
    for text in ["=1+1", "@x", "-a", "007", "1e5", "3-4", "'=1", "''007"] {
        assert_eq!(guard(text), format!("'{text}"));
        assert_eq!(unguard(&guard(text)), text);
    }
    for text in ["", "'tis", "1a", "a=1"] {
        assert_eq!((&*guard(text), unguard(text)), (text, text));
    }
}
