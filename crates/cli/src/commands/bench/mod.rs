//! `nxkv bench`: a closed loop of callers, each sending its next request when the last is answered.
//!
//! It runs on one thread and keeps no list of keys, so it takes little from nodes on the same machine.
//! Any failure or wrong reply ends the run, so a rate is only ever of correct answers.

mod caller;
mod client;
mod etcd;
mod grpc;
mod keys;
mod load;
mod redis;
mod report;
mod worker;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};
use nxkv_client::proto::{NodeStatus, node_status::Role};
use tokio::task::LocalSet;

use crate::{connect::Options, exit::Exit, input, redis_port};

/// Measure rate and latency, using keys under nxkv-bench:
#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = "claims", ignore_case = true)]
    load: Load,
    /// How to talk to the store [default: client, or redis with --redis or a load that needs it]
    #[arg(long, env = "NXKV_BENCH_VIA", ignore_case = true)]
    via: Option<Via>,
    /// The Redis-protocol server to use, which may be Redis itself [default: the leader]
    #[arg(long, env = "NXKV_BENCH_REDIS", value_name = "HOST:PORT")]
    redis: Option<String>,
    /// Send claims or reads to this etcd instead, as unary gRPC calls
    #[arg(long, env = "NXKV_BENCH_ETCD", value_name = "HOST:PORT", conflicts_with_all = ["via", "redis"])]
    etcd: Option<String>,
    /// Concurrent callers; over the Redis protocol each has a connection
    #[arg(long, env = "NXKV_BENCH_CALLERS", value_name = "N", default_value_t = 64)]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    callers: u32,
    /// Commands that a Redis connection sends at once
    #[arg(long, env = "NXKV_BENCH_PIPELINE", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u64).range(1..=1_000))]
    pipeline: u64,
    /// Connections that the callers share, with --via grpc
    #[arg(long, env = "NXKV_BENCH_CONNECTIONS", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000))]
    connections: u32,
    /// Stop after this long [default: 10s, unless --count is given]
    #[arg(long, env = "NXKV_BENCH_DURATION", value_name = "DURATION")]
    #[arg(value_parser = input::duration)]
    duration: Option<Duration>,
    /// Stop after this many operations
    #[arg(long, env = "NXKV_BENCH_COUNT", value_name = "N")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// The TTL of locks, and of claims and counters, which are then left to expire [default: 30s; none for claims]
    #[arg(long, env = "NXKV_BENCH_TTL", value_name = "DURATION", value_parser = input::duration)]
    ttl: Option<Duration>,
    /// Leave the keys in the store
    #[arg(long, env = "NXKV_BENCH_KEEP")]
    keep: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Load {
    /// SETNX of fresh keys
    Claims,
    /// SET NX PX of a fresh key, then a delete if it holds the same value
    Cycles,
    /// As cycles, released by EVALSHA; Redis protocol only
    ScriptCycles,
    /// Linearizable reads of 10,000 keys
    Reads,
    /// All callers take and release one lock: waiting in line, or by polling over the Redis protocol
    Contended,
    /// A rate limiter's script on fresh keys; Redis protocol only
    RateLimits,
    /// A hash taken and released as a lock by two scripts, as Redisson does; Redis protocol only
    HashLocks,
    /// Half of the callers LPUSH to one list, and half BRPOP; Redis protocol only
    Queue,
    /// PUBLISH to ten subscribers; Redis protocol only
    Publish,
}

impl Load {
    fn needs_redis(self) -> bool {
        !matches!(self, Self::Claims | Self::Cycles | Self::Reads | Self::Contended)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Via {
    /// One Rust client, shared by all callers
    Client,
    /// Plain unary gRPC calls to the leader
    Grpc,
    /// The Redis protocol
    Redis,
}

impl Args {
    fn via(&self) -> Via {
        if self.etcd.is_some() {
            return Via::Grpc;
        }
        let redis = self.redis.is_some() || self.load.needs_redis();
        self.via.unwrap_or(if redis { Via::Redis } else { Via::Client })
    }

    fn check(&self) -> Result<()> {
        let (redis, load) = (self.via() == Via::Redis, report::name(&self.load));
        ensure!(redis || self.redis.is_none(), "--redis needs --via redis");
        ensure!(redis || self.pipeline == 1, "--pipeline needs --via redis");
        ensure!(redis || !self.load.needs_redis(), "{load} needs --via redis");
        ensure!(self.via() == Via::Grpc || self.connections == 1, "--connections needs --via grpc");
        ensure!(self.load != Load::Contended || self.pipeline == 1, "one lock cannot be pipelined");
        ensure!(self.load != Load::Reads || self.ttl.is_none(), "the keys of reads take no --ttl");
        if matches!(self.load, Load::Queue | Load::Publish) {
            ensure!(
                self.pipeline == 1,
                "{load} waits for each delivery, so it takes no --pipeline"
            );
            ensure!(self.ttl.is_none(), "{load} leaves no keys, so it takes no --ttl");
        }
        ensure!(
            self.load != Load::Queue || self.callers.is_multiple_of(2),
            "queue needs an even number of --callers: half produce and half consume"
        );
        ensure!(self.duration != Some(Duration::ZERO), "--duration must be more than 0");
        let ttls = Duration::from_millis(1)..=Duration::from_secs(365 * 24 * 60 * 60);
        ensure!(self.ttl.is_none_or(|ttl| ttls.contains(&ttl)), "--ttl must be from 1ms to 365d");
        Ok(())
    }
}

pub async fn run(args: Args) -> Result<Exit> {
    args.check()?;
    let (options, callers) = (&args.options, args.callers as usize);
    let tasks = LocalSet::new();
    let report = match args.via() {
        Via::Client => {
            let callers = vec![client::connect(options).await?; callers];
            tasks.run_until(load::run(&args, callers)).await?
        }
        Via::Grpc if let Some(address) = &args.etcd => {
            let shared = grpc::channels(address.trim(), args.connections, options).await?;
            let shared = shared.into_iter().map(tonic::client::Grpc::new).map(etcd::Etcd);
            tasks.run_until(load::run(&args, shared.cycle().take(callers).collect())).await?
        }
        Via::Grpc => {
            let (address, _) = leader(options).await?;
            let shared = grpc::connect(&address, args.connections, options).await?;
            let callers = shared.into_iter().cycle().take(callers).collect();
            tasks.run_until(load::run(&args, callers)).await?
        }
        Via::Redis => {
            let address = match &args.redis {
                Some(address) => address.trim().to_owned(),
                None => {
                    let (endpoint, status) = leader(options).await?;
                    redis_port::address(&endpoint, &status)
                }
            };
            tasks.run_until(redis::run(&args, &address)).await?
        }
    };
    report.print(&args)?;
    Ok(Exit::DONE)
}

/// Says so if the figures will not be the leader's.
async fn leader(options: &Options) -> Result<(String, NodeStatus)> {
    let (endpoint, chosen) = redis_port::leader(options).await?;
    if chosen.role() != Role::Leader {
        crate::print::note(format_args!("{endpoint} is not the leader, which costs a hop"));
    }
    Ok((endpoint, chosen))
}
