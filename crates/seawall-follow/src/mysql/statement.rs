//! Tells what a statement in the binlog means for a follower.

#[derive(Debug, PartialEq)]
pub(super) enum Statement<'a> {
    Begin,
    /// A rollback is logged only if it leaves changes behind, so it counts as a commit.
    End,
    /// These three have the id of their XA transaction.
    XaEnd(&'a str),
    XaCommit(&'a str),
    XaRollback(&'a str),
    /// It changes no table but those that it names.
    Definition,
    Harmless,
    /// A write that is logged as a statement may change any table, through a trigger or a view.
    Write,
}

pub(super) fn classify(sql: &str) -> Statement<'_> {
    let sql = without_leading_comments(sql);
    let (first, rest) = split_word(sql);
    let (second, rest) = split_word(rest);
    match (&*first, &*second) {
        ("BEGIN", _) | ("XA", "START") => Statement::Begin,
        ("ROLLBACK", "TO") | ("SET", "PASSWORD" | "DEFAULT") => Statement::Harmless,
        ("COMMIT" | "ROLLBACK", _) => Statement::End,
        ("XA", "END") => Statement::XaEnd(rest),
        ("XA", "COMMIT") => Statement::XaCommit(rest),
        ("XA", "ROLLBACK") => Statement::XaRollback(rest),
        ("ALTER" | "CREATE" | "DROP" | "RENAME" | "REPAIR" | "TRUNCATE", _) => {
            Statement::Definition
        }
        ("ANALYZE" | "FLUSH" | "GRANT" | "OPTIMIZE" | "REVOKE" | "SAVEPOINT", _) => {
            Statement::Harmless
        }
        _ => Statement::Write,
    }
}

/// Whether a definition may have changed the rows of this table.
pub(super) fn concerns(sql: &str, (schema, table): &(String, String)) -> bool {
    let sql = sql.to_lowercase().replace("``", "`");
    let has = |word: &str| {
        let is_letter = |c: char| c.is_alphanumeric() || c == '_';
        let word = word.to_lowercase();
        sql.match_indices(&word).any(|(at, _)| {
            !sql[..at].ends_with(is_letter) && !sql[at + word.len()..].starts_with(is_letter)
        })
    };
    has(table) || has(schema) && (has("database") || has("schema"))
}

fn split_word(sql: &str) -> (String, &str) {
    let (word, rest) = sql.split_at(
        sql.find(|c: char| !c.is_ascii_alphabetic())
            .unwrap_or(sql.len()),
    );
    (word.to_ascii_uppercase(), rest.trim())
}

/// A comment that begins with `/*!` or `/*M!` is run, and stays.
fn without_leading_comments(mut sql: &str) -> &str {
    loop {
        sql = sql.trim_start();
        let end = match sql.as_bytes() {
            [b'/', b'*', b'!', ..] | [b'/', b'*', b'M', b'!', ..] => return sql,
            [b'/', b'*', ..] => "*/",
            [b'#', ..] | [b'-', b'-', ..] => "\n",
            _ => return sql,
        };
        sql = sql.split_once(end).map_or("", |(_, rest)| rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_known_to_be_harmless_counts_as_a_write() {
        assert_eq!(
            classify("/* app */ -- a\n alter table t"),
            Statement::Definition
        );
        assert_eq!(classify("ROLLBACK TO `a`"), Statement::Harmless);
        assert_eq!(
            classify("XA COMMIT X'61',X'',1"),
            Statement::XaCommit("X'61',X'',1")
        );
        for sql in [
            "SELECT `f`()",
            "/*!40000 DELETE FROM t */",
            "SET STATEMENT a=1 FOR UPDATE t",
        ] {
            assert_eq!(classify(sql), Statement::Write);
        }
    }

    #[test]
    fn a_definition_concerns_the_tables_that_it_names() {
        let table = ("shop".to_owned(), "items".to_owned());
        assert!(concerns("TRUNCATE `shop`.`Items`", &table));
        assert!(concerns("DROP DATABASE shop", &table));
        assert!(!concerns("TRUNCATE shop.line_items", &table));
    }
}
