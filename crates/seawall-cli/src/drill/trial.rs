//! One attack on one defence, with new worker processes and an empty cache.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use seawall_proxy::Proxy;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::{sleep, timeout};

use super::attack::Attack;
use super::defence::Kind;
use super::history::{Figures, History};
use super::namespace::Namespace;
use super::replicated_redis::ReplicatedRedis;
use super::table::Table;
use super::worker::{self, WorkerConfig};
use crate::interrupt::Interrupt;

/// How long a worker may take over one step.
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// What all trials share.
pub struct Environment<'a> {
    pub table: &'a Table,
    pub namespace: Option<&'a Namespace>,
    pub processes: u32,
    pub rate: u32,
}

impl Environment<'_> {
    /// However the trial ends, its workers are gone on return, so none writes after the clean-up.
    pub async fn trial(
        &self,
        attack: Attack,
        defence: Kind,
        interrupt: &mut Interrupt,
    ) -> Result<Figures> {
        let mut workers = (0..self.processes)
            .map(|_| Worker::spawn())
            .collect::<Result<Vec<_>>>()?;
        let history = interrupt
            .or(self.run_workers(attack, defence, &mut workers))
            .await;
        for worker in &mut workers {
            worker.process.kill().await?;
        }
        Ok(history?.figures())
    }

    async fn run_workers(
        &self,
        attack: Attack,
        defence: Kind,
        workers: &mut [Worker],
    ) -> Result<History> {
        let plan = attack.plan();
        let mut own_redis = match plan.failover {
            Some(_) => Some(ReplicatedRedis::start().await?),
            None => None,
        };
        let (proxy, redis) = match self.namespace {
            Some(namespace) if plan.outage.is_some() => {
                let (proxy, url) = namespace.proxy()?;
                (Some(proxy), Some(url))
            }
            namespace => (None, namespace.map(|namespace| namespace.url.clone())),
        };
        let redis = (own_redis.as_ref().map(ReplicatedRedis::url)).or(redis.map(String::from));
        let drill = self.namespace.map_or("drill", |namespace| &namespace.name);
        let config = |index| WorkerConfig {
            attack,
            defence,
            table: self.table.location.clone(),
            redis: redis.clone(),
            namespace: drill.to_owned(),
            index,
            processes: self.processes,
            rate: self.rate,
        };
        ask_all::<_, ()>(workers, config).await?;
        next_step::<()>(workers).await?;

        let outage = async {
            if let Some((proxy, outage)) = proxy.as_ref().zip(plan.outage) {
                sleep(outage.start).await;
                cut_off(proxy, outage.end - outage.start).await;
            }
        };
        let failover = async {
            match own_redis.as_mut().zip(plan.failover) {
                Some((redis, lag)) => redis.fail_over(lag).await,
                None => Ok(()),
            }
        };
        let (attacked, (), failed_over) = tokio::join!(next_step::<()>(workers), outage, failover);
        attacked.and(failed_over)?;

        let mut whole = History::default();
        for part in next_step(workers).await? {
            whole.merge(part);
        }
        Ok(whole)
    }
}

async fn cut_off(proxy: &Proxy, duration: Duration) {
    proxy.refuse();
    proxy.cut();
    sleep(duration).await;
    proxy.heal();
}

async fn next_step<A: DeserializeOwned>(workers: &mut [Worker]) -> Result<Vec<A>> {
    ask_all(workers, |_| ()).await
}

async fn ask_all<Q: Serialize, A: DeserializeOwned>(
    workers: &mut [Worker],
    question: impl Fn(u32) -> Q,
) -> Result<Vec<A>> {
    let asked = (0..)
        .zip(workers)
        .map(|(index, worker)| worker.ask(question(index)));
    let answers = timeout(TIME_LIMIT, try_join_all(asked)).await;
    answers.with_context(|| format!("a worker process was silent for {TIME_LIMIT:?}"))?
}

struct Worker {
    process: Child,
    questions: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    fn spawn() -> Result<Self> {
        let mut process = Command::new(std::env::current_exe()?)
            .arg(worker::COMMAND)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C doesn't reach another process group, so the drill can end its workers itself.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .context("cannot start a worker process")?;
        Ok(Self {
            questions: process.stdin.take().expect("stdin is piped"),
            answers: BufReader::new(process.stdout.take().expect("stdout is piped")).lines(),
            process,
        })
    }

    async fn ask<A: DeserializeOwned>(&mut self, question: impl Serialize) -> Result<A> {
        const ENDED: &str = "a worker process ended early";
        let line = serde_json::to_string(&question)? + "\n";
        self.questions
            .write_all(line.as_bytes())
            .await
            .context(ENDED)?;
        let answer = self.answers.next_line().await?.context(ENDED)?;
        Ok(serde_json::from_str(&answer)?)
    }
}
