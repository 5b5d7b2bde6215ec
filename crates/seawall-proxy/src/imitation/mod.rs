//! Makes a real Redis behave as a [`Profile`](crate::Profile) says.
//!
//! Only requests are changed. Where the service would answer differently, the request becomes a
//! script that gives that answer, so replies and pushes pass untouched and in their order.

mod resp;

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;

use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader, DuplexStream};
use tokio::net::TcpStream;

use self::resp::Command;
use crate::profile::{Behaviour, Slots};

/// Past this many, the table of scripts starts again, and clients send their scripts anew.
const MOST_SCRIPTS: usize = 1000;
/// No client writes to this database, so it reads like a replica that lacks every write.
const READ_REPLICA: &str = "redis.call('SELECT', 15) return redis.call(unpack(ARGV))";
const CROSS_SLOT: &str = "CROSSSLOT Keys in request don't hash to the same slot";

pub(crate) struct Imitation {
    behaviour: Behaviour,
    address: SocketAddr,
    /// The SHA-1 of each client's script, and that of the script which runs it.
    scripts: Mutex<HashMap<Vec<u8>, Vec<u8>>>,
}

impl Imitation {
    pub fn new(behaviour: Behaviour, address: SocketAddr) -> Self {
        Self {
            behaviour,
            address,
            scripts: Mutex::default(),
        }
    }

    /// Carries one client's traffic until the server closes the connection.
    pub async fn serve(&self, client: DuplexStream, mut server: TcpStream) -> io::Result<()> {
        let (from_client, mut to_client) = tokio::io::split(client);
        let (mut from_server, mut to_server) = server.split();
        let requests = async {
            let mut from_client = BufReader::new(from_client);
            while let Ok(command) = resp::read(&mut from_client).await {
                to_server
                    .write_all(&resp::encode(&self.rewrite(command)))
                    .await?;
            }
            to_server.shutdown().await?;
            std::future::pending().await
        };
        tokio::select! {
            ended = requests => ended,
            ended = tokio::io::copy(&mut from_server, &mut to_client) => ended.map(drop),
        }
    }

    fn rewrite(&self, command: Command) -> Command {
        let behaviour = &self.behaviour;
        let Some((name, arguments)) = command.split_first() else {
            return command;
        };
        let name = String::from_utf8_lossy(name).to_uppercase();
        let is_cluster = behaviour.slots == Slots::KeysAndChannels;
        match &*name {
            _ if behaviour
                .unknown_commands
                .split_whitespace()
                .any(|unknown| unknown == name) =>
            {
                error(&format!("ERR unknown command '{name}'"))
            }
            "EVAL" | "EVALSHA" if arguments.len() >= 2 => self.rewrite_script(&name, command),
            "INFO" => {
                let fields = [behaviour.hidden_fields, behaviour.replaced_fields].map(Vec::from);
                eval(include_str!("info.lua"), &[&fields, arguments].concat())
            }
            "GET" | "MGET" if behaviour.reads_replica => eval(READ_REPLICA, &command),
            "DEL" | "EXISTS" | "MGET" | "TOUCH" | "UNLINK"
                if is_cluster && spans_slots(arguments) =>
            {
                error(CROSS_SLOT)
            }
            // The service calls itself one shard with a replica, and moves the real slots unseen.
            "CLUSTER" if is_cluster => {
                let node = format!("{{'{}', {}}}", self.address.ip(), self.address.port());
                eval(&format!("return {{{{0, 16383, {node}, {node}}}}}"), &[])
            }
            _ => command,
        }
    }

    fn rewrite_script(&self, name: &str, mut command: Command) -> Command {
        let key_count = String::from_utf8_lossy(&command[2]).parse().unwrap_or(0);
        let keys = command[3..].get(..key_count).unwrap_or_default();
        if self.behaviour.slots != Slots::Nothing && keys.is_empty() {
            return error("ERR Lua scripts without any input keys are not supported");
        }
        if self.behaviour.slots != Slots::Nothing && spans_slots(keys) {
            return error(CROSS_SLOT);
        }
        let mut scripts = self.scripts.lock();
        if name == "EVALSHA" {
            let Some(wrapped) = scripts.get(&command[1]) else {
                return error("NOSCRIPT No matching script. Please use EVAL.");
            };
            command[1] = wrapped.clone();
            return command;
        }

        let source = String::from_utf8_lossy(&command[1]);
        if self.behaviour.inspects_scripts && source.contains("unpack") {
            return error("ERR bad lua script for redis cluster, unpack is not allowed");
        }
        let wrapped = self.wrap(&source).into_bytes();
        if scripts.len() >= MOST_SCRIPTS {
            scripts.clear();
        }
        scripts.insert(sha1(&command[1]), sha1(&wrapped));
        command[1] = wrapped;
        command
    }

    /// The client's script starts on the first line, so that errors name its own lines.
    fn wrap(&self, source: &str) -> String {
        let Behaviour {
            unknown_commands,
            slots,
            has_doubles,
            wraps_errors,
            ..
        } = self.behaviour;
        let (checks_keys, checks_channels) =
            (slots != Slots::Nothing, slots == Slots::KeysAndChannels);
        format!(
            "local server, redis = redis, nil local function script() {source}\nend\n\
             local unknown = ' {unknown_commands} '\n\
             local checks_keys, checks_channels = {checks_keys}, {checks_channels}\n\
             local has_doubles, wraps_errors = {has_doubles}, {wraps_errors}\n{}",
            include_str!("script.lua")
        )
    }
}

fn eval(source: &str, arguments: &[Vec<u8>]) -> Command {
    [&["EVAL", source, "0"].map(Vec::from), arguments].concat()
}

fn error(message: &str) -> Command {
    eval("return {err = ARGV[1]}", &[message.into()])
}

fn sha1(source: &[u8]) -> Vec<u8> {
    sha1_smol::Sha1::from(source).digest().to_string().into()
}

fn spans_slots(keys: &[Vec<u8>]) -> bool {
    keys.windows(2)
        .any(|pair| slot_of(&pair[0]) != slot_of(&pair[1]))
}

/// Written apart from Seawall's own, so that a mistake there doesn't pass here.
fn slot_of(key: &[u8]) -> u16 {
    let after_brace = key
        .splitn(2, |&byte| byte == b'{')
        .nth(1)
        .unwrap_or_default();
    let hashed = match after_brace.iter().position(|&byte| byte == b'}') {
        Some(length @ 1..) => &after_brace[..length],
        _ => key,
    };
    crc16::State::<crc16::XMODEM>::calculate(hashed) % 16_384
}
