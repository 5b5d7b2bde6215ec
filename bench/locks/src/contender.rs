//! The contenders' processes, as the measuring process sees them.

use std::collections::HashSet;

use harness::{bare, programs};
use testkit::{Child, Redis};

/// A JVM needs tens of thousands of calls to reach its best code.
const JAVA_WARM_UP_SECONDS: f64 = 8.0;
const WARM_UP_SECONDS: f64 = 0.3;

#[derive(PartialEq)]
enum Language {
    Rust,
    Java,
    Go,
}

pub struct Contender {
    pub label: &'static str,
    language: Language,
    client: &'static str,
    lock_url: String,
    data_url: String,
    /// Kept from round to round, and so kept warm.
    workers: Vec<Child>,
    warm_for: HashSet<(usize, String)>,
}

/// What the tasks of one or more processes did in one run.
#[derive(Default)]
pub struct RunResult {
    pub per_second: f64,
    pub longest_wait: f64,
    pub sections: Vec<f64>,
}

impl Contender {
    pub fn rust(label: &'static str, client: &'static str, url: &str) -> Self {
        Self {
            label,
            language: Language::Rust,
            client,
            lock_url: url.into(),
            data_url: String::new(),
            workers: Vec::new(),
            warm_for: HashSet::new(),
        }
    }

    pub fn java(label: &'static str, client: &'static str, url: &str) -> Self {
        let language = Language::Java;
        Self {
            language,
            ..Self::rust(label, client, url)
        }
    }

    pub fn go(label: &'static str, client: &'static str, url: &str) -> Self {
        let language = Language::Go;
        Self {
            language,
            ..Self::rust(label, client, url)
        }
    }

    pub async fn workers(&mut self, count: usize) -> &mut [Child] {
        while self.workers.len() < count {
            let mut worker = self.spawn();
            worker.expect("ready").await;
            self.workers.push(worker);
        }
        &mut self.workers[..count]
    }

    /// Does nothing the second time.
    pub async fn warm_up(&mut self, processes: usize, tasks: usize, work: &str) {
        if self.warm_for.insert((processes, work.into())) {
            let is_java = self.language == Language::Java;
            let seconds = if is_java {
                JAVA_WARM_UP_SECONDS
            } else {
                WARM_UP_SECONDS
            };
            if is_java && self.warm_for.insert((processes, "distinct".into())) {
                // Contention makes few calls, so most of the compiling is done without it.
                self.run(processes, 4, "distinct", seconds).await;
            }
            self.run(processes, tasks, work, seconds).await;
        }
    }

    pub async fn run(
        &mut self,
        processes: usize,
        tasks: usize,
        work: &str,
        seconds: f64,
    ) -> RunResult {
        let name = self.lock_name(work);
        let workers = self.workers(processes).await;
        for (index, worker) in workers.iter_mut().enumerate() {
            let name = if work == "distinct" {
                format!("{name}{index}")
            } else {
                name.clone()
            };
            worker.say(format!("{work} {name} {tasks} {seconds}"));
        }
        let (mut result, mut elapsed) = (RunResult::default(), 0_f64);
        for worker in workers {
            let line = worker.hear().await;
            let mut figures = line.split(' ').map(|word| word.parse::<f64>().unwrap());
            elapsed = elapsed.max(figures.next().unwrap());
            result.longest_wait = result.longest_wait.max(figures.next().unwrap());
            result.sections.extend(figures);
        }
        result.per_second = result.sections.iter().sum::<f64>() / elapsed;
        result
    }

    /// Contenders store their locks differently, so each has names of its own.
    pub fn lock_name(&self, work: &str) -> String {
        format!("{}-{work}", self.client)
    }

    fn spawn(&self) -> Child {
        let args = [self.client, &self.lock_url, &self.data_url];
        match self.language {
            Language::Rust => Child::spawn_program("worker", &args),
            Language::Java => programs::java("LockWorker", &args),
            Language::Go => programs::go("locks", &args),
        }
    }
}

/// What a backend cannot do without, for each lock and each unlock.
#[derive(Clone, Copy)]
pub enum LowerBound {
    /// A round trip to the Redis on this port.
    RoundTrip(u16),
    SyncedWrite,
    Unknown,
}

impl LowerBound {
    /// Its name and its seconds, when `tasks` share one.
    pub fn measure(self, tasks: usize) -> Option<(&'static str, f64)> {
        match self {
            Self::RoundTrip(port) => {
                let commands = vec![vec!["SET", "bare", "1"]; tasks];
                Some(("round trip", bare::exchange(port, &commands)))
            }
            Self::SyncedWrite => Some(("synced write", bare::synced_write())),
            Self::Unknown => None,
        }
    }
}

/// The contenders on one backend, and the Redis that holds the data of their sections.
pub struct Comparison<'a> {
    pub backend: &'static str,
    pub lower_bound: LowerBound,
    pub data: &'a Redis,
    pub contenders: Vec<Contender>,
}

impl<'a> Comparison<'a> {
    /// With Seawall at `url` for its first contender.
    pub fn new(backend: &'static str, url: &str, lower_bound: LowerBound, data: &'a Redis) -> Self {
        let contenders = Vec::new();
        let mut comparison = Self {
            backend,
            lower_bound,
            data,
            contenders,
        };
        comparison.add(Contender::rust(harness::SEAWALL, "seawall", url));
        comparison
    }

    pub fn add(&mut self, contender: Contender) {
        if harness::takes_part(contender.label) {
            let data_url = self.data.url();
            self.contenders.push(Contender {
                data_url,
                ..contender
            });
        }
    }

    pub fn keep(&mut self, labels: &[&str]) {
        self.contenders
            .retain(|contender| labels.contains(&contender.label));
    }
}
