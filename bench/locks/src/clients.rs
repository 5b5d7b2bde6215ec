//! The contenders that are written in Rust.

use std::sync::Mutex;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, IntoConnectionInfo, Script};
use rslock::LockManager;
use seawall::{Guard, Locks};
use sqlx::{Connection, PgConnection};

const LEASE: Duration = Duration::from_secs(10);
const PERMITS: u32 = 8;
const RECIPE_RELEASE: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";

#[derive(Clone, Copy)]
pub enum Access {
    Mutex,
    Read,
    Write,
    Permit,
}

pub enum Client {
    Seawall(Locks),
    Rslock(LockManager),
    Recipe(MultiplexedConnection, Script),
    /// With its idle connections. Not a pool of sqlx, which would test each on its return.
    Advisory(String, Mutex<Vec<PgConnection>>),
}

pub enum Held {
    Seawall(Guard),
    Rslock(rslock::Lock),
    Recipe { name: String, owner: u64 },
    Advisory(Box<PgConnection>, String),
}

fn redis_client(url: &str) -> redis::Client {
    let no_delay = TcpSettings::default().set_nodelay(true);
    redis::Client::open(
        url.into_connection_info()
            .unwrap()
            .set_tcp_settings(no_delay),
    )
    .unwrap()
}

pub async fn connect_redis(url: &str) -> MultiplexedConnection {
    let config = AsyncConnectionConfig::new().set_response_timeout(Some(LEASE));
    let client = redis_client(url);
    client
        .get_multiplexed_async_connection_with_config(&config)
        .await
        .unwrap()
}

impl Client {
    pub async fn connect(kind: &str, url: &str) -> Self {
        let rslock = |retry_within_ms| {
            let mut manager = LockManager::from_clients(vec![redis_client(url)]);
            manager.set_retry(u32::MAX, Duration::from_millis(retry_within_ms));
            Self::Rslock(manager)
        };
        match kind {
            "seawall" => Self::Seawall(
                Locks::connect(&testkit::without_restart_wait(url))
                    .await
                    .unwrap(),
            ),
            "rslock" => rslock(200),
            "rslock-eager" => rslock(2),
            "recipe" => Self::Recipe(connect_redis(url).await, Script::new(RECIPE_RELEASE)),
            "advisory" => Self::Advisory(url.into(), Mutex::default()),
            _ => panic!("no client is called {kind}"),
        }
    }

    /// Only Seawall has more than a mutex.
    pub async fn lock(&self, name: &str, access: Access) -> Held {
        match self {
            Self::Seawall(locks) => {
                let guard = match access {
                    Access::Mutex => locks.mutex(name).lock().await,
                    Access::Read => locks.rwlock(name).read().await,
                    Access::Write => locks.rwlock(name).write().await.map(Guard::from),
                    Access::Permit => locks.semaphore(name, PERMITS).acquire().await,
                };
                Held::Seawall(guard.unwrap())
            }
            Self::Rslock(manager) => Held::Rslock(manager.lock(name, LEASE).await.unwrap()),
            Self::Recipe(connection, _) => {
                let (owner, mut set) = (fastrand::u64(..), redis::cmd("SET"));
                set.arg(name)
                    .arg(owner)
                    .arg("NX")
                    .arg("PX")
                    .arg(LEASE.as_millis() as u64);
                while !set
                    .query_async::<bool>(&mut connection.clone())
                    .await
                    .unwrap()
                {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(..50))).await;
                }
                Held::Recipe {
                    name: name.into(),
                    owner,
                }
            }
            Self::Advisory(url, idle) => {
                let idle = idle.lock().unwrap().pop();
                let mut connection = match idle {
                    Some(connection) => connection,
                    None => PgConnection::connect(url).await.unwrap(),
                };
                let lock = sqlx::query("SELECT pg_advisory_lock(hashtext($1))").bind(name);
                lock.execute(&mut connection).await.unwrap();
                Held::Advisory(Box::new(connection), name.into())
            }
        }
    }

    pub async fn unlock(&self, held: Held) {
        match (self, held) {
            (_, Held::Seawall(guard)) => guard.unlock().await.unwrap(),
            (_, Held::Rslock(lock)) => lock.release().await,
            (Self::Recipe(connection, release), Held::Recipe { name, owner }) => {
                let (mut release, mut connection) = (release.key(name), connection.clone());
                release
                    .arg(owner)
                    .invoke_async::<()>(&mut connection)
                    .await
                    .unwrap();
            }
            (Self::Advisory(_, idle), Held::Advisory(mut connection, name)) => {
                let unlock = sqlx::query("SELECT pg_advisory_unlock(hashtext($1))").bind(name);
                unlock.execute(&mut *connection).await.unwrap();
                idle.lock().unwrap().push(*connection);
            }
            _ => unreachable!("a lock goes back to the client that took it"),
        }
    }
}
