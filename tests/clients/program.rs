//! Runs a library's test program against a follower, and does to the cluster what it asks.
//!
//! The program finds the follower in `REDIS_URL`, and passes by exiting with 0. It asks by printing
//! `cluster: kill the leader` or `cluster: fill the store`, and reads a line once that is done.
//! One that prints nothing for [`nxkv_tests::PATIENCE`] counts as stuck, so a long one tells its progress.

use std::{fs, process::Stdio};

use nxkv_tests::{Cluster, Node, command, within};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

pub const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clients");

/// Runs a command line in a language's folder, and returns how many leaders were killed for it.
pub async fn passes(language: &str, line: &str) -> usize {
    let cluster = Cluster::start(3).await;
    let home = cluster.follower().await;
    let mut words = line.split(' ');
    let mut program = command(words.next().unwrap());
    program.args(words).current_dir(format!("{HERE}/{language}"));
    program.env("REDIS_URL", format!("redis://{}", home.redis_address()));
    let log = cluster.dir().join("program.log");
    program.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(fs::File::create(&log).unwrap());

    let mut child = program.spawn().unwrap();
    let mut answers = child.stdin.take().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut kills = 0;
    while let Some(said) = within(line, output.next_line()).await.unwrap() {
        println!("{said}");
        match said.strip_prefix("cluster: ") {
            None => continue,
            Some("kill the leader") => {
                kill_the_leader(&cluster, &home).await;
                kills += 1;
            }
            Some("fill the store") => fill(&cluster, &home).await,
            Some(other) => panic!("unknown request: {other}"),
        }
        // A program that has failed meanwhile is reported below.
        answers.write_all(b"done\n").await.ok();
    }
    let status = within(line, child.wait()).await.unwrap();
    assert!(status.success(), "{line}: {status}\n{}", fs::read_to_string(log).unwrap());
    cluster.assert_replicas_agree().await;
    kills
}

/// The program's own node is spared: if it has come to lead, it first hands the lead over.
async fn kill_the_leader(cluster: &Cluster, home: &Node) {
    let mut leader = cluster.leader().await;
    if leader == *home {
        leader = cluster.follower().await;
        cluster.make_leader(&leader).await;
    }
    leader.kill();
    cluster.leader().await;
    leader.start().await;
    cluster.ready().await;
}

/// With a limit of one byte, the store stays full whatever is deleted.
async fn fill(cluster: &Cluster, home: &Node) {
    cluster.client().cluster().set_limit(1).await.unwrap();
    let refused = redis::cmd("SET").arg("more").arg(1).exec_async(&mut home.redis().await).await;
    assert_eq!(refused.unwrap_err().code(), Some("OOM"));
}
