//! nxkv and a real Redis must give the same replies.

use std::{
    env,
    net::{SocketAddr, TcpListener, TcpStream},
    process::Stdio,
};

use nxkv_tests::{Cluster, command, eventually};
use rand::{SeedableRng, rngs::StdRng};
use tokio::{process::Child, task::spawn_blocking};

use crate::{random, scenario, wire::Wire};

const SEQUENCES: usize = 100;
const COMMANDS_A_SEQUENCE: usize = 100;

pub fn seed() -> u64 {
    let seed = env::var("NXKV_SEED").map_or_else(|_| rand::random(), |seed| seed.parse().unwrap());
    println!("NXKV_SEED={seed}");
    seed
}

/// It runs until the child is dropped.
pub async fn start_redis() -> (Child, SocketAddr) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut redis = command("redis-server");
    redis.args(["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()]);
    // It ends a blocking command only at a tick.
    redis.args(["--hz", "500"]);
    let child = redis.stdout(Stdio::null()).spawn().unwrap();
    eventually("Redis to listen", async || TcpStream::connect(address).is_ok()).await;
    (child, address)
}

#[tokio::test]
async fn redis_passes_the_scenarios_too() {
    let (_redis, address) = start_redis().await;
    scenario::run(&scenario::COMMON.concat(), || Wire::to_empty_store(address));
}

#[tokio::test]
async fn random_commands_get_the_same_replies() {
    let seed = seed();
    let (_redis, theirs) = start_redis().await;
    let cluster = Cluster::start(3).await;
    let ours = cluster.follower().await.redis_address();

    let compare = move || {
        let mut rng = StdRng::seed_from_u64(seed);
        for _ in 0..SEQUENCES {
            let commands = random::sequence(&mut rng, COMMANDS_A_SEQUENCE);
            let [ours, theirs] =
                [ours, theirs].map(|to| Wire::to_empty_store(to).pipeline(&commands));
            if let Some(at) = (0..commands.len()).find(|&at| ours[at] != theirs[at]) {
                let history: Vec<_> = commands[..=at].iter().map(|args| args.join(" ")).collect();
                panic!("{}\nnxkv:  {}\nRedis: {}", history.join("\n"), ours[at], theirs[at]);
            }
        }
    };
    spawn_blocking(compare).await.unwrap();
}
