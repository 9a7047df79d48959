//! Does what its standard input says, through the Rust client. `../driver.rs` lists the commands.

use std::{env, fs, io, time::Duration};

use futures::future::try_join_all;
use nxkv_client::{Client, Error, LockGuard, Once, Result, Set, Txn, Watcher};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
struct Held {
    lock: Option<LockGuard>,
    watcher: Option<Watcher>,
}

/// The client's error, or none if the work of `once` was told to fail.
struct Failure(Option<Error>);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(Some(error))
    }
}

fn read_line() -> Option<String> {
    block_in_place(|| io::stdin().lines().next()).map(Result::unwrap)
}

fn millis(word: &str) -> Duration {
    Duration::from_millis(word.parse().unwrap())
}

async fn count(client: &Client, key: &str) -> Result<String> {
    let stop = CancellationToken::new();
    let stopper = stop.clone();
    tokio::task::spawn_blocking(move || (read_line(), stopper.cancel()));
    let worker = async |_| {
        let mut sums = Vec::new();
        while !stop.is_cancelled() {
            sums.push(client.incr(key, 1).await?.to_string());
        }
        Ok::<_, Error>(sums)
    };
    Ok(try_join_all((0..3).map(worker)).await?.concat().join(" "))
}

async fn obey(client: &Client, held: &mut Held, words: &[&str]) -> Result<String, Failure> {
    Ok(match *words {
        ["setnx", key, bytes, ttl] => {
            let value = vec![b'v'; bytes.parse().unwrap()];
            let won = client.set_nx(key, value, Some(millis(ttl))).await?.set;
            if won { "won" } else { "lost" }.into()
        }
        ["incr", key] => client.incr(key, 1).await?.to_string(),
        ["count", key] => count(client, key).await?,
        ["lock", key, ttl, name] => {
            let lock = client.lock(key, millis(ttl)).label(name).acquire().await?;
            held.lock.insert(lock).token().to_string()
        }
        ["held"] => held.lock.as_ref().unwrap().time_left().is_ok().to_string(),
        ["fenced", key] => {
            let fence = held.lock.as_ref().unwrap().fence();
            client.txn(Txn::new().when(fence).then(Set::new(key, "v"))).await?.succeeded.to_string()
        }
        ["unlock"] => held.lock.take().unwrap().release().await?.to_string(),
        ["leader", key] => client.election(key).leader().await?.unwrap().name,
        ["watch", prefix, from] => {
            let watch = client.watch_prefix(prefix).from_revision(from.parse().unwrap());
            held.watcher = Some(watch.start().await?);
            "watching".into()
        }
        ["next"] => held.watcher.as_mut().unwrap().next().await?.value.escape_ascii().to_string(),
        ["once", key, ttl] => {
            let work = async {
                println!("working");
                read_line().filter(|result| result != "fail").ok_or(Failure(None))
            };
            match client.once(key, millis(ttl), Duration::from_secs(600), work).await? {
                Once::Done(result) => result.escape_ascii().to_string(),
                Once::UnderWay => "under way".into(),
            }
        }
        _ => panic!("unknown command: {words:?}"),
    })
}

#[tokio::main(worker_threads = 1)]
async fn main() -> Result<()> {
    let timeout = millis(&env::var("TIMEOUT_MS").unwrap());
    let mut builder = Client::builder(env::var("ENDPOINTS").unwrap()).timeout(timeout);
    if let Ok(token) = env::var("TOKEN") {
        builder = builder.token(token);
    }
    if let Ok(path) = env::var("TLS_CA") {
        builder = builder.tls_ca(fs::read(path).unwrap());
    }
    let (client, mut held) = (builder.build()?, Held::default());
    while let Some(line) = read_line() {
        match obey(&client, &mut held, &line.split(' ').collect::<Vec<_>>()).await {
            Ok(answer) => println!("{answer}"),
            Err(Failure(Some(error))) => println!("{:?}: {error}", error.kind()),
            Err(Failure(None)) => println!("failed"),
        }
    }
    Ok(())
}
