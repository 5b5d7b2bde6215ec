//! Files that are easy to misread. No row, link or part of a cell may vanish unreported.

use crate::fixture::{Database, Engine, Run};

/// What the import did, and each stored link as `domain/slug|target|title|group|visits`.
fn import(file: &str) -> (Run, Vec<String>) {
    let database = Database::start(Engine::Sqlite);
    let run = database.import(file, &[]);
    let export = database.run(&["export"]).ok();
    let link = |row: csv::StringRecord| {
        let fields = [&row[1], &row[2], &row[3], &row[4], &row[8]];
        format!("{}/{}", &row[0], fields.join("|"))
    };
    let rows = csv::Reader::from_reader(export.as_bytes()).into_records();
    (run, rows.map(|row| link(row.unwrap())).collect())
}

#[track_caller]
fn gives(file: &str, links: &[&str]) -> String {
    let (run, stored) = import(file);
    assert!(run.succeeded, "{run:?}");
    assert_eq!(stored, links);
    run.err
}

#[test]
fn mysql_batch_output_has_escapes_and_no_quoting() {
    gives(
        "keyword\turl\ttitle\tclicks\n\
         c\thttps://www.example.com/c\t\"Hello” she said\t7\n\
         d\thttps://www.example.com/d\t27\" screen\t8\n\
         b\thttps://www.example.com/b\tNULL\t6\n\
         NULL\thttps://www.example.com/n\t\"Quoted\"\t1\n\
         e\thttps://www.example.com/e\tone\\ntwo C:\\\\new\t2\n\
         f\thttps://www.example.com/f\t27\"\t3\n",
        &[
            "/c|https://www.example.com/c|\"Hello” she said||7",
            "/d|https://www.example.com/d|27\" screen||8",
            "/b|https://www.example.com/b|||6",
            "/NULL|https://www.example.com/n|\"Quoted\"||1",
            "/e|https://www.example.com/e|one two C:\\new||2",
            "/f|https://www.example.com/f|27\"||3",
        ],
    );
}

#[test]
fn a_carriage_return_in_mysql_batch_output_is_text() {
    let file = "keyword\turl\ttitle\tclicks\na\ttel:1\tone two\t7\nb\ttel:2\tB\t8\n";
    let with_cr = file.replace(' ', "\r");
    let (with_crlf_ends, with_cr_ends) = (with_cr.replace('\n', "\r\n"), file.replace('\n', "\r"));
    for file in [with_cr, with_crlf_ends, with_cr_ends] {
        gives(&file, &["/a|tel:1|one two||7", "/b|tel:2|B||8"]);
    }
}

#[test]
fn stray_quotes_around_a_contact_are_refused() {
    for target in ["mailto:a@x.example", "tel:1", "sms:1"] {
        let (run, stored) = import(&format!(
            "slug,title,target\na,\"Hi,{target}\nb,27\",tel:2\nz,,tel:3\n"
        ));
        run.fails_with("line 2: refused: a quote is left open");
        assert_eq!(stored, ["/z|tel:3|||0"]);
    }
}

#[test]
fn a_link_that_a_file_repeats_is_named() {
    let bitly =
        "link,Custom Link,long_url,clicks\nbit.ly/a,bit.ly/go,tel:1,1\nbit.ly/go,,tel:1,500\n";
    let merged = "link,long_url,clicks\na.example/go,tel:1,1\nb.example/go,tel:1,500\n";
    for (file, options, label) in [
        (bitly, &[][..], "bit.ly/go"),
        (merged, &["--domain="], "/go"),
    ] {
        let database = Database::start(Engine::Sqlite);
        // The second real run finds every link stored, and still names only the repeated one.
        for options in [&[options, &["--dry-run"]].concat()[..], options, options] {
            let run = database.import(file, options);
            assert!(run.succeeded, "{run:?}");
            let remark = format!("line 3: {label} came earlier in the file, so this row's count");
            assert!(run.err.contains(&remark), "{run:?}");
            assert_eq!(run.err.matches("came earlier").count(), 1, "{run:?}");
        }
    }
}

#[test]
fn a_custom_link_may_be_any_word() {
    let notes = gives(
        "slug,Custom Links,target\na,never none never,tel:1\nb,N/A None,tel:2\n",
        &[
            "/a|tel:1|||0",
            "/never|tel:1|||0",
            "/none|tel:1|||0",
            "/b|tel:2|||0",
        ],
    );
    assert!(
        notes.ends_with("line 3: \"N/A\" is taken to mean no custom link\n"),
        "{notes}"
    );
    assert!(!notes.contains("line 2"), "{notes}");
}

#[test]
fn a_stray_quote_is_text_with_any_separator() {
    let file = "slug,target,title,visits\n\
        a,https://to.example/a,\"Hello” she said,1\n\
        b,https://to.example/b,27\" screen,2\n\
        c,https://to.example/c,\"Hi\" he said,3\n\
        d,https://to.example/d, \"two\nlines\" ,4\n";
    for separator in [",", ";", "\t", "|"] {
        gives(
            &file.replace(',', separator),
            &[
                "/a|https://to.example/a|\"Hello” she said||1",
                "/b|https://to.example/b|27\" screen||2",
                "/c|https://to.example/c|\"Hi\" he said||3",
                "/d|https://to.example/d|two lines||4",
            ],
        );
    }
}

#[test]
fn a_row_that_has_two_readings_is_refused() {
    let last = "z,https://to.example/z,,9\n";
    for (rows, cause) in [
        (
            "a,https://to.example/,\"Hi,1\nb,https://to.example/,27\",2\n",
            "down to line 3",
        ),
        (
            "a,https://to.example/,\"Hi\nb,mailto:b@to.example,27\"\n",
            "down to line 3",
        ),
        ("a,https://to.example/,\"Hi, you,1\n", "begins with a quote"),
    ] {
        let (run, stored) = import(&format!("slug,target,title,visits\n{rows}{last}"));
        run.fails_with(cause);
        assert_eq!(stored, ["/z|https://to.example/z|||9"]);
    }
    let (run, _) = import("slug,target,title\na,https://to.example/,\"Cut in the mid");
    run.fails_with("ends in the middle");
    let (run, _) = import(&format!(
        "a,https://to.example/\nslug,target,title,visits\n{last}"
    ));
    run.fails_with("line 1: refused: it is above the header");
    let (run, _) = import("shortUrl,longUrl\nhttps://s.example/go?id=7,https://to.example/\n");
    run.fails_with("has a query");
}

#[test]
fn every_custom_link_of_a_bitly_row_is_kept() {
    let launch = |link: &str| format!("{link}|https://www.example.com/launch|||0");
    let [own, custom, other] = ["bit.ly/3abc", "go.example.org/launch", "bit.ly/go"].map(launch);
    gives(
        "Bitlink,Custom Bitlink,Long URL\n\
         bit.ly/3abc,go.example.org/launch,https://www.example.com/launch\n",
        &[&own, &custom],
    );
    gives(
        "link,Custom Link 1,custom_bitlinks,long_url\n\
         bit.ly/3abc,go.example.org/launch,\"[\"\"bit.ly/go\"\", \"\"bit.ly/3abc\"\"]\",https://www.example.com/launch\n",
        &[&own, &custom, &other],
    );
}

#[test]
fn dub_and_older_shlink_exports_are_read() {
    gives(
        "Short link,Destination URL,Clicks,Created at\n\
         https://go.example.org/a,https://www.example.com/,12,2026-01-01T10:00:00.000Z\n",
        &["go.example.org/a|https://www.example.com/|||12"],
    );
    let notes = gives(
        "\"createdAt\",\"shortUrl\",\"longUrl\",\"title\",\"tags\",\"visits\"\n\
         \"2022-03-05T09:15:00+01:00\",\"https://go.example.org/a\",\"https://www.example.com/\",\"\",\"shop,mail\",4\n",
        &["go.example.org/a|https://www.example.com/||shop|4"],
    );
    assert!(notes.contains("line 2: a link has one group"), "{notes}");
}

#[test]
fn all_that_is_left_out_is_named() {
    let notes = gives(
        "[My links]\nslug,,target\na,note,https://to.example/a\n\
         target,owner,slug\nhttps://to.example/b,me,b\n",
        &["/a|https://to.example/a|||0", "/b|https://to.example/b|||0"],
    );
    let expected =
        "line 1: skipped, as it is above the header\ncolumns not kept: number 2, \"owner\"\n";
    assert!(notes.ends_with(expected), "{notes}");

    let json =
        r#"[{"address": "a", "target": "tel:1"}, {"address": "b", "target": "tel:2", "x": 1}]"#;
    let notes = gives(json, &["/a|tel:1|||0", "/b|tel:2|||0"]);
    assert!(notes.ends_with("columns not kept: \"x\"\n"), "{notes}");
}

#[test]
fn a_file_of_another_format_is_called_by_its_name() {
    for (file, cause) in [
        (
            "-- MySQL dump\nDROP TABLE IF EXISTS `yourls_url`;\n",
            "line 2 shows that it is a SQL dump",
        ),
        (
            "INSERT INTO t (`id`, `keyword`, `url`, `ip`) VALUES\n",
            "a SQL dump",
        ),
        (
            "COPY public.links (id, address, target, banned) FROM stdin;\n",
            "a SQL dump",
        ),
        (
            "HTTP/1.1 200 OK\n\n{\"total\": 0, \"data\": []}",
            "line 3 shows that it is JSON",
        ),
        (
            "Warning: old\n[\n  {\"address\": \"a\"}\n]",
            "line 2 shows that it is JSON",
        ),
        ("<!DOCTYPE html>\n<title>Sign in</title>", "HTML"),
    ] {
        import(file).0.fails_with(cause);
    }
}
