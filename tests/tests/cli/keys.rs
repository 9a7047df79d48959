//! The key commands: what they print, and their exit codes.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use nxkv_client::{Set, Txn, VALUE_BYTES_MAX};
use nxkv_tests::{Cluster, connect_redis, eventually, run, run_with_input};
use serde_json::{Value, json};

use crate::running::Running;

/// Runs each line, and expects its exit code and output.
async fn expect(cluster: &Cluster, steps: &[(&str, i32, &str)]) {
    for &(line, code, stdout) in steps {
        let finished = run(cluster.cli_command().args(shell_words::split(line).unwrap())).await;
        assert_eq!(
            (finished.code, &*finished.stdout),
            (Some(code), stdout),
            "{line}: {finished:?}"
        );
    }
}

async fn json_of(cluster: &Cluster, args: &[&str]) -> Value {
    serde_json::from_str(&run(cluster.cli_command().arg("--json").args(args)).await.stdout).unwrap()
}

#[tokio::test]
async fn each_command_prints_its_answer() {
    let cluster = Cluster::solo().await;
    let steps = [
        ("setnx goldbucket 100", 0, "1\n"),
        ("setnx goldbucket 200", 1, "0\n"),
        ("get goldbucket", 0, "100\n"),
        ("get goldbucket --raw", 0, "100"),
        ("--db 1 get goldbucket", 1, ""),
        ("del goldbucket --if-eq 200", 1, "0\n"),
        ("del goldbucket absent --if-eq 100", 0, "1\n"),
        ("get goldbucket", 1, ""),
        ("set k a --xx", 1, ""),
        ("set k a --nx", 0, "OK\n"),
        ("set k b --nx", 1, ""),
        ("set k b --if-eq c", 1, ""),
        ("set k b --if-eq a --ttl 1H", 0, "OK\n"),
        ("set k c --keep-ttl", 0, "OK\n"),
        ("persist k", 0, "1\n"),
        ("persist k", 1, "0\n"),
        ("expire k 1h", 0, "1\n"),
        ("getset k d", 0, "c\n"),
        ("ttl k", 0, "none\n"),
        ("ttl absent", 1, ""),
        ("expire absent 1h", 1, "0\n"),
        ("getset n -5", 0, ""),
        ("incr n", 0, "-4\n"),
        ("incr n -6", 0, "-10\n"),
        ("incr k", 2, ""),
        ("set -- --dashed --value", 0, "OK\n"),
        ("scan", 0, "--dashed\nk\nn\n"),
        ("scan --limit 2", 0, "--dashed\nk\n"),
        ("scan k --values", 0, "k\td\n"),
        ("scan none", 0, ""),
    ];
    expect(&cluster, &steps).await;

    cluster.cli(&["setnx", "brief", "v", "--ttl", "50ms"]).await.success();
    eventually("the key to expire", async || cluster.cli(&["get", "brief"]).await.code == Some(1))
        .await;
    cluster.cli(&["expire", "k", "1h"]).await.success();
    let left =
        humantime::parse_duration(cluster.cli(&["ttl", "k"]).await.success().trim()).unwrap();
    assert!((3000..=3600).contains(&left.as_secs()), "{left:?}");
}

#[tokio::test]
async fn json_tells_the_winner_its_token_and_the_loser_the_holder() {
    let cluster = Cluster::solo().await;
    let won = json_of(&cluster, &["setnx", "k", "a"]).await;
    let token = won["token"].as_u64().unwrap();
    let item = json!({"key": "k", "type": "string", "value": "a", "token": token, "revision": token, "ttl_ms": null});
    assert_eq!(
        json_of(&cluster, &["setnx", "k", "b"]).await,
        json!({"set": false, "holder": item})
    );
    assert_eq!(json_of(&cluster, &["get", "k"]).await, item);
    assert_eq!(json_of(&cluster, &["getset", "k", "b"]).await["previous"], item);
    assert_eq!(json_of(&cluster, &["get", "no"]).await, json!({"key": "no", "value": null}));
    assert_eq!(json_of(&cluster, &["set", "k", "c", "--nx"]).await, json!({"set": false}));
}

#[tokio::test]
async fn any_bytes_are_stored_exactly_and_listed_safely() {
    let cluster = Cluster::solo().await;
    let (key, value) = (b"a\n\xff", b"\x1b[2J\0\xfe\r\n");
    let mut set = cluster.cli_command();
    run_with_input(set.arg("set").arg(OsStr::from_bytes(key)).arg("-"), value).await.success();

    let mut get = cluster.cli_command();
    get.args(["get", "--raw"]).arg(OsStr::from_bytes(key));
    assert_eq!(get.output().await.unwrap().stdout, value);
    let listed = cluster.cli(&["scan", "--values"]).await.success();
    assert_eq!(listed, "a\\n\\xff\t\\u{1b}[2J\\u{0}\\xfe\\r\\n\n");
    let item = json_of(&cluster, &["scan", "--values"]).await;
    assert_eq!(
        (&item["key_hex"], &item["value_hex"]),
        (&json!("610aff"), &json!("1b5b324a00fe0d0a"))
    );

    let largest = "v".repeat(VALUE_BYTES_MAX);
    run_with_input(cluster.cli_command().args(["set", "big", "-"]), largest.as_bytes())
        .await
        .success();
    assert!(cluster.cli(&["get", "big", "--raw"]).await.success() == largest);
}

#[tokio::test]
async fn a_scan_goes_through_every_page_and_ends_quietly_on_a_closed_pipe() {
    let cluster = Cluster::solo().await;
    let keys: Vec<_> = (0..2_500).map(|n| format!("key/{n:04}")).collect();
    let fill = keys.iter().fold(Txn::new(), |txn, key| txn.then(Set::new(key, "v")));
    cluster.client().txn(fill).await.unwrap();
    assert_eq!(cluster.cli(&["scan", "key/"]).await.success(), keys.join("\n") + "\n");
    assert_eq!(cluster.cli(&["scan", "--limit", "1500"]).await.success().lines().count(), 1_500);
    let locks = cluster.cli(&["locks", "--all", "--json"]).await.success();
    assert_eq!(locks.lines().count(), 2_500);

    for args in [&["scan"][..], &["completions", "bash"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = cluster.cli_command();
        command.args(args).stdout(writer).stderr(std::process::Stdio::piped());
        let output = command.spawn().unwrap().wait_with_output().await.unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(141), &b""[..]), "{args:?}");
    }
}

#[tokio::test]
async fn a_variable_changes_only_its_own_command() {
    let cluster = Cluster::solo().await;
    let with_variables = async |args: &[&str]| {
        let mut command = cluster.cli_command();
        command.envs([("NXKV_LOCK_TTL", "1h"), ("NXKV_SETNX_TTL", "1h"), ("NXKV_JSON", "1")]);
        command.envs([("NXKV_SET_XX", "0"), ("NXKV_SET_KEEP_TTL", "")]);
        run(command.args(args)).await.success()
    };
    assert!(with_variables(&["set", "a", "v", "--nx"]).await.starts_with('{'));
    with_variables(&["setnx", "b", "v"]).await;
    assert_eq!(cluster.cli(&["ttl", "a"]).await.success(), "none\n");
    assert_ne!(cluster.cli(&["ttl", "b"]).await.success(), "none\n");
}

#[tokio::test]
async fn another_port_of_a_node_is_named_as_the_likely_mistake() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    for address in [node.redis_address(), node.http_address(), node.peer_listen_address()] {
        let address = address.to_string();
        let finished =
            cluster.cli(&["set", "k", "v", "--timeout=1s", "--endpoints", &address]).await;
        assert_eq!(finished.code, Some(3), "{finished:?}");
        assert!(finished.stderr.contains("is that a node's gRPC port"), "{finished:?}");
    }
}

#[tokio::test]
async fn without_a_quorum_nothing_is_applied_and_status_says_why() {
    let cluster = Cluster::start(3).await;
    let survivor = cluster.follower().await;
    cluster.others(&survivor).iter().for_each(|node| node.kill());
    eventually("the survivor to notice", async || !survivor.is_ready().await).await;

    for args in [&["setnx", "k", "v"][..], &["get", "k"]] {
        let finished = run(cluster.cli_command().args(args).args(["--timeout", "1s"])).await;
        assert_eq!(finished.code, Some(3), "{finished:?}");
        assert!(finished.stderr.contains("not applied"), "{finished:?}");
    }
    let status = cluster.cli(&["cluster", "status"]).await;
    assert_eq!(status.code, Some(1), "{status:?}");
    assert_eq!(status.stdout.matches(" unreachable ").count(), 2, "{status:?}");
    assert!(status.stdout.contains("No quorum: 1 of 3 voters answer"), "{status:?}");

    cluster.start_all().await;
    cluster.ready().await;
    assert_eq!(cluster.cli(&["get", "k"]).await.code, Some(1));
}

#[tokio::test]
async fn variables_saved_with_crlf_mean_the_same_but_a_value_to_compare_is_exact() {
    let cluster = Cluster::solo().await;
    let set = async |old: &str| {
        let mut command = cluster.cli_command();
        command.env("NXKV_DB", "1\r").env("NXKV_JSON", " TRUE\r").env("NXKV_SET_NX", "0\r");
        nxkv_tests::run(command.env("NXKV_SET_IF_EQ", old).args(["set", "k", "new"])).await
    };
    cluster.cli(&["set", "k", " old", "--db=1"]).await.success();
    assert_eq!(set("old").await.code, Some(1));
    assert!(set(" old").await.success().starts_with('{'));
}

#[tokio::test]
async fn a_pattern_that_finds_nothing_gets_a_hint() {
    let cluster = Cluster::solo().await;
    cluster.cli(&["set", "idem:1", "v"]).await.success();
    for command in ["scan", "locks"] {
        let finished = cluster.cli(&[command, "idem:*"]).await;
        assert!(finished.stderr.contains("did you mean 'idem:'?"), "{finished:?}");
        assert_eq!(finished.success(), "");
        assert_eq!(cluster.cli(&[command, "other:"]).await.stderr, "");
    }
    assert!(cluster.cli(&["del", "idem:*"]).await.stderr.contains("not patterns"));

    cluster.cli(&["set", "idem:*1", "v"]).await.success();
    let finished = cluster.cli(&["scan", "idem:*"]).await;
    assert_eq!((&*finished.stdout, &*finished.stderr), ("idem:*1\n", ""));
}

#[tokio::test]
async fn a_collection_shows_its_type_and_never_a_value() {
    let cluster = Cluster::solo().await;
    let mut connection = connect_redis(cluster.node(1).redis_address()).await.unwrap();
    redis::cmd("HSET").arg(("h", "field", "value")).exec_async(&mut connection).await.unwrap();

    let refused = cluster.cli(&["get", "h"]).await;
    assert!(refused.stderr.contains("holds a hash"), "{refused:?}");
    let item = json!({"key": "h", "type": "hash", "token": 1, "revision": 1, "ttl_ms": null});
    assert_eq!(json_of(&cluster, &["scan", "--values"]).await, item);
    assert_eq!(json_of(&cluster, &["locks"]).await.get("owner"), None);
    assert!(cluster.cli(&["locks"]).await.success().contains("(hash)"));
    let mut watch = Running::start(cluster.cli_command().args(["watch", "h", "--initial"]));
    assert_eq!(watch.line().await, "1\tput\th\t(hash)");

    let steps = [
        ("type h", 0, "hash\n"),
        ("scan --values", 0, "h\t(hash)\n"),
        ("get h", 2, ""),
        ("getset h v", 2, ""),
        ("setnx h v", 2, ""),
        ("incr h", 2, ""),
        ("set h v --if-eq ''", 2, ""),
        ("del h --if-eq ''", 2, ""),
        ("lock h -- echo ran", 2, ""),
        ("set h v --nx", 1, ""),
        ("expire h 1h", 0, "1\n"),
        ("persist h", 0, "1\n"),
        ("del h", 0, "1\n"),
        ("type h", 1, ""),
        ("set h v", 0, "OK\n"),
        ("type h", 0, "string\n"),
    ];
    expect(&cluster, &steps).await;
}
