use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::clock::Environment;
use crate::port::Port;
use crate::process::Scratch;
use crate::server::{LaunchConfig, Server, Snapshot};
use crate::{Certificates, Clock, PATIENCE, program};

const JARS: [&str; 5] = [
    "zookeeper",
    "slf4j-simple",
    "netty-codec",
    "netty-resolver",
    "netty-transport-native-unix-common",
];
/// Sessions of 0.2 to 600 s, and patience with a loaded machine.
const SETTINGS: &str = "tickTime=100\nmaxSessionTimeout=600000\ninitLimit=200\nsyncLimit=50\n\
    forceSync=no\nmaxClientCnxns=0\nadmin.enableServer=false\n4lw.commands.whitelist=*\n\
    dataDir=./data\nclientPortAddress=127.0.0.1\n";

/// One or more ZooKeeper servers of the test's own.
pub struct ZooKeeper {
    servers: Vec<Server>,
    ports: Vec<Port>,
}

impl ZooKeeper {
    /// Starts one server, which never waits for the disk.
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// Starts one server with more lines for its `zoo.cfg`.
    pub fn start_with(settings: &str) -> Self {
        Self::launch(1, settings, Vec::new(), true, &Vec::new())
    }

    /// Starts one server that takes the time from `clock`.
    pub fn start_on(clock: &Clock) -> Self {
        Self::launch(1, "", Vec::new(), true, &clock.environment())
    }

    /// Starts one server as in production: it waits for the disk, and Java optimises in full.
    pub fn start_durable() -> Self {
        Self::launch(1, "forceSync=yes", Vec::new(), false, &Vec::new())
    }

    /// Starts three servers, and returns once they have a leader.
    pub fn start_ensemble() -> Self {
        let ports: Vec<_> = (0..6).map(|_| Port::reserve()).collect();
        let member = |(id, pair): (usize, &[Port])| {
            format!(
                "server.{id}=127.0.0.1:{}:{}\n",
                pair[0].number, pair[1].number
            )
        };
        let members: String = (1..).zip(ports.chunks(2)).map(member).collect();
        Self::launch(3, &members, ports, true, &Vec::new())
    }

    /// Starts one server that also speaks TLS, and returns the URL for that.
    pub fn start_secure(certificates: &Certificates) -> (Self, String) {
        let read = |stem| fs::read(certificates.path(stem)).expect("cannot read a PEM file");
        let (identity, port) = (certificates.path("identity"), Port::reserve());
        fs::write(&identity, [read("key"), read("cert")].concat()).expect("cannot write");
        let settings = format!(
            "secureClientPort={}\nsecureClientPortAddress=127.0.0.1\n\
             serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n\
             ssl.keyStore.location={}\nssl.trustStore.location={}\n",
            port.number,
            identity.display(),
            certificates.path("ca").display(),
        );
        let zookeeper = Self::launch(1, &settings, vec![port], true, &Vec::new());
        let port = zookeeper.ports[0].number;
        until("TLS is served", || {
            TcpStream::connect(("127.0.0.1", port)).ok()
        });
        let url = format!(
            "zookeeper+tls://127.0.0.1:{port}/locks?{}",
            certificates.query()
        );
        (zookeeper, url)
    }

    /// One server's `host:port`.
    pub fn host(&self, server: usize) -> String {
        format!("127.0.0.1:{}", self.servers[server].port())
    }

    /// The URL of the path `/locks` on all the servers.
    pub fn url(&self) -> String {
        let hosts: Vec<_> = (0..self.servers.len()).map(|n| self.host(n)).collect();
        format!("zookeeper://{}/locks", hosts.join(","))
    }

    /// A server's answer to a four-letter command, such as `wchp`. Empty if it gives none.
    pub fn ask(&self, server: usize, command: &str) -> String {
        let mut answer = String::new();
        _ = TcpStream::connect(self.host(server)).and_then(|mut stream| {
            stream.set_read_timeout(Some(Duration::from_secs(2)))?;
            stream.write_all(command.as_bytes())?;
            stream.read_to_string(&mut answer)
        });
        answer
    }

    /// Waits for an ensemble to have a leader, and returns its index.
    pub fn leader(&self) -> usize {
        let leads = |server: &usize| self.ask(*server, "srvr").contains("Mode: leader");
        until("there is a leader", || (0..self.servers.len()).find(leads))
    }

    /// Stops a server's process. Its connections stay open, and silent.
    pub fn freeze(&self, server: usize) {
        self.servers[server].process().freeze();
    }

    /// Lets a frozen server go on.
    pub fn thaw(&self, server: usize) {
        self.servers[server].process().thaw();
    }

    /// Kills a server.
    pub fn stop(&mut self, server: usize) {
        self.servers[server].stop();
    }

    /// Kills a server if it runs, and starts it with its data.
    pub fn restart(&mut self, server: usize) {
        self.servers[server].restart();
        self.await_service(server);
    }

    /// Takes a snapshot of a server that is not being written to.
    pub fn save(&self, server: usize) -> Snapshot {
        let (data, copy) = (
            self.servers[server].directory().join("data"),
            Scratch::new(),
        );
        program::output(Command::new("cp").arg("-R").arg(data).arg(copy.path()));
        Snapshot(copy)
    }

    /// Kills a server if it runs, and starts it with the data of `snapshot`.
    pub fn restart_from(&mut self, server: usize, snapshot: Snapshot) {
        self.servers[server].restart_from(snapshot);
        self.await_service(server);
    }

    /// Kills a server if it runs, and starts it with no data.
    pub fn restart_empty(&mut self, server: usize) {
        self.stop(server);
        let data = self.servers[server].directory().join("data/version-2");
        fs::remove_dir_all(data).expect("cannot remove the data");
        self.restart(server);
    }

    fn launch(
        count: usize,
        settings: &str,
        ports: Vec<Port>,
        starts_fast: bool,
        environment: &Environment,
    ) -> Self {
        let servers = scope(|threads| {
            let start =
                |id| threads.spawn(move || start_server(id, settings, starts_fast, environment));
            let starting: Vec<_> = (1..=count).map(start).collect();
            let started = starting.into_iter().map(|thread| thread.join());
            started.collect::<Result<_, _>>().expect("no ZooKeeper")
        });
        let zookeeper = Self { servers, ports };
        (0..count).for_each(|server| zookeeper.await_service(server));
        zookeeper
    }

    fn await_service(&self, server: usize) {
        until("ZooKeeper serves", || {
            self.ask(server, "srvr").find("Mode: ")
        });
    }
}

fn start_server(id: usize, settings: &str, starts_fast: bool, environment: &Environment) -> Server {
    let jars = JARS
        .map(|name| format!("/usr/share/java/{name}.jar"))
        .join(":");
    let class_path = std::env::var("ZOOKEEPER_CLASSPATH").unwrap_or_else(|_| {
        let is_installed = jars.split(':').all(|jar| Path::new(jar).exists());
        assert!(
            is_installed,
            "ZooKeeper is not installed: run scripts/test, or set ZOOKEEPER_CLASSPATH"
        );
        jars
    });
    let (scratch, port) = (Scratch::new(), Port::reserve());
    let settings = format!("{SETTINGS}clientPort={}\n{settings}", port.number);
    fs::create_dir(scratch.path().join("data")).expect("cannot make the data directory");
    for (file, text) in [("zoo.cfg", settings), ("data/myid", id.to_string())] {
        fs::write(scratch.path().join(file), text).expect("cannot write the settings");
    }
    let environment = environment.clone();
    let config = LaunchConfig {
        command: Box::new(move |_, _| {
            let mut command = program::find("java", "default-jdk-headless");
            command
                .args(starts_fast.then_some("-XX:TieredStopAtLevel=1"))
                .args([
                    "-XX:+UseSerialGC",
                    "-XX:-UsePerfData",
                    "-Xmx512m",
                    "-cp",
                    &class_path,
                ])
                .args(["-Dzookeeper.jmx.log4j.disable=true"])
                .args([
                    "org.apache.zookeeper.server.quorum.QuorumPeerMain",
                    "./zoo.cfg",
                ])
                .envs(environment.clone());
            command
        }),
        ready: "binding to port",
        kill_signal: Signal::KILL,
    };
    Server::start_at(port, scratch, config)
}

fn until<T>(what: &str, mut outcome: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(outcome) = outcome() {
            return outcome;
        }
        assert!(
            began.elapsed() < 4 * PATIENCE,
            "waited in vain for this: {what}"
        );
        sleep(Duration::from_millis(50));
    }
}
