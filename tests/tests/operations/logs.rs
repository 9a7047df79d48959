//! What a node's log and files give away.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use nxkv_tests::{Cluster, nxkv, run};
use serde_json::Value;

use crate::{
    assert_says, await_log, read,
    secrets::secure_cluster,
    wire::{self, call, get},
};

/// Each level's log includes those of the levels below, so this takes the highest.
#[tokio::test]
async fn no_secret_key_or_value_reaches_the_log() {
    let flags = ["--log-level", "debug", "--snapshot-log-bytes", "1"];
    let (cluster, secrets) = secure_cluster(3, &flags).await;
    let (node, laggard) = (cluster.leader().await, cluster.follower().await);
    let (token, authority) = (secrets.client_token(), secrets.path("ca.pem"));
    let word = "swordfish";
    laggard.stop().await;

    let follower = cluster.follower().await;
    secrets.cli(&follower, &["set", word, word]).await.success();
    assert_eq!(secrets.cli(&follower, &["incr", word]).await.code, Some(2));
    let commands = format!(
        "AUTH {word}\r\nAUTH {token}\r\nGETSET {word} {word}\r\n{word} {word}\r\n\
         EVAL \"error(ARGV[1])\" 0 {word}\r\n*1\r\n{word}\r\n"
    );
    let replies = wire::secure(node.redis_address(), &authority, None, &commands).await.unwrap();
    assert_says(&replies, &format!("$9\r\n{word}"));
    wire::plain(node.redis_address(), &commands).await;
    wire::plain(node.http_address(), &get("/metrics", Some(&token))).await;
    let guess = secrets.access(Some(word.to_owned()));
    call(&guess, node.grpc_address(), "/nxkv.v1.Kv/Get").await.unwrap_err();

    // Catching up, an election and a replay are where Raft has most to say of entries.
    laggard.start().await;
    laggard.ready().await;
    node.kill();
    cluster.leader().await;
    node.start().await;
    cluster.assert_replicas_agree().await;

    for node in cluster.nodes() {
        node.stop().await;
        let (log, key) = (node.log(), read(secrets.key(&node)));
        assert_says(&log, "vote");
        for secret in [word, &token, &secrets.admin_token(), key.lines().nth(1).unwrap()] {
            let as_numbers = format!("{:?}", secret.as_bytes());
            for form in [secret, as_numbers.trim_matches(['[', ']'])] {
                assert_eq!(log.lines().find(|line| line.contains(form)), None);
            }
        }
    }
}

#[tokio::test]
async fn json_logs_are_one_object_a_line_even_for_a_failed_start() {
    let cluster = Cluster::start_with(1, &["--log-format", "JSON"]).await;
    let node = cluster.node(1);
    let second = run(&mut node.serve_command()).await;
    node.stop().await;

    let log = node.log() + &second.stderr;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for field in ["timestamp", "level", "message"] {
        assert!(lines.iter().all(|line| line[field].is_string()), "{log}");
    }
    assert!(lines.iter().any(|line| line["grpc"] == node.grpc_address().to_string()), "{log}");
    assert_eq!(lines.last().unwrap()["level"], "ERROR");
}

#[tokio::test]
async fn serving_adds_nothing_to_the_log() {
    let cluster = Cluster::solo().await;
    let (node, client) = (cluster.node(1), cluster.client());
    client.set("k", "v").await.unwrap();
    await_log(&node, "leads").await;
    let before = node.log();
    node.cli(&["lock", "job", "--", "true"]).await.success();
    node.cli(&["incr", "k"]).await;
    wire::plain(node.redis_address(), "GET k\r\nNONSENSE\r\nQUIT\r\n").await;
    node.http_get("/metrics").await;
    assert_eq!(node.log(), before);
}

#[tokio::test]
async fn data_backups_and_restored_data_are_private_to_their_owner() {
    fn assert_private(path: &Path) {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        if path.is_dir() {
            fs::read_dir(path).unwrap().for_each(|entry| assert_private(&entry.unwrap().path()));
        }
    }

    let cluster = Cluster::plan(1, &[]).await;
    let node = cluster.node(1);
    let (backup, restored) = (cluster.dir().join("backup"), cluster.dir().join("restored"));
    for dir in [&node.data_dir(), &restored] {
        fs::create_dir(dir).unwrap();
        fs::set_permissions(dir, fs::Permissions::from_mode(0o755)).unwrap();
    }
    node.start().await;
    cluster.init().await;
    node.cli(&["set", "k", "v"]).await.success();
    run(node.cli_command().arg("backup").arg(&backup)).await.success();
    run(nxkv().arg("restore").arg(&backup).arg("--data-dir").arg(&restored)).await.success();
    node.stop().await;
    [node.data_dir(), backup, restored].iter().for_each(|path| assert_private(path));
}
