//! The tables of `docs/benchmarks.md`, which are the only record of the figures.
//!
//! Each row ends in a comment that names its benchmark, and a run replaces the rows with its name.
//! A table's head is written by hand, and picks the columns. So a new benchmark needs one line in a
//! table: `| <!-- cache/local-hit --> |`. A row that ends in `<!-- headline -->` is a copy of the
//! row with the same label.

use std::fs;

use crate::chart::{self, Bar};
use crate::row::DETAIL;
use crate::{Row, in_repository};

const HEADLINE: &str = "<!-- headline -->";

/// Puts `rows` in the place of those that `benchmark` had, and draws the chart anew.
pub(crate) fn write(benchmark: &str, rows: &[Row]) {
    let path = in_repository("docs/benchmarks.md");
    let Some(page) = replace(&fs::read_to_string(&path).unwrap(), benchmark, rows) else {
        return eprintln!("Not written: no table of docs/benchmarks.md has <!-- {benchmark} -->");
    };
    fs::write(path.with_extension("svg"), chart::draw(&bars(&page))).unwrap();
    fs::write(path, copy_headlines(&page)).unwrap();
}

struct Line<'a> {
    text: &'a str,
    section: &'a str,
    /// The titles of its table, if it is in one.
    columns: Vec<&'a str>,
}

impl<'a> Line<'a> {
    fn cell(&self, column: &str) -> Option<&'a str> {
        let index = self.columns.iter().position(|title| *title == column)?;
        cells(self.text).nth(index)
    }
}

fn lines(page: &str) -> impl Iterator<Item = Line<'_>> {
    let (mut section, mut columns) = ("", Vec::new());
    page.lines().map(move |text| {
        if text.starts_with("##") {
            section = text.trim_start_matches(['#', ' ']);
        }
        if !text.starts_with('|') {
            columns.clear();
        } else if columns.is_empty() {
            columns.extend(cells(text));
        }
        let columns = columns.clone();
        Line {
            text,
            section,
            columns,
        }
    })
}

fn cells(line: &str) -> impl Iterator<Item = &str> {
    line.split_terminator('|').skip(1).map(str::trim)
}

fn replace(page: &str, benchmark: &str, rows: &[Row]) -> Option<String> {
    let tag = format!("<!-- {benchmark} -->");
    let (mut new_page, mut unplaced) = (String::new(), Some(rows));
    for line in lines(page) {
        if !line.text.contains(&tag) {
            new_page += &format!("{}\n", line.text);
            continue;
        }
        for row in unplaced.take().unwrap_or_default() {
            let cells = Vec::from_iter(line.columns.iter().map(|column| row.cell(column)));
            new_page += &format!("| {} {tag} |\n", cells.join(" | "));
        }
    }
    unplaced.is_none().then_some(new_page)
}

fn copy_headlines(page: &str) -> String {
    let copy = |headline: Line| {
        let is_source =
            |line: &Line| !line.text.contains(HEADLINE) && line.cell("") == headline.cell("");
        let Some(source) = (headline.text.contains(HEADLINE))
            .then(|| lines(page).find(is_source))
            .flatten()
        else {
            return format!("{}\n", headline.text);
        };
        let cells = headline.columns.iter().map(|column| {
            let cell = source.cell(column).unwrap_or_default();
            cell.split("<!--").next().unwrap_or_default().trim()
        });
        format!("| {} {HEADLINE} |\n", Vec::from_iter(cells).join(" | "))
    };
    lines(page).map(copy).collect()
}

/// The rows that have a ratio, without their details.
fn bars(page: &str) -> Vec<Bar<'_>> {
    let factor = |cell: Option<&str>| cell?.split_once('x')?.0.parse().ok();
    let rows = lines(page).filter(|line| !line.text.contains(HEADLINE));
    let bars = rows.filter_map(|line| {
        let target = line.cell("Target").filter(|target| target.contains("x:"));
        Some(Bar {
            section: line.section,
            label: line.cell("").filter(|label| !label.starts_with(DETAIL))?,
            ratio: factor(line.cell("Ratio"))?,
            target: factor(target),
        })
    });
    bars.collect()
}

#[test]
fn a_benchmark_replaces_its_own_rows_and_the_chart_has_all() {
    use crate::{SEAWALL, Sheet, Target, Unit};

    let head = "## Hits\n\n| | Seawall | Ratio | Target |\n|---|---|---|---|\n";
    let rest = "| Kept | 1 | 0.5x |  <!-- a/bc --> |\n\nProse.\n";
    let page = format!("{head}| Old <!-- a/b --> |\n| Older <!-- a/b --> |\n{rest}");
    let mut sheet = Sheet::default();
    let row = sheet.row("New", Unit::Count, Target::Times(4.0));
    row.record(SEAWALL, 2.0);
    row.record("peer", 6.0);

    let page = replace(&page, "a/b", &sheet.rows).unwrap();
    let new = "| New | 2 | 3x | 4x: **missed** <!-- a/b --> |\n";
    assert_eq!(page, format!("{head}{new}{rest}"));
    let bars = bars(&page).into_iter();
    let bars = Vec::from_iter(bars.map(|bar| (bar.section, bar.label, bar.ratio, bar.target)));
    assert_eq!(
        bars,
        [("Hits", "New", 3.0, Some(4.0)), ("Hits", "Kept", 0.5, None)]
    );
}

#[test]
fn a_headline_follows_its_row() {
    let rows = "| | Seawall | Ratio |\n| Hit | 2 | 3x <!-- a/b --> |\n";
    let page = |headline| format!("| | Ratio |\n| Hit | {headline} {HEADLINE} |\n\n{rows}");
    assert_eq!(copy_headlines(&page("1x")), page("3x"));
    assert_eq!(bars(&page("3x")).len(), 1);
}
