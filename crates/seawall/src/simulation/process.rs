//! One simulated process: its caches, and their loaders.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::database::{Database, Row, Table, Value};
use super::history::Settings;
use crate::store::Network;
use crate::testing::TestFleet;
use crate::{BoxError, Cache, Origin, Seawall};

/// The ways in which a loader can wait for another cache.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Nesting {
    #[default]
    AfterTheQuery,
    BeforeTheQuery,
    BesideTheQuery,
    UnderATimeout,
}

pub struct Process {
    pub number: usize,
    pub wall: Seawall,
    pub network: Arc<Network>,
    caches: [Cache<u8, Value>; Table::ALL.len()],
    database: Database,
    nesting: Nesting,
}

impl Process {
    pub fn start(
        number: usize,
        fleet: &TestFleet,
        database: &Database,
        settings: &Settings,
    ) -> Arc<Self> {
        let network = Arc::<Network>::default();
        network.set_longest_delay(settings.longest_delay);
        let wall = fleet
            .connect_through(Seawall::builder(), number.to_string(), Arc::clone(&network))
            .unwrap();
        let origin = Origin::new("db")
            .max_concurrent(settings.budget)
            .queue_timeout(Duration::from_secs(60));
        let local_capacity = if fastrand::u8(..6) == 0 { 0 } else { 1 << 20 };

        Arc::new_cyclic(|process: &Weak<Self>| {
            let cache = |table| {
                let cache = wall
                    .cache(format!("{table:?}"))
                    .origin(origin.clone())
                    .local_capacity(local_capacity);
                let cache = cache
                    .ttl(settings.ttl)
                    .absent_ttl(settings.ttl)
                    .load_timeout(Duration::from_secs(60));
                let cache = match table {
                    Table::Customers => cache.tags(|id, _| [tag_of(*id)]),
                    Table::Pages if settings.has_strict_pages => cache.strict(),
                    _ => cache,
                };
                let cache = match table {
                    Table::Customers if settings.serves_stale => {
                        cache.stale_while_revalidate(settings.ttl)
                    }
                    _ => cache,
                };
                let process = Weak::clone(process);
                let load = move |ids: Vec<u8>| Self::load(Weak::clone(&process), table, ids);
                let built = match settings.batched[table as usize] {
                    true => cache.build_batched(load),
                    false => cache.build(move |id| {
                        let rows = load(vec![id]);
                        async { Ok::<_, BoxError>(rows.await?.pop().map(|(_, value)| value)) }
                    }),
                };
                built.unwrap()
            };
            Self {
                number,
                caches: Table::ALL.map(cache),
                wall: wall.clone(),
                network,
                database: database.clone(),
                nesting: settings.nesting,
            }
        })
    }

    pub fn cache(&self, table: Table) -> &Cache<u8, Value> {
        &self.caches[table as usize]
    }

    async fn load(
        process: Weak<Self>,
        table: Table,
        ids: Vec<u8>,
    ) -> Result<Vec<(u8, Value)>, BoxError> {
        let process = process.upgrade().ok_or("the process has ended")?;
        let rows: Vec<Row> = ids.iter().map(|&id| Row(table, id)).collect();
        let inner_rows: Vec<Row> = rows.iter().filter_map(|row| row.inner()).collect();
        let query = process.database.query(process.number, &rows);
        let read = async {
            match inner_rows.first() {
                Some(row) => {
                    process
                        .cache(row.0)
                        .get_many(Vec::from_iter(inner_rows.iter().map(|row| row.1)))
                        .await
                }
                None => Vec::new(),
            }
        };
        let (versions, inner) = match process.nesting {
            Nesting::AfterTheQuery => (query.await, read.await),
            Nesting::BeforeTheQuery => {
                let inner = read.await;
                (query.await, inner)
            }
            Nesting::BesideTheQuery => tokio::join!(biased; query, read),
            Nesting::UnderATimeout => (
                query.await,
                tokio::time::timeout(Duration::from_secs(50), read).await?,
            ),
        };

        let (mut inner, mut values) = (inner.into_iter(), Vec::new());
        for (row, version) in rows.into_iter().zip(versions?) {
            let mut parts = vec![(row, version)];
            if let Some(inner_row) = row.inner() {
                let value = inner.next().ok_or("a read gave no result")??;
                parts.extend(value.map_or(vec![(inner_row, None)], |value| value.parts.clone()));
            }
            let value = Value {
                parts,
                loaded_at: process.database.now(),
                is_original: true,
            };
            values.extend(version.map(|_| (row.1, value)));
        }
        Ok(values)
    }
}

pub fn tag_of(customer: u8) -> String {
    format!("region-{}", customer % 3)
}
