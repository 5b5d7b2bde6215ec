//! The faults.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use testkit::{Child, Deployment, Proxy, ZooKeeper};

use crate::backend::Servers;
use crate::history::now;
use crate::trial::{Environment, WORKERS};
use crate::{shard, stall};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillClient,
    PauseClient,
    /// Connections are closed, and new ones refused.
    Reset,
    /// Connections go silent for good.
    Silence,
    /// One direction is held back, and delivered late.
    HoldRequests,
    HoldReplies,
    Delay,
    PauseServer,
    /// A crash. Redis comes back from a snapshot that lacks the last second or more.
    Restart,
    RestartEmpty,
    Flush,
    /// The primary is killed, and replaced by a replica that lacks the last second or more.
    Failover,
    /// Such a replica is promoted while the primary still runs.
    Takeover,
    /// A planned failover, to a replica that keeps up.
    Switchover,
    /// A `Failover` in which one client is paused while the replica lags, and the others are killed
    /// with the primary. Only those that missed the last writes are left.
    DoubleFailover,
    MoveSlots,
    /// A shard without the log is away for a while, and then back.
    PauseShard,
    SilenceShard,
    /// It is killed, and comes back from a snapshot that lacks the last second or more.
    RestartShard,
    /// It is killed, and only later replaced by a replica that lacks as much.
    ReplaceShard,
    /// It turns one client away, and serves the others.
    DenyShard,
    /// Every client and server stops, as if the machine had.
    Stall,
}

impl Fault {
    pub const OF_A_SHARD: &[Self] = &[
        Self::PauseShard,
        Self::SilenceShard,
        Self::RestartShard,
        Self::ReplaceShard,
        Self::DenyShard,
    ];

    pub fn is_of_a_shard(self) -> bool {
        Self::OF_A_SHARD.contains(&self)
    }

    /// Whether a client that it reaches may be out of touch with Redis, where C2 ends.
    pub fn cuts_off(self) -> bool {
        !matches!(self, Self::PauseClient | Self::Flush | Self::MoveSlots) && !self.is_of_a_shard()
    }

    pub fn pauses_a_client(self) -> bool {
        matches!(self, Self::PauseClient | Self::DoubleFailover | Self::Stall)
    }
}

/// One fault, from when it began until the servers were whole again.
#[derive(Clone, Debug)]
pub struct FaultPeriod {
    pub fault: Fault,
    pub began: Duration,
    pub ended: Duration,
    /// The one worker that it affected; `None` for all.
    pub victim: Option<usize>,
}

impl FaultPeriod {
    pub fn reaches(&self, worker: usize) -> bool {
        self.victim.is_none_or(|victim| victim == worker)
    }
}

pub fn inject(environment: &mut Environment, fault: Fault, random: &mut Rng) -> FaultPeriod {
    // Mostly longer than a lease and than trust, or nothing would be put to the test.
    let span = Duration::from_millis(if random.u8(..4) == 0 {
        random.u64(50..1500)
    } else {
        random.u64(3000..4500)
    });
    let (worker, shard) = (random.usize(..WORKERS), random.usize(..usize::MAX));
    let lag = Duration::from_millis(random.u64(1000..2000));
    let (mut began, mut victim) = (now(), None);
    match (fault, &mut environment.servers) {
        (Fault::KillClient, _) => {
            victim = Some(worker);
            environment.workers[worker] = environment.spawn(worker);
        }
        (Fault::PauseClient, _) => {
            victim = Some(worker);
            environment.workers[worker].freeze();
            sleep(span);
            environment.workers[worker].thaw();
        }
        (
            Fault::Reset | Fault::Silence | Fault::HoldRequests | Fault::HoldReplies | Fault::Delay,
            servers,
        ) => {
            let proxy = match servers {
                Servers::Redis(redis) if environment.proxies.is_empty() => {
                    redis.nodes[a_primary(redis, shard)].proxy.as_ref().unwrap()
                }
                _ => &environment.proxies[*victim.insert(worker)],
            };
            inject_link_fault(proxy, fault, random);
            sleep(span);
            proxy.heal();
        }
        (Fault::Stall, servers) => {
            let servers = servers.redis_processes();
            servers.iter().for_each(|server| server.freeze());
            environment.workers.iter().for_each(Child::freeze);
            sleep(span.max(stall::LONG));
            // The clients wake first, so their timeouts end before any answer can come.
            environment.workers.iter().for_each(Child::thaw);
            servers.iter().for_each(|server| server.thaw());
        }
        (_, Servers::Redis(cluster)) if fault.is_of_a_shard() => {
            return shard::inject(cluster, fault, (shard, worker), lag);
        }
        (Fault::DoubleFailover, Servers::Redis(redis)) => {
            let primary = a_primary(redis, shard);
            prepare_loss(redis, primary, Fault::Failover);
            let replica = redis.replica_of(primary).unwrap();
            environment.workers[worker].freeze();
            sleep(lag);
            redis.nodes[primary].redis.stop();
            for other in (0..WORKERS).filter(|&other| other != worker) {
                environment.workers[other].kill();
            }
            environment.workers[worker].thaw();
            redis.await_promotion(replica);
            redis.nodes[primary].redis.restart();
            redis.settle();
            for other in (0..WORKERS).filter(|&other| other != worker) {
                environment.workers[other] = environment.spawn(other);
            }
        }
        (_, Servers::Redis(redis)) => {
            let primary = a_primary(redis, shard);
            if prepare_loss(redis, primary, fault) {
                sleep(lag);
                began = now();
            }
            inject_redis_fault(redis, primary, fault, span, random);
        }
        (_, Servers::Service(service)) => {
            service.stall_replica();
            sleep(lag);
            began = now();
            match fault {
                Fault::Failover => service.fail_over(),
                _ => service.take_over(),
            }
            sleep(span);
            service.attach_replica();
        }
        (_, Servers::ZooKeeper(servers)) => inject_zookeeper_fault(servers, fault, span),
        (_, Servers::Postgres(server)) => server.restart(),
        (_, Servers::MariaDb(server)) => server.restart(),
        (_, Servers::None) => unreachable!("there is no server for {fault:?}"),
    }
    if let Servers::Redis(redis) = &environment.servers {
        redis.settle();
    }
    let ended = now();
    FaultPeriod {
        fault,
        began,
        ended,
        victim,
    }
}

fn a_primary(redis: &Deployment, any: usize) -> usize {
    let primaries = redis.primaries();
    primaries[any % primaries.len()]
}

fn inject_link_fault(proxy: &Proxy, fault: Fault, random: &mut Rng) {
    match fault {
        Fault::Reset => {
            proxy.refuse();
            proxy.cut();
        }
        Fault::Silence => proxy.black_hole(),
        Fault::HoldRequests => proxy.hold_requests(),
        Fault::HoldReplies => proxy.hold_replies(),
        _ => {
            proxy.delay_requests(Duration::from_millis(random.u64(..400)));
            proxy.delay_replies(Duration::from_millis(random.u64(..400)));
        }
    }
}

/// Takes a snapshot or stalls the replica if the fault needs it. Returns whether the writes from now
/// on are going to be lost.
fn prepare_loss(redis: &Deployment, primary: usize, fault: Fault) -> bool {
    match fault {
        Fault::Restart => redis.nodes[primary].redis.run(&["SAVE"]),
        Fault::Failover | Fault::Takeover => redis.stall(redis.replica_of(primary).unwrap()),
        _ => return false,
    }
    true
}

fn inject_redis_fault(
    redis: &mut Deployment,
    primary: usize,
    fault: Fault,
    span: Duration,
    random: &mut Rng,
) {
    let replica = redis.replica_of(primary);
    let server = &mut redis.nodes[primary].redis;
    match fault {
        Fault::PauseServer => {
            server.freeze();
            sleep(span);
            server.thaw();
        }
        Fault::Restart => {
            server.stop();
            sleep(span / 4);
            server.restart_from_snapshot();
        }
        Fault::RestartEmpty => server.restart(),
        Fault::Flush => server.run(&["FLUSHALL"]),
        Fault::Failover => {
            server.stop();
            redis.await_promotion(replica.unwrap());
            // Long enough for every client to have found the new primary.
            sleep(span);
            redis.nodes[primary].redis.restart();
        }
        Fault::Takeover => redis.promote(replica.unwrap()),
        Fault::Switchover => redis.switch_over(replica.unwrap()),
        _ => {
            let keys: Vec<_> = redis
                .primaries()
                .iter()
                .flat_map(|&node| redis.nodes[node].redis.keys())
                .collect();
            for part in ["log:head", "locks", "locks", "entry:rows"] {
                let such: Vec<_> = keys.iter().filter(|key| key.contains(part)).collect();
                if let Some(key) = random.choice(such) {
                    redis.move_slot(redis.slot_of(key), || sleep(Duration::from_millis(10)));
                }
            }
        }
    }
}

fn inject_zookeeper_fault(servers: &mut ZooKeeper, fault: Fault, span: Duration) {
    let is_alone = !servers.url().contains(',');
    let leader = if is_alone { 0 } else { servers.leader() };
    if fault == Fault::PauseServer {
        servers.freeze(leader);
        sleep(span);
        servers.thaw(leader);
    } else {
        servers.stop(leader);
        sleep(span);
        servers.restart(leader);
    }
}
