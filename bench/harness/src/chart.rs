//! The ratios to the best peers, as bars on a logarithmic scale.

use crate::Unit;

const WIDTH: f64 = 880.0;
const LINE: f64 = 17.0;
const TOP: f64 = 58.0;
/// Where a ratio of 1 lies, and how far each doubling takes it.
const PAR: f64 = 570.0;
const DOUBLING: f64 = 42.0;
const GRID: [f64; 10] = [0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0];

pub(crate) struct Bar<'a> {
    pub section: &'a str,
    pub label: &'a str,
    pub ratio: f64,
    pub target: Option<f64>,
}

pub(crate) fn draw(bars: &[Bar]) -> String {
    let (mut shapes, mut y) = (Vec::new(), TOP);
    for section in bars.chunk_by(|a, b| a.section == b.section) {
        y += 1.5 * LINE;
        shapes.push(text(10.0, y, r#"font-weight="bold""#, section[0].section));
        for bar in section {
            y += LINE;
            shapes.extend(bar.shapes(y));
        }
    }
    let height = y + LINE;
    let grid = GRID.into_iter().flat_map(|ratio| {
        let colour = if ratio == 1.0 { "#555" } else { "#e4e4e4" };
        let name = if ratio < 1.0 {
            format!("1/{}", 1.0 / ratio)
        } else {
            format!("{ratio}x")
        };
        let x = x_of(ratio);
        [
            rectangle(x - 0.5, TOP, 1.0, y - TOP + 6.0, colour),
            text(x, TOP - 6.0, r#"text-anchor="middle""#, &name),
        ]
    });
    let title = "Seawall over the best peer of each row. Further right is better; a black mark is the target.";
    let backdrop = [
        rectangle(0.0, 0.0, WIDTH, height, "#fff"),
        text(10.0, 22.0, r#"font-size="14""#, title),
    ];
    let body = Vec::from_iter(backdrop.into_iter().chain(grid).chain(shapes)).join("\n");
    let frame =
        format!(r#"viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12""#);
    format!("<svg xmlns=\"http://www.w3.org/2000/svg\" {frame}>\n{body}\n</svg>\n")
}

impl Bar<'_> {
    fn shapes(&self, y: f64) -> impl Iterator<Item = String> {
        let end = x_of(self.ratio);
        let colour = if self.ratio >= 1.0 {
            "#2b7bba"
        } else {
            "#e08214"
        };
        let ratio = Unit::Factor.write(self.ratio);
        let mark = |target| rectangle(x_of(target) - 1.0, y - 12.0, 2.0, 15.0, "#000");
        let shapes = [
            text(22.0, y, "", self.label),
            rectangle(end.min(PAR), y - 10.0, (end - PAR).abs(), 11.0, colour),
            text(WIDTH - 8.0, y, r#"text-anchor="end""#, &ratio),
        ];
        shapes.into_iter().chain(self.target.map(mark))
    }
}

fn x_of(ratio: f64) -> f64 {
    PAR + DOUBLING * ratio.clamp(GRID[0], GRID[GRID.len() - 1]).log2()
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!(r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="{height}" fill="{colour}"/>"#)
}

fn text(x: f64, y: f64, style: &str, words: &str) -> String {
    let words = words
        .replace('`', "")
        .replace('&', "&amp;")
        .replace('<', "&lt;");
    format!(r#"<text x="{x}" y="{y}" {style}>{words}</text>"#)
}
