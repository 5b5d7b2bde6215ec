//! One client process: a few tasks that go on until the trial is over.

mod caching;
mod locking;
mod recipes;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use testkit::Role;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::backend::Backend;
use crate::history::Recorder;
use crate::stall;

pub const BUDGET: usize = 3;
pub const LEASE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub struct WorkerConfig {
    pub backend: Backend,
    pub url: String,
    pub directory: PathBuf,
    pub worker: usize,
    pub seed: u64,
}

struct Worker {
    config: WorkerConfig,
    recorder: Recorder,
    finishing: CancellationToken,
}

pub fn run(mut role: Role) -> ! {
    let config: WorkerConfig = serde_json::from_str(role.arg(0)).unwrap();
    fastrand::seed(config.seed * 100 + config.worker as u64);
    let worker = Worker {
        recorder: Recorder::open(&config.directory, config.worker),
        config,
        finishing: CancellationToken::new(),
    };
    stall::record_all(worker.recorder.clone());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(async {
        let listen = async {
            role.hear().await;
            worker.finishing.cancel();
        };
        tokio::join!(listen, caching::work(&worker), locking::work(&worker));
    });
    worker.recorder.flush();
    role.say("finished");
    std::process::exit(0)
}

impl Worker {
    /// Takes `step` again and again, with pauses of up to `millis`.
    async fn repeat(&self, millis: u64, step: impl AsyncFn()) {
        while !self.finishing.is_cancelled() {
            step().await;
            up_to(millis).await;
        }
    }
}

async fn up_to(millis: u64) {
    sleep(Duration::from_millis(fastrand::u64(..=millis))).await;
}
