//! Runs `seawall follow` as a user would, on SQLite.

use std::process::{Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use seawall::Seawall;
use sqlx::{AssertSqlSafe, SqlitePool};
use testkit::{Redis, eventually, in_time};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

const RULES: [&str; 2] = ["--key", "prices=products:shop,id"];

fn text(output: Output) -> (bool, String) {
    let text = String::from_utf8([output.stdout, output.stderr].concat());
    (output.status.success(), text.unwrap())
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_writer_that_never_invalidates_reads_its_writes_after_wait() {
    let (redis, directory) = (Redis::start(), tempfile::tempdir().unwrap());
    let database = format!("sqlite://{}/shop.db?mode=rwc", directory.path().display());
    let db = SqlitePool::connect(&database).await.unwrap();
    let execute = async |sql: &str| {
        let statements = sqlx::raw_sql(AssertSqlSafe(sql));
        statements.execute(&db).await.unwrap();
    };
    execute(
        "PRAGMA journal_mode = WAL; CREATE TABLE products (shop TEXT, id INTEGER, price INTEGER)",
    )
    .await;
    execute("INSERT INTO products VALUES ('north', 1, 10)").await;
    let command = |words: &[&str], more: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_seawall"));
        command.args(words).args(more).kill_on_drop(true);
        command
            .env("SEAWALL_URL", redis.url())
            .env("SEAWALL_FOLLOW_DATABASE", &database);
        command
    };
    let run =
        async |words: &[&str], more: &[&str]| text(command(words, more).output().await.unwrap());

    for (words, cause) in [
        (&["follow"][..], "at least one --key"),
        (&["follow", "--key", "prices"], "write CACHE=TABLE:COLUMN"),
        (
            &["follow", "--clear", "prices=\x1b[2J"],
            "control character",
        ),
        (&["follow", RULES[0], RULES[1]], "`seawall follow sql`"),
        (&["follow", "wait", "--timeout=1s"], "none runs for"),
    ] {
        let (is_ok, printed) = run(words, &[]).await;
        assert!(
            !is_ok && printed.contains(cause) && !printed.contains('\x1b'),
            "{printed}"
        );
    }
    execute(&run(&["follow", "sql"], &RULES).await.1).await;
    let mut follower = command(&["follow"], &RULES)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    assert_eq!(
        run(&["follow", "wait"], &RULES).await,
        (true, String::new())
    );

    let (wall, pool) = (Seawall::connect(&redis.url()).await.unwrap(), db.clone());
    let load = move |(shop, id): (String, i64)| {
        let query =
            sqlx::query_scalar::<_, i64>("SELECT price FROM products WHERE shop = ? AND id = ?");
        let pool = pool.clone();
        async move { query.bind(shop).bind(id).fetch_optional(&pool).await }
    };
    let prices = wall.cache("prices").build(load).unwrap();
    let price = async || *prices.get(&("north".to_owned(), 1)).await.unwrap().unwrap();
    assert_eq!(price().await, 10);
    execute("UPDATE products SET price = 11").await;
    assert!(run(&["follow", "wait"], &[]).await.0);
    assert_eq!(price().await, 11);

    eventually("top shows the follower", async || {
        let (_, tables) = run(&["top", "--once"], &[]).await;
        tables
            .lines()
            .any(|line| line.contains("shop.db") && line.contains("leads"))
    })
    .await;
    let mut log = BufReader::new(follower.stderr.take().unwrap()).lines();
    eventually("it says that it has caught up", async || {
        let line = log.next_line().await.unwrap();
        line.unwrap().contains("caught up, and following")
    })
    .await;
    let pid = Pid::from_raw(follower.id().unwrap().cast_signed()).unwrap();
    kill_process(pid, Signal::TERM).unwrap();
    let status = in_time("the follower ends", follower.wait()).await;
    assert!(status.unwrap().success());
}
