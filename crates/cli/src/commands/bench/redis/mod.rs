//! The loads over the Redis protocol, using only commands that Redis 8.4 has too.

mod connection;
mod plain;
mod publish;
mod queue;
mod scripts;

use anyhow::Result;

use self::{
    plain::RedisCaller,
    scripts::{HashLocker, RateLimiter},
};
use super::{Args, Load, load, report::BenchReport};

pub async fn run(args: &Args, address: &str) -> Result<BenchReport> {
    let connect = |count| connection::connect(address, count, &args.options);
    let connections = connect(args.callers as usize).await?;
    match args.load {
        Load::Claims | Load::Cycles | Load::Reads | Load::Contended => {
            load::run(args, connections.into_iter().map(RedisCaller::new).collect()).await
        }
        Load::ScriptCycles => {
            load::run(args, each(connections, RedisCaller::with_script).await?).await
        }
        Load::RateLimits => load::run(args, each(connections, RateLimiter::new).await?).await,
        Load::HashLocks => load::run(args, each(connections, HashLocker::new).await?).await,
        Load::Queue => load::run(args, queue::pairs(connections)).await,
        Load::Publish => {
            let subscribers = connect(publish::SUBSCRIBERS).await?;
            let (publishers, _listening) = publish::start(connections, subscribers).await?;
            load::run(args, publishers).await
        }
    }
}

async fn each<C, W>(connections: Vec<C>, prepare: impl AsyncFn(C) -> Result<W>) -> Result<Vec<W>> {
    let mut workers = Vec::new();
    for connection in connections {
        workers.push(prepare(connection).await?);
    }
    Ok(workers)
}
