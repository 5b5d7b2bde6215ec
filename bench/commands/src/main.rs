//! Each subcommand of `seawall`, timed from outside. `docs/benchmarks.md` has the figures.

mod drill;
mod fleet;
mod follow;
mod namespaces;

use std::fs::{self, File};
use std::process::{Command, ExitCode};

use harness::programs::{ours, seconds};
use harness::{Runner, Sheet, Size, Target, Unit, bare};

use crate::fleet::Fleet;

const ON_REDIS: [&str; 15] = [
    "doctor",
    "top --once",
    "top --json",
    "cache list",
    "cache inspect cache-0",
    "cache inspect cache-0 42",
    "cache invalidate cache-1 42",
    "cache invalidate-tag cache-1 shop-7",
    "cache clear cache-1",
    "cache forget doomed",
    "lock run report -- true",
    "lock run doomed-job --once-per 1day -- true",
    "lock list",
    "lock inspect lock-0",
    "lock force-unlock doomed",
];
const PIPED_KEYS: usize = 100_000;

#[tokio::main]
async fn main() -> ExitCode {
    let runner = Runner::from_args("commands");
    runner.run("drill", 1, drill::round).await;
    runner.run("local", 21, local).await;
    runner.run("fleet", 1, on_redis).await;
    runner.run("namespaces", 1, namespaces::round).await;
    runner.run("feed", 1, feed).await;
    runner.run("follow", 1, follow::round).await;
    runner.finish()
}

fn seawall(words: &str) -> Command {
    let mut command = Command::new(ours("seawall"));
    command.args(words.split(' '));
    command
}

async fn local(sheet: &mut Sheet) {
    let row = sheet.row("`completions bash`", Unit::Seconds, Target::None);
    row.record_at(Size::Usual, seconds(&mut seawall("completions bash")));
    row.record_limit("`true`", bare::process());

    let home = tempfile::tempdir().unwrap();
    let mut run = seawall("lock run report -- true");
    run.env_remove("SEAWALL_URL")
        .env("XDG_STATE_HOME", home.path());
    // The first run creates the database.
    seconds(&mut run);
    let row = sheet.row(
        "`lock run report -- true`, on SQLite",
        Unit::Seconds,
        Target::None,
    );
    row.record_at(Size::Usual, seconds(&mut run));
    let mut flock = testkit::program("flock", "util-linux");
    row.record_limit("`flock`", seconds(flock.arg(home.path()).arg("true")));
}

async fn on_redis(sheet: &mut Sheet) {
    for size in [Size::Usual, Size::Tenfold] {
        let fleet = Fleet::start(size).await;
        let url = fleet.redis.url();
        let timed = |mut command: Command| seconds(command.env("SEAWALL_URL", &url));
        for round in 0..11 {
            let doomed = format!("doomed-{round}");
            let _guard = fleet.locks.mutex(&doomed).lock().await.unwrap();
            fleet.leave_a_cache(&doomed).await;
            for words in ON_REDIS {
                let row = sheet.row(&format!("`{words}`"), Unit::Seconds, Target::None);
                row.record_at(size, timed(seawall(&words.replace("doomed", &doomed))));
                if size == Size::Usual {
                    let mut ping = testkit::program("redis-cli", "redis-tools");
                    row.record_limit("`redis-cli ping`", seconds(ping.args(["-u", &url, "ping"])));
                }
            }
        }
    }
}

/// Ten times the keys, but not the members, whose work would all fall on this machine.
async fn feed(sheet: &mut Sheet) {
    let fleet = Fleet::start(Size::Usual).await;
    let row = sheet.row(
        "`cache invalidate cache-1`, 100,000 keys piped in",
        Unit::Seconds,
        Target::None,
    );
    let keys = |size| Vec::from_iter((0..PIPED_KEYS * size as usize).map(|id| id.to_string()));
    let pipe = |cache: &str, text: String| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        let mut feed = seawall(&format!("cache invalidate {cache}"));
        feed.env("SEAWALL_URL", fleet.redis.url());
        seconds(feed.stdin(File::open(&file).unwrap()))
    };
    for size in [Size::Usual, Size::Tenfold] {
        row.record_at(size, pipe("cache-1", keys(size).join("\n")));
    }
    let deletion = [vec!["DEL".to_owned()], keys(Size::Usual)].concat();
    row.record_limit("one `DEL`", bare::exchange(fleet.redis.port(), &[deletion]));

    fleet.leave_a_cache("pages").await;
    let label = "… as a table from `psql`, with two columns";
    let row = sheet.row(label, Unit::Seconds, Target::None);
    for size in [Size::Usual, Size::Tenfold] {
        let lines = keys(size).into_iter().map(|id| format!("{id:>7} | en\n"));
        let table = "     id | language\n--------+---------\n".to_owned();
        row.record_at(size, pipe("pages", table + &String::from_iter(lines)));
    }
}
