//! `nxkv import` from a real Redis.

mod copies;
mod failures;
mod gate;
mod moving;
mod others;
mod refusals;
mod sources;

use std::{
    collections::BTreeMap,
    fs,
    net::{SocketAddr, TcpStream},
    process::Stdio,
};

use nxkv_tests::{
    Cluster, Finished, command, connect_redis, eventually, harness::program::binary, run,
};
use redis::{FromRedisValue, Pipeline, aio::MultiplexedConnection, cmd};
use tokio::process::{Child, Command};

/// A `redis-server`, which runs until it is dropped.
struct Redis {
    address: SocketAddr,
    _process: Child,
}

/// A connection that takes commands as text.
struct Console(MultiplexedConnection);

/// By database and name: a key's type and its words, in an order that does not depend on the server.
type Dump = BTreeMap<(u32, Vec<u8>), (String, Vec<Vec<u8>>)>;

impl Redis {
    /// Its address is in the cluster's own block, so any port is free. `settings` are lines of redis.conf.
    async fn start(cluster: &Cluster, port: u16, settings: &str) -> Self {
        let address = SocketAddr::from((cluster.node(1).ip(), port));
        let (ip, file) = (address.ip(), cluster.dir().join(format!("{port}.conf")));
        let base =
            format!("bind {ip}\nport {port}\nprotected-mode no\ndir {}", cluster.dir().display());
        fs::write(&file, format!("{base}\n{settings}\n")).unwrap();
        let mut server = command("redis-server");
        server.arg(file).stdout(Stdio::null());
        match settings.contains("sentinel monitor") {
            true => server.arg("--sentinel"),
            false => server.args(["--save", "", "--dbfilename", &format!("{port}.rdb")]),
        };
        let process = server.spawn().unwrap();
        eventually("Redis to listen", async || TcpStream::connect(address).is_ok()).await;
        Self { address, _process: process }
    }

    /// Starts a replica of this server, and waits until it has the data.
    async fn replicate(&self, cluster: &Cluster, port: u16, settings: &str) -> Self {
        let (ip, own_port) = (self.address.ip(), self.address.port());
        self.console().await.run("CONFIG SET repl-diskless-sync-delay 0").await;
        let settings = format!("replicaof {ip} {own_port}\nreplica-announce-ip {ip}\n{settings}");
        let replica = Self::start(cluster, port, &settings).await;
        let mut console = self.console().await;
        eventually("the replica to catch up", async || {
            let info: String = console.get("INFO replication").await;
            info.contains(&format!("port={port},state=online"))
        })
        .await;
        replica
    }

    fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    async fn console(&self) -> Console {
        Console(connect_redis(self.address).await.unwrap())
    }

    async fn is_frozen(&self) -> bool {
        let refusal = cmd("DEL").arg("probe").exec_async(&mut self.console().await.0).await.err();
        refusal.is_some_and(|error| error.code() == Some("NOREPLICAS"))
    }
}

impl Console {
    async fn of(cluster: &Cluster) -> Self {
        Self(cluster.leader().await.redis().await)
    }

    async fn get<T: FromRedisValue>(&mut self, line: &str) -> T {
        let reply = redis::Cmd::new()
            .arg(line.split(' ').collect::<Vec<_>>())
            .query_async(&mut self.0)
            .await;
        reply.unwrap_or_else(|error| panic!("{line}: {error}"))
    }

    /// Runs commands with `; ` between them.
    async fn run(&mut self, lines: &str) {
        for line in lines.split("; ") {
            self.get::<()>(line).await;
        }
    }

    async fn send(&mut self, commands: &Pipeline) {
        commands.exec_async(&mut self.0).await.unwrap();
    }

    async fn setting(&mut self, name: &str) -> u64 {
        self.get::<(String, u64)>(&format!("CONFIG GET {name}")).await.1
    }

    /// It shares no code with the import's own check.
    async fn dump(&mut self) -> Dump {
        let mut dump = Dump::new();
        for db in (0..16).rev() {
            self.run(&format!("SELECT {db}")).await;
            let keys: Vec<Vec<u8>> = self.get("KEYS *").await;
            for keys in keys.chunks(500) {
                let (mut types, mut reads) = (Pipeline::new(), Pipeline::new());
                keys.iter().for_each(|key| _ = types.cmd("TYPE").arg(key));
                let types: Vec<String> = types.query_async(&mut self.0).await.unwrap();
                for (key, kind) in keys.iter().zip(&types) {
                    match &**kind {
                        "hash" => reads.cmd("HGETALL").arg(key),
                        "list" => reads.cmd("LRANGE").arg(key).arg(0).arg(-1),
                        "set" => reads.cmd("SMEMBERS").arg(key),
                        "zset" => reads.cmd("ZRANGE").arg(key).arg(0).arg(-1).arg("WITHSCORES"),
                        _ => reads.cmd("MGET").arg(key),
                    };
                }
                let values: Vec<Vec<Vec<u8>>> = reads.query_async(&mut self.0).await.unwrap();
                for ((key, kind), mut words) in keys.iter().zip(types).zip(values) {
                    match &*kind {
                        "hash" => words.as_chunks_mut::<2>().0.sort(),
                        "set" => words.sort(),
                        "zset" => words.iter_mut().skip(1).step_by(2).for_each(|score| {
                            let number: f64 = str::from_utf8(score).unwrap().parse().unwrap();
                            *score = (number + 0.0).to_string().into();
                        }),
                        _ => {}
                    }
                    dump.insert((db, key.clone()), (kind, words));
                }
            }
        }
        dump
    }
}

/// A cluster of one, and a Redis with these settings.
async fn pair(settings: &str) -> (Cluster, Redis) {
    let cluster = Cluster::solo().await;
    let redis = Redis::start(&cluster, 6379, settings).await;
    (cluster, redis)
}

fn import_command(cluster: &Cluster, url: &str, flags: &str) -> Command {
    // Tests that run as a background job ignore SIGINT, and the import would leave it so.
    let mut import = command("env");
    import.arg("--default-signal").arg(binary());
    import.env("NXKV_ENDPOINTS", cluster.endpoints().join(",")).env("NXKV_TIMEOUT", "60s");
    import.args(["import", url]).args(flags.split_whitespace());
    import
}

async fn import(cluster: &Cluster, redis: &Redis, flags: &str) -> Finished {
    run(&mut import_command(cluster, &redis.url(), flags)).await
}

async fn assert_same_keys(cluster: &Cluster, redis: &Redis) {
    let (ours, theirs) =
        (Console::of(cluster).await.dump().await, redis.console().await.dump().await);
    let mut keys = ours.keys().chain(theirs.keys());
    let differing = keys.find(|key| ours.get(key) != theirs.get(key));
    assert_eq!(differing.map(|(db, key)| (db, key.escape_ascii().to_string())), None);
}

async fn assert_empty(cluster: &Cluster) {
    assert_eq!(Console::of(cluster).await.dump().await.into_keys().next(), None);
}

#[track_caller]
fn assert_ends(finished: &Finished, code: i32, words: &[&str]) {
    assert_eq!(finished.code, Some(code), "{finished:#?}");
    let said = format!("{}{}", finished.stderr, finished.stdout);
    assert!(words.iter().all(|wanted| said.contains(wanted)), "not all of {words:?} in:\n{said}");
}

/// Runs the commands that the last heading on standard error has under it.
async fn unfreeze_as_told(finished: &Finished) {
    let (_, commands) = finished.stderr.rsplit_once("undo that with\n").unwrap();
    for line in commands.lines().map_while(|line| line.strip_prefix("nxkv:   ")) {
        assert_eq!(run(command("sh").args(["-c", line])).await.success(), "OK\n");
    }
}
