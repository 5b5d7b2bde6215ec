//! Puts an apostrophe before text that a spreadsheet would take for a formula, a number or a date.

use std::borrow::Cow;

const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];

pub fn guard(text: &str) -> String {
    each_piece(text, |piece, is_at_risk| match is_at_risk {
        true => format!("'{piece}"),
        false => piece.into(),
    })
}

/// Undoes [`guard`], and leaves every other apostrophe.
pub fn unguard(cell: &str) -> Cow<'_, str> {
    if !cell.contains('\'') {
        return cell.into();
    }
    each_piece(cell, |piece, is_at_risk| {
        piece
            .strip_prefix('\'')
            .filter(|_| is_at_risk)
            .unwrap_or(piece)
            .into()
    })
    .into()
}

/// A spreadsheet that expects semicolons between cells begins a cell after each semicolon, even
/// inside our quotes. So each piece between semicolons has to be safe by itself.
fn each_piece(text: &str, change: impl Fn(&str, bool) -> String) -> String {
    let changed = text.split_inclusive(';').map(|piece| {
        // Text that already has such an apostrophe gets another, so that it comes back as it was.
        let bare = piece.trim_start_matches(['\'', '"', ' ']);
        let is_formula = bare.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        change(piece, is_formula || (piece == text && is_value(bare)))
    });
    changed.collect()
}

fn is_value(text: &str) -> bool {
    let is_numeral = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_digit())
            && text
                .chars()
                .all(|c| c.is_ascii_digit() || ".-eE".contains(c))
    };
    let is_date = text.split_at_checked(3).is_some_and(|(month, rest)| {
        MONTHS.contains(&&*month.to_lowercase()) && is_numeral(rest.trim_start_matches('-'))
    });
    is_numeral(text) || is_date || ["true", "false"].contains(&text)
}

#[test]
fn formulas_and_numbers_are_guarded_and_come_back() {
    for text in [
        "=1+1", "@x", "-a", "007", "1e5", "3-4", "dec25", "'=1", "''007",
    ] {
        assert_eq!(guard(text), format!("'{text}"));
        assert_eq!(unguard(&guard(text)), text);
    }
    for text in ["", "'tis", "1a", "a=1", "a;1"] {
        assert_eq!((&*guard(text), &*unguard(text)), (text, text));
    }
    assert_eq!(guard("Sale;=1+1;x"), "Sale;'=1+1;x");
    assert_eq!(unguard("Sale;'=1+1;x"), "Sale;=1+1;x");
}
