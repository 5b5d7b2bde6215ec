//! One run: servers, workers, a schedule of faults, and the check.

use std::sync::LazyLock;
use std::time::Duration;

use tempfile::TempDir;
use testkit::{Child, Proxy};
use tokio::sync::Semaphore;
use url::Url;

use crate::backend::{Backend, Servers};
use crate::check::{self, RECOVERY, Report};
use crate::nemesis::{self, Fault};
use crate::worker::WorkerConfig;
use crate::{history, shard, stall};

pub const WORKERS: usize = 3;
/// Time without a fault, in which nothing is excused.
const QUIET_TIME: Duration = Duration::from_millis(1500);

/// With too many trials at once, the cores are so busy that calls time out where no fault was injected.
static ROOM_FOR_TRIALS: LazyLock<Semaphore> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Semaphore::new(2 * cores)
});

pub struct Trial {
    backend: Backend,
    schedule: Vec<Fault>,
    seed: u64,
}

pub struct Environment {
    /// First, so that they end before their servers.
    pub workers: Vec<Child>,
    /// One for each worker, where the backend allows it.
    pub proxies: Vec<Proxy>,
    pub servers: Servers,
    backend: Backend,
    url: String,
    seed: u64,
    directory: TempDir,
}

impl Trial {
    pub fn new(backend: Backend, schedule: &[Fault], seed: u64) -> Self {
        let schedule = schedule.to_vec();
        Self {
            backend,
            schedule,
            seed,
        }
    }

    pub fn run(self) -> Report {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap();
        let _room = runtime.block_on(ROOM_FOR_TRIALS.acquire());
        println!(
            "{:?}, seed {}: {:?}",
            self.backend, self.seed, self.schedule
        );
        let mut environment = Environment::start(self.backend, self.seed);
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut periods = Vec::new();
        // On a server that hides its identity, the first grant can take several seconds.
        let is_hold =
            |event: &history::Event| matches!(event.operation, history::Operation::Hold { .. });
        let has_begun = async || {
            history::read(environment.directory.path())
                .iter()
                .any(is_hold)
        };
        runtime.block_on(testkit::eventually("a lock has been held", has_begun));
        stall::sleep_without_one(QUIET_TIME);
        for fault in self.schedule {
            let period = nemesis::inject(&mut environment, fault, &mut random);
            // The checker must find a stall in the history, as it would one that nobody had planned.
            if fault != Fault::Stall {
                periods.push(period);
            }
            stall::sleep_without_one(RECOVERY + QUIET_TIME);
        }

        // Each finishes what it has begun, so one that is stuck for good fails the trial here.
        environment
            .workers
            .iter_mut()
            .for_each(|worker| worker.say("finish"));
        for worker in &mut environment.workers {
            runtime.block_on(worker.expect("finished"));
        }
        let events = history::read(environment.directory.path());
        let report = check::check(self.backend, &events, &periods);
        if !report.is_clean() && self.backend != Backend::UsualRecipes {
            println!("The history is in {:?}", history::keep(&periods, &events));
        }
        report
    }
}

impl Environment {
    fn start(backend: Backend, seed: u64) -> Self {
        let directory = TempDir::with_prefix("seawall-faults-").unwrap();
        let (servers, url) = backend.start(directory.path());
        let port = (!backend.is_discovered())
            .then(|| Url::parse(&url).unwrap().port())
            .flatten();
        let proxy = |port| Proxy::start(&format!("127.0.0.1:{port}")).unwrap();
        let mut environment = Self {
            workers: Vec::new(),
            proxies: (0..WORKERS).filter_map(|_| port.map(proxy)).collect(),
            servers,
            backend,
            url,
            seed,
            directory,
        };
        environment.workers = (0..WORKERS)
            .map(|worker| environment.spawn(worker))
            .collect();
        environment
    }

    pub fn spawn(&self, worker: usize) -> Child {
        let url = match self.proxies.get(worker) {
            Some(proxy) => {
                let mut url = Url::parse(&self.url).unwrap();
                url.set_port(Some(proxy.port())).unwrap();
                url.into()
            }
            None if self.backend == Backend::Cluster => shard::url_for(worker, &self.url),
            None => self.url.clone(),
        };
        let config = WorkerConfig {
            backend: self.backend,
            url,
            directory: self.directory.path().to_owned(),
            worker,
            seed: self.seed,
        };
        Child::spawn("worker", &[&serde_json::to_string(&config).unwrap()])
    }
}
