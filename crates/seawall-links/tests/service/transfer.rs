//! `import` and `export`.

use crate::fixture::{Database, Engine};

const HEADER: &str =
    "\u{feff}domain,slug,target,title,group,enabled,expires_at,created_at,visits\n";

fn empty() -> Database {
    Database::start(Engine::Sqlite)
}

/// The export's rows, without their quotes.
fn stored(database: &Database) -> Vec<String> {
    let export = database.run(&["export"]).ok();
    let rows = export.strip_prefix(HEADER).unwrap().lines();
    rows.map(|row| row.replace('"', "")).collect()
}

fn imported(file: impl AsRef<[u8]>, options: &[&str]) -> Vec<String> {
    let database = empty();
    database.import(file, options).ok();
    stored(&database)
}

#[test]
fn shlink_keeps_domains_dates_and_counts() {
    let file = "createdAt,domain,shortCode,shortUrl,longUrl,title,tags,visits\n\
        2023-04-01T10:00:00+02:00,DEFAULT,aB1,https://s.example/base/aB1,https://to.example/#x,Café,food|town,12\n";
    let rest = "aB1,https://to.example/#x,Café,food,true,,2023-04-01T08:00:00Z,12";
    assert_eq!(
        imported(file.replace("/base", ""), &[]),
        [format!("s.example,{rest}")]
    );
    let changed_slug = file.replace(",aB1,", ",1E5,");
    empty()
        .import(changed_slug, &[])
        .fails_with("short URL's path");
    assert_eq!(imported(file, &["--domain", ""]), [format!(",{rest}")]);
}

#[test]
fn yourls_takes_a_time_zone_and_leaves_addresses_out() {
    let database = empty();
    let file = "keyword,url,title,timestamp,ip,clicks\n0042,https://to.example/,,2022-07-01 12:00:00,192.0.2.7,5\n";
    let run = database.import(file, &["--time-zone", "Europe/Berlin"]);
    assert!(run.err.ends_with("columns not kept: \"ip\"\n"));
    assert_eq!(
        stored(&database),
        [",'0042,https://to.example/,,,true,,2022-07-01T10:00:00Z,5"]
    );
    let plugin = imported("source,target,hits\n/menu/,https://to.example/,3\n", &[]);
    assert!(plugin[0].starts_with(",menu,") && plugin[0].ends_with(",3"));
}

#[test]
fn both_of_a_bitly_rows_links_work_and_its_count_stands_once() {
    let file = "Link,Custom Link,Date created,Title,Destination URL,Engagements,Status\n\
        b.example/9zQ,https://b.example/fair,2024-05-06T07:08:09+0000,Fair,https://to.example/,\"1,200\",Active\n";
    let row = |slug, visits| {
        format!("b.example,{slug},https://to.example/,Fair,,true,,2024-05-06T07:08:09Z,{visits}")
    };
    assert_eq!(imported(file, &[]), [row("9zQ", 1200), row("fair", 0)]);
}

#[test]
fn kutts_banned_and_protected_links_are_disabled() {
    let link = |slug, more| {
        format!(
            r#"{{"address": "{slug}", "target": "https://to.example/", "domain": null, {more},
                "link": "https://k.example/{slug}", "created_at": "2025-01-02T03:04:05.678Z"}}"#
        )
    };
    let links = [
        link(
            "open",
            r#""password": false, "expire_in": "2099-01-01T00:00:00Z", "visit_count": 8"#,
        ),
        link("secret", r#""password": true"#),
        link("spam", r#""banned": true"#),
    ];
    let database = empty();
    let run = database.import(
        format!("{{\"total\": 3, \"data\": [\n{}]}}", links.join(",\n")),
        &[],
    );
    assert!(
        run.err.contains("line 6: disabled, as it was banned"),
        "{run:?}"
    );
    let rows = stored(&database);
    assert_eq!(
        rows[0],
        "k.example,open,https://to.example/,,,true,2099-01-01T00:00:00Z,2025-01-02T03:04:05.678Z,8"
    );
    assert!(rows[1].contains(",false,") && rows[2].contains(",false,"));
}

#[test]
fn a_file_as_a_spreadsheet_saves_it_gives_the_same_links() {
    let clean = imported(
        "slug,target,title,created_at,visits\nä,https://to.example/,\"a, b\",2024-03-02,1500\n",
        &[],
    );
    let saved = "My links\r\n\r\nVisits; SLUG ;Target;Title;Created At;\r\n;;;;;\r\n1.500; ä;https://to.example/;a, b;02.03.2024;\r\n";
    assert_eq!(imported(saved, &[]), clean);
    let unicode_text = format!("\u{feff}{}", saved.replace(';', "\t"));
    let utf16: Vec<u8> = unicode_text
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(imported(utf16, &[]), clean);
}

#[test]
fn bad_rows_are_named_by_line_while_the_rest_go_in() {
    let file = b"slug,target,title,created_at\r\n\
        good,https://to.example/,\"two\r\nlines\"\r\n\
        \r\n\
        ftp,ftp://to.example/\r\n\
        good,https://to.example/other\r\n\
        when,https://to.example/,,01/02/2024\r\n\
        wide,https://to.example/,a,2024-01-01,b\r\n\
        latin,https://to.example/,caf\xe9\r\n\
        last,https://to.example/\r\n\
        open,https://to.example/,\"title\r\n\
        next,https://to.example/,,\r\n";
    let database = empty();
    database.run(&["export"]).fails_with("no database at");
    database.run(&["key", "create", "me"]).ok();
    let dry = database.import(file, &["--dry-run"]);
    assert_eq!(dry.out, "3 would be added, 0 already there, 6 refused\n");
    assert!(stored(&database).is_empty());

    let real = database.import(file, &[]);
    assert_eq!(
        (&*real.out, &real.err),
        ("3 added, 0 already there, 6 refused\n", &dry.err)
    );
    let causes = [
        (5, "http://"),
        (6, "taken"),
        (7, "--date-order"),
        (8, "5 cells"),
        (9, "UTF-8"),
        (11, "quote"),
    ];
    for (remark, (line, cause)) in real.err.lines().zip(causes) {
        assert!(
            remark.starts_with(&format!("line {line}: refused")) && remark.contains(cause),
            "{remark}"
        );
    }
    assert!(!real.succeeded);
    assert_eq!(
        database.import(file, &[]).out,
        "0 added, 3 already there, 6 refused\n"
    );
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    let database = empty();
    let endless = format!("slug,target\na,{}", "x".repeat(1 << 20));
    for (file, cause) in [
        ("", "no header line"),
        ("name,url\na,https://to.example/\n", "one for the slug"),
        ("slug,target,Target\n", "two columns are headed"),
        ("PK\u{3}\u{4}\0", "not text"),
        ("{\"links\": []}", "missing field `data`"),
        ("{\"total\": 250, \"data\": []}", "0 of Kutt's 250"),
        (
            "slug,target,visits\ncut,https://to.example/lo",
            "ends in the middle",
        ),
        (&endless, "line 2 is over 1 MiB"),
    ] {
        database.import(file, &[]).fails_with(cause);
    }
}

#[test]
fn an_export_runs_no_formula_and_comes_back_the_same() {
    let database = empty();
    let file = "domain,slug,target,title,group,enabled,expires_at,visits\n\
        ,-a,https://to.example/,\"=HYPERLINK(\"\"x\"\")\",@all,no,2030-01-01,7\n\
        go.example,+1,https://to.example/?a=1;b,''=1,'tis,,,\n";
    database.import(file, &[]).ok();
    let rows = stored(&database);
    assert!(rows[0].starts_with(",'-a,https://to.example/,'=HYPERLINK(x),'@all,false,2030"));
    assert!(rows[1].starts_with("go.example,'+1,https://to.example/?a=1;b,''=1,'tis,true,,"));

    database.run(&["export", "out.csv"]).ok();
    database.run(&["export", "out.csv"]).fails_with("exists");
    let export = std::fs::read(database.directory.path().join("out.csv")).unwrap();
    assert_eq!(imported(export, &[]), rows);
}
