//! A database with a table of products, a Redis, and a process that reads prices through a cache.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use seawall::{Cache, Key, Seawall};
use seawall_follow::{Follower, FollowerBuilder, Progress, Rule};
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyPool, AssertSqlSafe};
use testkit::{Child, MariaDb, Postgres, Redis, Role};

/// A product that no test changes, so that it is loaded again only after a `clear`.
const UNCHANGED: i64 = 99;

pub fn logical_postgres() -> Postgres {
    let mut postgres = Postgres::start();
    postgres.query("ALTER SYSTEM SET wal_level = logical");
    postgres.restart();
    postgres
}

pub fn binlog_options(more: &[&str]) -> Vec<String> {
    let options = [
        "--log-bin=binlog",
        "--binlog-format=ROW",
        "--binlog-row-metadata=FULL",
        "--sync-binlog=0",
    ];
    options
        .iter()
        .chain(more)
        .map(ToString::to_string)
        .collect()
}

pub fn mariadb() -> MariaDb {
    MariaDb::start_with(binlog_options(&[]))
}

pub fn real_mysql() -> MariaDb {
    MariaDb::start_mysql(binlog_options(&[
        "--gtid-mode=ON",
        "--enforce-gtid-consistency=ON",
    ]))
}

pub fn by_id() -> Rule {
    Rule::key("prices", "products", ["id"])
}

/// A busy machine must not look like an outage, which would cause loads.
pub async fn connect(redis_url: &str) -> Seawall {
    let settings = Seawall::builder().timeout(Duration::from_secs(10));
    settings.connect(redis_url).await.unwrap()
}

pub struct Fixture {
    pub redis: Redis,
    pub wall: Seawall,
    pub url: String,
    pub db: AnyPool,
    pub prices: Cache<i64, i64>,
    pub uses_triggers: bool,
    loads_of_unchanged: Arc<AtomicU64>,
}

impl Fixture {
    pub async fn new(url: &str) -> Self {
        sqlx::any::install_default_drivers();
        let redis = Redis::start();
        let wall = connect(&redis.url()).await;
        let db = AnyPoolOptions::new().connect(url).await.unwrap();
        let loads_of_unchanged = Arc::new(AtomicU64::new(0));
        let loads = Arc::clone(&loads_of_unchanged);
        let prices = cache(&wall, &db, "prices", move |id: &i64| {
            loads.fetch_add((*id == UNCHANGED).into(), SeqCst);
            format!("SELECT price FROM products WHERE id = {id}")
        });
        let fixture = Self {
            redis,
            wall,
            url: url.to_owned(),
            db,
            prices,
            uses_triggers: url.starts_with("sqlite"),
            loads_of_unchanged,
        };
        let sql = "CREATE TABLE products (note VARCHAR(20), id BIGINT PRIMARY KEY, price BIGINT NOT NULL);
                   INSERT INTO products (id, price) VALUES (1, 10), (2, 20), (3, 30), (99, 990)";
        fixture.run(sql).await;
        fixture
    }

    pub async fn with_triggers(url: &str) -> Self {
        let mut fixture = Self::new(url).await;
        fixture.uses_triggers = true;
        fixture
    }

    pub async fn sqlite() -> (Self, tempfile::TempDir) {
        let directory = testkit::quick_directory();
        let url = format!("sqlite://{}/shop.db?mode=rwc", directory.path().display());
        let fixture = Self::new(&url).await;
        fixture.run("PRAGMA journal_mode = WAL").await;
        (fixture, directory)
    }

    /// Runs statements on one connection.
    pub async fn run(&self, sql: &str) {
        let outcome = sqlx::raw_sql(AssertSqlSafe(sql)).execute(&self.db).await;
        outcome.unwrap_or_else(|error| panic!("{error}: {sql}"));
    }

    pub async fn number(&self, sql: &str) -> i64 {
        let query = sqlx::query_scalar(AssertSqlSafe(sql));
        query.fetch_one(&self.db).await.unwrap()
    }

    /// Runs statements, and waits for whichever followers run.
    pub async fn write(&self, sql: &str) {
        self.run(sql).await;
        self.caught_up().await;
    }

    pub async fn caught_up(&self) {
        let progress = Progress::new(&self.wall, &self.url).unwrap();
        progress
            .caught_up_within(2 * testkit::PATIENCE)
            .await
            .unwrap();
    }

    /// A cache whose loader runs the query that `sql` makes.
    pub fn cache<K: Key>(&self, name: &str, sql: fn(&K) -> String) -> Cache<K, i64> {
        cache(&self.wall, &self.db, name, sql)
    }

    /// A follower with a connection to Redis of its own.
    pub async fn builder(&self, rules: impl IntoIterator<Item = Rule>) -> FollowerBuilder {
        let builder = Follower::builder(&connect(&self.redis.url()).await, &self.url).rules(rules);
        match self.uses_triggers {
            true => builder.triggers(),
            false => builder,
        }
    }

    /// Installs the triggers if there are to be any, and gives a follower that has caught up.
    pub async fn follow(&self, rules: impl IntoIterator<Item = Rule>) -> Follower {
        let builder = self.builder(rules).await;
        if self.uses_triggers && builder.clone().start().await.is_err() {
            self.run(&builder.trigger_sql().await.unwrap()).await;
        }
        let follower = builder.start().await.unwrap();
        follower.caught_up().await.unwrap();
        follower
    }

    /// Why a follower of this rule does not start.
    pub async fn refusal(&self, rule: Rule) -> String {
        let outcome = self.builder([rule]).await.start().await;
        outcome.expect_err("the follower has started").to_string()
    }

    /// Runs the statements that a refusal names.
    pub async fn mend(&self, refusal: &str) {
        self.run(refusal.split_once("To mend it: ").expect(refusal).1)
            .await;
    }

    /// A follower of [`by_id`] in another process. The test must begin with [`play_follower`].
    pub async fn spawn_follower(&self, redis_url: &str, database_url: &str) -> Child {
        let mut child = Child::spawn("follower", &[redis_url, database_url]);
        child.expect("caught up").await;
        child
    }

    pub async fn price(&self, id: i64) -> Option<i64> {
        get(&self.prices, id).await
    }

    /// Whether the prices have been cleared since the last call.
    pub async fn was_cleared(&self) -> bool {
        self.price(UNCHANGED).await;
        self.loads_of_unchanged.swap(0, SeqCst) > 0
    }

    /// Puts the first prices into the cache, and the absence of a fourth.
    pub async fn warm(&self) {
        for id in 1..=4 {
            self.price(id).await;
        }
        self.was_cleared().await;
    }
}

/// In a child, follows until it is killed.
pub async fn play_follower() {
    if let Some(mut role) = Role::current() {
        let wall = Seawall::connect(role.arg(0)).await.unwrap();
        let follower = Follower::builder(&wall, role.arg(1)).rule(by_id());
        let follower = follower.start().await.unwrap();
        follower.caught_up().await.unwrap();
        role.say("caught up");
        loop {
            role.hear().await;
        }
    }
}

pub async fn get<K: Key>(cache: &Cache<K, i64>, key: K) -> Option<i64> {
    cache.get(&key).await.unwrap().map(|value| *value)
}

pub async fn load(db: AnyPool, sql: String) -> sqlx::Result<Option<i64>> {
    let query = sqlx::query_scalar(AssertSqlSafe(sql)).persistent(false);
    query.fetch_optional(&db).await
}

/// Nothing in it expires during a test.
fn cache<K: Key>(
    wall: &Seawall,
    db: &AnyPool,
    name: &str,
    sql: impl Fn(&K) -> String + Send + Sync + 'static,
) -> Cache<K, i64> {
    let (db, hour) = (db.clone(), Duration::from_secs(3600));
    let settings = wall.cache(name).ttl(hour).absent_ttl(hour);
    settings
        .build(move |key: K| load(db.clone(), sql(&key)))
        .unwrap()
}
