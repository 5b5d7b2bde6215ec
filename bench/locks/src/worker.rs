//! A contender's process. Those in Java and Go take the same commands.
//!
//! | Command | Work | Answer |
//! |---|---|---|
//! | `distinct NAME TASKS SECONDS` | lock and unlock, a name for each task | seconds taken, the longest wait, each task's sections |
//! | `mutex …` | `GET` and `SET` under one mutex | the same |
//! | `rwlock …` | `GET` under the read lock; one time in 20, `GET` and `SET` under the write lock | the same |
//! | `semaphore …` | `GET` under one of 8 permits | the same |
//! | `take NAME` | lock | the time after, in microseconds |
//! | `give` | unlock | the time before |

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use redis::AsyncTypedCommands;
use redis::aio::MultiplexedConnection;
use testkit::Role;
use tokio::task::JoinSet;

use crate::clients::{Access, Client, connect_redis};

pub async fn run_child(role: Role) {
    // On a worker thread, as a server's handlers would be.
    tokio::spawn(serve(role)).await.unwrap();
}

async fn serve(mut role: Role) {
    let client = Arc::new(Client::connect(role.arg(0), role.arg(1)).await);
    let data = connect_redis(role.arg(2)).await;
    let mut held = None;
    role.say("ready");
    loop {
        let command = role.hear().await;
        let answer = match command.split(' ').collect::<Vec<_>>()[..] {
            ["take", name] => {
                held = Some(client.lock(name, Access::Mutex).await);
                micros().to_string()
            }
            ["give"] => {
                let before = micros();
                client.unlock(held.take().unwrap()).await;
                before.to_string()
            }
            [work, name, tasks, seconds] => {
                let length = Duration::from_secs_f64(seconds.parse().unwrap());
                let tasks = (0..tasks.parse::<u32>().unwrap()).map(|index| Task {
                    client: client.clone(),
                    data: data.clone(),
                    work: work.into(),
                    name: if work == "distinct" {
                        format!("{name}-{index}")
                    } else {
                        name.into()
                    },
                });
                run(tasks, length).await
            }
            _ => panic!("unknown command {command}"),
        };
        role.say(answer);
    }
}

async fn run(tasks: impl Iterator<Item = Task>, length: Duration) -> String {
    let began = Instant::now();
    let tasks = JoinSet::from_iter(tasks.map(|task| task.repeat(began + length)));
    let (sections, waits): (Vec<_>, Vec<_>) = tasks.join_all().await.into_iter().unzip();
    let figures = [began.elapsed(), waits.into_iter().max().unwrap()].map(|d| d.as_secs_f64());
    let figures = figures
        .into_iter()
        .chain(sections.into_iter().map(f64::from));
    figures
        .map(|figure| figure.to_string())
        .collect::<Vec<_>>()
        .join(" ")
}

struct Task {
    client: Arc<Client>,
    data: MultiplexedConnection,
    work: String,
    name: String,
}

impl Task {
    async fn repeat(mut self, until: Instant) -> (u32, Duration) {
        let (mut sections, mut longest_wait) = (0, Duration::ZERO);
        while let asked = Instant::now()
            && asked < until
        {
            let access = match self.work.as_str() {
                "rwlock" if fastrand::u8(..20) == 0 => Access::Write,
                "rwlock" => Access::Read,
                "semaphore" => Access::Permit,
                _ => Access::Mutex,
            };
            let held = self.client.lock(&self.name, access).await;
            longest_wait = longest_wait.max(asked.elapsed());
            if self.work != "distinct" {
                let count = self.data.get_int("counter").await.unwrap().unwrap_or(0);
                if matches!(access, Access::Mutex | Access::Write) {
                    self.data.set("counter", count + 1).await.unwrap();
                }
            }
            self.client.unlock(held).await;
            sections += 1;
        }
        (sections, longest_wait)
    }
}

fn micros() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros()
}
