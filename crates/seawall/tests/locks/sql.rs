//! The suite on each database and through PgBouncer, and the faults that are a database's own.

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{ConnectError, LockError, LockPool, Locks};
use sqlx::pool::PoolOptions;
use tempfile::TempDir;
use testkit::{MariaDb, PgBouncer, Postgres, eventually};

use crate::fixture::{
    Fixture, LONG_LEASE, SHORT_LEASE, a_moment, granted, retry_while_unavailable,
};
use crate::suite::jobs::run_jobs_with_short_periods;

static POSTGRES: LazyLock<Postgres> = LazyLock::new(Postgres::start);
static MARIADB: LazyLock<MariaDb> = LazyLock::new(MariaDb::start);

pub fn sqlite_url(directory: &TempDir) -> String {
    format!("sqlite://{}/locks.db", directory.path().display())
}

mod postgres {
    crate::suite::conformance! {
        #[ignore = "needs postgresql"]
        url: super::POSTGRES.url(),
        rwlock: yes, semaphore: yes, queue: yes, processes: yes, network: yes,
    }
}

mod pgbouncer {
    use super::{LazyLock, PgBouncer, Postgres};

    static SERVERS: LazyLock<(PgBouncer, Postgres)> = LazyLock::new(|| {
        let postgres = Postgres::start();
        (PgBouncer::start(&postgres), postgres)
    });

    crate::suite::conformance! {
        #[ignore = "needs postgresql and pgbouncer"]
        url: SERVERS.0.url(),
        rwlock: yes, semaphore: yes, queue: yes, processes: yes, network: yes,
    }
}

mod mysql {
    crate::suite::conformance! {
        #[ignore = "needs mariadb-server"]
        url: super::MARIADB.url(),
        rwlock: yes, semaphore: yes, queue: yes, processes: yes, network: yes,
    }
}

mod real_mysql {
    use super::{LazyLock, MariaDb};

    static MYSQL: LazyLock<MariaDb> = LazyLock::new(|| MariaDb::start_mysql(Vec::new()));

    crate::suite::conformance! {
        #[ignore = "needs MySQL"]
        url: MYSQL.url(),
        rwlock: yes, semaphore: yes, queue: yes, processes: yes, network: yes,
    }
}

mod sqlite {
    thread_local! {
        /// A test runs on a thread of its own, so each has its own file.
        static DIRECTORY: super::TempDir = testkit::quick_directory();
    }

    crate::suite::conformance! {
        url: DIRECTORY.with(super::sqlite_url),
        rwlock: yes, semaphore: yes, queue: yes, processes: yes, network: no,
    }
}

/// Holds one lock and awaits another through a pool of one connection, which must hold free.
async fn share_a_pool_of_one<DB: sqlx::Database>(url: &str)
where
    sqlx::Pool<DB>: Into<LockPool>,
{
    let fixture = Fixture::new(url, "pool of one");
    let pool = PoolOptions::<DB>::new().max_connections(1);
    let pool = pool.connect(url).await.unwrap();
    let settings = Locks::builder().lease(LONG_LEASE);
    let borrowing = settings.connect_pool(pool.clone()).await.unwrap();
    let other = fixture.client().await;

    let held = borrowing.mutex("held through a pool").lock().await.unwrap();
    let guard = fixture.lock(&other).await;
    let waiter = fixture.spawn_waiter(&borrowing);
    fixture.until_waiting(&other, 1).await;
    drop(pool.acquire().await.unwrap());
    guard.unlock().await.unwrap();
    granted(waiter).await.unlock().await.unwrap();
    held.unlock().await.unwrap();
}

#[tokio::test]
#[ignore = "needs postgresql and mariadb-server"]
async fn the_callers_pool_is_not_held_while_a_lock_is_held_or_awaited() {
    let directory = testkit::quick_directory();
    let sqlite = sqlite_url(&directory) + "?mode=rwc";
    share_a_pool_of_one::<sqlx::Postgres>(&POSTGRES.url()).await;
    share_a_pool_of_one::<sqlx::MySql>(&MARIADB.url()).await;
    share_a_pool_of_one::<sqlx::Sqlite>(&sqlite).await;
    sqlx::any::install_default_drivers();
    for url in [POSTGRES.url(), MARIADB.url(), sqlite] {
        share_a_pool_of_one::<sqlx::Any>(&url).await;
    }
}

/// Also has several clients create the tables at once.
async fn survive(url: &str, restart: impl FnOnce()) {
    let fixture = Fixture::new(url, "m");
    let clients = join_all([(); 6].map(|()| fixture.client())).await;
    let guard = fixture.lock(&clients[0]).await;
    let waiter = fixture.spawn_waiter(&clients[1]);
    fixture.until_waiting(&clients[0], 1).await;

    restart();
    assert!(fixture.is_busy(&clients[2]).await);
    let token = guard.token();
    guard.unlock().await.unwrap();
    assert!(granted(waiter).await.token() > token);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql"]
async fn locks_and_tokens_survive_a_crash_of_postgres() {
    let mut postgres = Postgres::start();
    survive(&postgres.url(), || postgres.restart()).await;
}

#[tokio::test]
#[ignore = "needs mariadb-server"]
async fn locks_and_tokens_survive_a_crash_of_mariadb() {
    let mut mariadb = MariaDb::start();
    survive(&mariadb.url(), || mariadb.restart()).await;
}

#[tokio::test]
async fn tokens_rise_when_a_sqlite_file_is_made_anew() {
    let mut last = 0;
    for _ in 0..2 {
        let directory = testkit::quick_directory();
        let fixture = Fixture::new(sqlite_url(&directory), "m");
        let clients = join_all([(); 6].map(|()| fixture.client())).await;
        let token = fixture.lock(&clients[0]).await.token();
        assert!(token > std::mem::replace(&mut last, token));
    }
}

#[tokio::test]
#[ignore = "needs postgresql"]
async fn a_waiter_on_postgres_is_notified_and_does_not_poll() {
    let fixture = Fixture::new(POSTGRES.url() + "?application_name=notified", "notified");
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let (proxied, direct) = (proxied_fixture.client().await, fixture.client().await);
    let guard = fixture.lock(&direct).await;
    let waiter = fixture.spawn_waiter(&proxied);
    fixture.until_waiting(&direct, 1).await;
    let listeners = "SELECT count(*) FROM pg_stat_activity \
        WHERE application_name = 'notified' AND state = 'idle' AND query LIKE 'LISTEN%'";
    eventually("the waiter listens", async || {
        POSTGRES.query(listeners) == "1"
    })
    .await;
    eventually("the waiter is silent", async || {
        proxy.hold_requests();
        tokio::time::sleep(Duration::from_millis(300)).await;
        let is_silent = !proxy.is_holding("");
        proxy.heal();
        a_moment().await;
        is_silent
    })
    .await;

    proxy.hold_replies();
    guard.unlock().await.unwrap();
    let name_in_hex = "6e6f746966696564\0";
    eventually("a notification", async || proxy.is_holding(name_in_hex)).await;
    proxy.heal();
    granted(waiter).await.unlock().await.unwrap();
}

#[tokio::test]
#[ignore = "needs postgresql"]
async fn a_user_who_may_not_create_tables_can_use_those_of_the_manual() {
    let postgres = Postgres::start();
    postgres.query("REVOKE CREATE ON SCHEMA public FROM PUBLIC; CREATE USER app");
    postgres.query("ALTER USER app SET default_transaction_isolation = serializable");
    let fixture = Fixture::new(postgres.url().replace("//postgres@", "//app@"), "m");
    let Err(ConnectError::Unfit { source, .. }) = Locks::connect(&fixture.url).await else {
        panic!("connected without tables");
    };
    assert!(matches!(source, LockError::Refused(cause) if cause.to_string().contains("denied")));

    let manual = include_str!("../../../../docs/locks-sql.md");
    let mut blocks = manual.split("```").filter_map(|b| b.strip_prefix("sql"));
    postgres.query(blocks.next().unwrap());
    crate::suite::stress::a_mutex_keeps_its_promises_under_random_cancellation(&fixture).await;
    crate::suite::jobs::one_of_many_callers_runs_in_a_period(&fixture).await;
}

#[tokio::test]
#[ignore = "needs mariadb-server"]
async fn a_wrong_password_is_named_but_not_shown() {
    let url = MARIADB.url().replace("root@", "root:hunter2@");
    let error = Locks::connect(&url).await.unwrap_err();
    assert!(matches!(error, ConnectError::Credentials { .. }));
    assert!(!format!("{error} {error:?}").contains("hunter2"));
}

#[tokio::test]
async fn sqlite_without_a_file_is_refused() {
    for url in ["sqlite://", "sqlite://x?mode=memory", "sqlite::memory:"] {
        let outcome = Locks::connect(url).await;
        assert!(matches!(outcome, Err(ConnectError::BadUrl { .. })), "{url}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and mariadb-server"]
async fn many_locks_are_listed_and_those_of_a_dead_client_are_swept() {
    // Of its own, since it keeps every stripe busy.
    let (postgres, mariadb) = (Postgres::start(), MariaDb::start());
    let ask_postgres: &(dyn Fn(&str) -> String + Sync) = &|sql| postgres.query(sql);
    for (url, query) in [
        (postgres.url(), ask_postgres),
        (mariadb.url(), &|sql| mariadb.query(sql)),
    ] {
        let fixture = Fixture::new(url, "");
        let settings = Locks::builder().lease(LONG_LEASE).namespace("swept");
        let locks = fixture.client_with(settings.clone()).await;
        let take = async |name: u32| {
            let mutex = locks.mutex(name.to_string());
            retry_while_unavailable(|| mutex.lock()).await.unwrap()
        };
        let _guards = join_all((0..1200).map(take)).await;
        assert_eq!(locks.list().await.unwrap().len(), 1200);

        query("UPDATE seawall_claims_v1 SET expires_at = 0 WHERE namespace = 'swept'");
        let _new_client = fixture.client_with(settings).await;
        let count = "SELECT count(*) FROM seawall_claims_v1 WHERE namespace = 'swept'";
        eventually("the sweep", async || query(count) == "0").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs mariadb-server"]
async fn a_waiter_rides_out_a_read_only_mysql_and_a_row_lock_timeout() {
    let mariadb = MariaDb::start();
    // `read_only` does not apply to root.
    let database = mariadb.query("SELECT database()");
    mariadb.query(&format!(
        "CREATE USER app@'127.0.0.1'; GRANT ALL ON {database}.* TO app@'127.0.0.1'; \
         SET GLOBAL innodb_lock_wait_timeout = 0"
    ));
    let fixture = Fixture::new(mariadb.url().replace("root@", "app@"), "m");
    let (a, b) = (fixture.client().await, fixture.client().await);
    let guard = fixture.lock(&a).await;
    // It asks again every few seconds, and so meets each error.
    let waiting = b.mutex("m").lease(SHORT_LEASE * 3);
    let waiter = tokio::spawn(async move { waiting.lock().await });
    fixture.until_waiting(&a, 1).await;
    let fails_for_now = async |number: &str| {
        let outcome = a.rwlock("m").try_read().await;
        let Err(LockError::Unavailable(cause)) = outcome else {
            panic!("{outcome:?}");
        };
        assert!(cause.to_string().contains(number), "{cause}");
    };

    let root = sqlx::MySqlPool::connect(&mariadb.url()).await.unwrap();
    let mut transaction = root.begin().await.unwrap();
    let lock_rows = sqlx::raw_sql("SELECT * FROM seawall_stripes_v1 FOR UPDATE");
    lock_rows.execute(&mut *transaction).await.unwrap();
    fails_for_now("1205").await;
    transaction.rollback().await.unwrap();

    mariadb.query("SET GLOBAL read_only = 1");
    tokio::join!(fails_for_now("1290"), tokio::time::sleep(SHORT_LEASE));
    mariadb.query("SET GLOBAL read_only = 0");
    guard.unlock().await.unwrap();
    granted(waiter).await.unlock().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql"]
async fn a_pool_that_is_used_up_costs_no_lock() {
    let pool = PoolOptions::<sqlx::Postgres>::new().max_connections(1);
    let pool = pool.connect(&POSTGRES.url()).await.unwrap();
    let locks = Locks::builder()
        .lease(SHORT_LEASE)
        .connect_pool(pool.clone());
    let guard = Fixture::new("", "used up")
        .lock(&locks.await.unwrap())
        .await;
    let only_connection = pool.acquire().await.unwrap();
    tokio::time::sleep(SHORT_LEASE * 3 / 2).await;
    drop(only_connection);
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn the_records_of_periods_that_are_over_do_not_pile_up() {
    let directory = testkit::quick_directory();
    let fixture = Fixture::new(sqlite_url(&directory), "");
    run_jobs_with_short_periods(&fixture.client().await).await;
    let pool = sqlx::SqlitePool::connect(&fixture.url).await.unwrap();
    let count = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM seawall_periods_v1");
    assert_eq!(count.fetch_one(&pool).await.unwrap(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql"]
async fn a_claim_that_is_committed_while_a_request_waits_for_its_stripe_is_not_missed() {
    let postgres = Postgres::start();
    let fixture = Fixture::new(postgres.url(), "m");
    let locks = fixture.client().await;
    fixture.lock(&locks).await.unlock().await.unwrap();

    let pool = sqlx::PgPool::connect(&postgres.url()).await.unwrap();
    let mut rival = pool.begin().await.unwrap();
    let claim = "UPDATE seawall_stripes_v1 SET last_place = last_place + 1; \
        INSERT INTO seawall_claims_v1 SELECT 'seawall', 'm', last_place, 1, 1, 1, 0, 0, 0, 1e18, 0, 1, '' \
        FROM seawall_stripes_v1";
    sqlx::raw_sql(claim).execute(&mut *rival).await.unwrap();
    let attempt = tokio::spawn(async move { locks.mutex("m").try_lock().await });
    let blocked = "SELECT count(*) FROM pg_locks WHERE NOT granted";
    eventually("the request waits", async || postgres.query(blocked) != "0").await;
    rival.commit().await.unwrap();
    assert!(attempt.await.unwrap().unwrap().is_none());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql"]
async fn a_free_lock_on_postgres_takes_one_prepared_statement() {
    let postgres = Postgres::start();
    let (fixture, proxy) = Fixture::new(postgres.url(), "m").behind_proxy();
    let locks = fixture.client().await;
    fixture.lock(&locks).await.unlock().await.unwrap();
    let guard = fixture.lock(&locks).await;
    proxy.hold_requests();
    drop(guard);
    eventually("the release", async || proxy.is_holding("EXECUTE seawall_")).await;
}

#[tokio::test]
async fn an_expired_semaphore_does_not_keep_a_waiter_for_a_mutex_out() {
    let directory = testkit::quick_directory();
    let fixture = Fixture::new(sqlite_url(&directory), "m");
    let (a, b) = (fixture.client().await, fixture.client().await);
    let _permit = a.semaphore("m", 2).acquire().await.unwrap();
    a_moment().await;
    let pool = sqlx::SqlitePool::connect(&fixture.url).await.unwrap();
    let expire = sqlx::raw_sql("UPDATE seawall_claims_v1 SET expires_at = 0");
    expire.execute(&pool).await.unwrap();
    fixture.lock(&b).await.unlock().await.unwrap();
}
