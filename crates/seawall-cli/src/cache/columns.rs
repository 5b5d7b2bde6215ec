//! The ways in which a line can be split into columns, and what each column can stand for.

/// Database clients and spreadsheets write these between columns.
const DELIMITERS: [char; 5] = ['\t', '|', '│', ',', ';'];
const BORDERS: [char; 2] = ['|', '│'];

pub type Row = Vec<String>;

/// Joining files leaves byte order marks in the middle of the input.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

/// Every way to read the line as a row, beginning with the whole line as one column.
pub fn rows(line: &str) -> Vec<Row> {
    let mut rows = vec![vec![line.to_owned()]];
    let line = match without_borders(line) {
        Some(inside) => {
            rows.push(vec![inside.to_owned()]);
            inside
        }
        None => line,
    };
    // A text form with a mistake in it must not pass for a row of strings.
    if trim(line).starts_with('(') {
        return rows;
    }
    for delimiter in DELIMITERS.into_iter().filter(|&d| line.contains(d)) {
        rows.push(line.split(delimiter).map(str::to_owned).collect());
        if line.contains('"') {
            rows.extend(csv_row(line, delimiter));
        }
    }
    if !line.contains(DELIMITERS) && trim(line).contains(' ') {
        rows.push(line.split_whitespace().map(str::to_owned).collect());
    }
    rows
}

fn without_borders(line: &str) -> Option<&str> {
    trim(line).strip_prefix(BORDERS)?.strip_suffix(BORDERS)
}

fn csv_row(line: &str, delimiter: char) -> Option<Row> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .delimiter(u8::try_from(delimiter).ok()?)
        .from_reader(line.as_bytes());
    let record = reader.records().next()?.ok()?;
    Some(record.iter().map(str::to_owned).collect())
}

/// What a column can stand for, with `None` for NULL. Spaces, quotes and backslashes may belong to
/// the value or to the program that printed it, so it is given both with and without them.
pub fn values(column: &str) -> Vec<Option<String>> {
    let trimmed = trim(column);
    let mut texts = vec![column.to_owned(), trimmed.to_owned()];
    for quote in ["\"", "'"] {
        if let Some(inside) = (trimmed.strip_prefix(quote)).and_then(|t| t.strip_suffix(quote)) {
            texts.push(inside.replace(&quote.repeat(2), quote));
            texts.push(unescape(inside));
        }
    }
    if trimmed.contains('\\') {
        texts.push(unescape(column));
        texts.extend(serde_json::from_str::<String>(trimmed).ok());
    }
    texts.dedup();
    let null = matches!(trimmed, "" | "NULL" | "\\N").then_some(None);
    texts.into_iter().map(Some).chain(null).collect()
}

/// Undoes the escapes of `mysql --batch` and of PostgreSQL's `COPY`.
fn unescape(text: &str) -> String {
    let (mut plain, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        plain.push(match (c == '\\').then(|| chars.next()).flatten() {
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('0') => '\0',
            escaped => escaped.unwrap_or(c),
        });
    }
    plain
}
