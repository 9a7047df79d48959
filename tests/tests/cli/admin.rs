//! `nxkv cluster`, `nxkv backup`, and tokens.

use std::{fs, os::unix::fs::PermissionsExt};

use nxkv_tests::{Cluster, eventually, harness::grpc::Access, nxkv, run};
use serde_json::Value;

async fn status(cluster: &Cluster) -> Value {
    serde_json::from_str(&cluster.cli(&["cluster", "status", "--json"]).await.stdout).unwrap()
}

#[tokio::test]
async fn a_cluster_is_founded_changed_and_checked() {
    // Founding and a transfer each get one try, of a few election timeouts.
    let cluster = Cluster::plan(3, &["--election-timeout", "3s"]).await;
    cluster.start_all().await;
    let before = cluster.cli(&["cluster", "status"]).await;
    assert_eq!(before.code, Some(1), "{before:?}");
    assert!(before.stdout.contains("nxkv cluster init"), "{before:?}");

    cluster.cli(&["cluster", "init"]).await.success();
    assert_eq!(cluster.cli(&["cluster", "init"]).await.code, Some(3));
    cluster.ready().await;
    let table = cluster.cli(&["cluster", "status"]).await.success();
    assert_eq!((table.matches(" leader ").count(), table.matches(" follower ").count()), (1, 2));

    let fourth = cluster.new_node();
    fourth.start().await;
    let added = cluster.cli(&["cluster", "add", &fourth.peer_address().to_string()]).await;
    assert_eq!(added.success(), "Added node 4\n");
    assert_eq!(cluster.cli(&["cluster", "transfer", "4"]).await.success(), "Node 4 leads\n");
    eventually("status to agree", async || status(&cluster).await["leader_id"] == 4).await;
    assert!(cluster.cli(&["cluster", "check"]).await.success().contains("All members agree"));

    let first = cluster.node(1);
    first.stop().await;
    let check = cluster.cli(&["cluster", "check"]).await;
    assert_eq!(check.code, Some(3), "{check:?}");
    first.relocate();
    first.add_flags(["--moved"]);
    first.start().await;
    cluster.cli(&["cluster", "move", "1", &first.peer_address().to_string()]).await.success();
    first.ready().await;

    first.let_leave();
    cluster.cli(&["cluster", "remove", "1"]).await.success();
    first.kill();
    assert_eq!(status(&cluster).await["members"].as_array().unwrap().len(), 3);
    let unknown = cluster.cli(&["cluster", "remove", "9"]).await;
    assert!(matches!(unknown.code, Some(2 | 3)), "{unknown:?}");

    cluster.cli(&["cluster", "limit", "1 kib"]).await.success();
    let full = cluster.cli(&["set", "k", &"v".repeat(2_000)]).await;
    assert_eq!(full.code, Some(3), "{full:?}");
    assert!(full.stderr.contains("data limit"), "{full:?}");
}

#[tokio::test]
async fn a_backup_is_private_whole_and_never_overwrites() {
    let cluster = Cluster::solo().await;
    cluster.cli(&["set", "k", "v"]).await.success();
    let dir = tempfile::tempdir().unwrap();
    let backup = async |name, timeout| {
        let mut command = cluster.cli_command();
        run(command.current_dir(&dir).args(["backup", name, "--timeout", timeout])).await
    };
    backup("saved", "1m").await.success();
    let file = dir.path().join("saved");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let saved = fs::read(&file).unwrap();
    cluster.cli(&["set", "k", "later"]).await.success();
    assert_eq!(backup("saved", "1m").await.code, Some(2));
    assert_eq!(fs::read(&file).unwrap(), saved);

    let node = cluster.node(1);
    node.wipe();
    assert_eq!(backup("failed", "2s").await.code, Some(3));
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);

    run(nxkv().arg("restore").arg(&file).arg("--data-dir").arg(node.data_dir())).await.success();
    node.start().await;
    node.ready().await;
    assert_eq!(cluster.cli(&["get", "k"]).await.success(), "v\n");
}

#[tokio::test]
async fn each_command_uses_the_right_token() {
    const TOKEN: &str = "the-ordinary-token";
    const ADMIN_TOKEN: &str = "the-administrator-token";
    let cluster = Cluster::plan(1, &[]).await;
    let node = cluster.node(1);
    node.set_env("NXKV_TOKEN", TOKEN);
    node.set_env("NXKV_ADMIN_TOKEN", ADMIN_TOKEN);
    node.set_access(Access { tls: None, token: Some(ADMIN_TOKEN.into()) });
    cluster.start_all().await;
    cluster.init().await;
    let file = cluster.dir().join("token");
    fs::write(&file, format!("{TOKEN}\r\n")).unwrap();
    let file = file.to_str().unwrap();

    let both = [("NXKV_TOKEN", TOKEN), ("NXKV_ADMIN_TOKEN", ADMIN_TOKEN)];
    for (variables, line, code) in [
        (&[][..], "set k v", 3),
        (&[("NXKV_TOKEN", "a-wrong-token")], "set k v", 3),
        (&both[1..], "set k v", 3),
        (&both[..1], "set k v", 0),
        (&[("NXKV_TOKEN_FILE", file), ("NXKV_TOKEN", "a-wrong-token")], "set k v", 0),
        (&both[..1], "cluster status", 0),
        (&both[..1], "cluster check", 3),
        (&both, "cluster check", 0),
        (&both, "bench --count 10 --via grpc", 0),
        (&both, "bench --count 10 --via redis", 0),
        (&both, "lock name -- env", 0),
    ] {
        let mut command = cluster.cli_command();
        let finished = run(command.envs(variables.iter().copied()).args(line.split(' '))).await;
        assert_eq!(finished.code, Some(code), "{variables:?} {line}: {finished:?}");
        let printed = finished.stdout + &finished.stderr;
        assert!(code == 0 || printed.contains("token"), "{printed}");
        assert!(
            !printed.contains(TOKEN) && !printed.contains(ADMIN_TOKEN),
            "{line} showed a token"
        );
    }
}
