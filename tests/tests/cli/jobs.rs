//! The commands that run unattended: `cluster init --if-needed` and `backup --keep`.

use std::fs;

use nxkv_tests::{Cluster, Finished, run};

async fn init_if_needed(cluster: &Cluster, timeout: &str) -> Finished {
    let mut command = cluster.cli_command();
    command.args(["cluster", "init", "--if-needed", "--timeout", timeout]);
    run(command.arg("--marker").arg(cluster.dir().join("founded"))).await
}

#[track_caller]
fn assert_fails(finished: &Finished, code: i32, why: &str) {
    assert_eq!(finished.code, Some(code), "{finished:?}");
    assert!(finished.stderr.contains(why), "{finished:?}");
}

#[tokio::test]
async fn founding_waits_for_every_node_and_can_be_repeated() {
    let cluster = Cluster::plan(3, &[]).await;
    cluster.node(1).start().await;
    cluster.node(2).start().await;
    assert_fails(&init_if_needed(&cluster, "1ms").await, 3, "every node must answer");
    assert!(!cluster.dir().join("founded").exists());

    let third = cluster.node(3);
    let (first, ()) = tokio::join!(init_if_needed(&cluster, "1m"), third.start());
    first.success();
    cluster.cli(&["set", "k", "v"]).await.success();
    assert!(init_if_needed(&cluster, "1m").await.success().contains("already founded"));
    assert_eq!(cluster.cli(&["get", "k"]).await.success(), "v\n");
}

#[tokio::test]
async fn nodes_that_come_back_empty_are_never_founded_again() {
    let cluster = Cluster::start(3).await;
    init_if_needed(&cluster, "1m").await.success();
    cluster.kill_all();
    for node in [cluster.node(1), cluster.node(2)] {
        node.wipe();
        node.start().await;
    }
    assert_fails(&init_if_needed(&cluster, "1ms").await, 3, "every node must answer");

    let survivor = cluster.node(3);
    survivor.start().await;
    assert_fails(&init_if_needed(&cluster, "1ms").await, 3, "exists and has no quorum");

    survivor.wipe();
    survivor.start().await;
    assert_fails(&init_if_needed(&cluster, "1m").await, 1, "a cluster was founded before");
    let status = cluster.cli(&["cluster", "status"]).await;
    assert!(status.stdout.contains("There is no cluster yet"), "{status:?}");

    fs::remove_file(cluster.dir().join("founded")).unwrap();
    init_if_needed(&cluster, "1m").await.success();
}

#[tokio::test]
async fn nothing_is_founded_if_the_marker_cannot_be_made() {
    let cluster = Cluster::plan(1, &[]).await;
    cluster.start_all().await;
    fs::create_dir(cluster.dir().join("founded")).unwrap();
    assert_fails(&init_if_needed(&cluster, "1m").await, 2, "cannot make the marker");
    assert_eq!(cluster.cli(&["cluster", "status"]).await.code, Some(1));
}

#[tokio::test]
async fn a_series_loses_only_its_oldest_backups_and_only_after_a_new_one() {
    const OLD: &str = "nxkv-20010101T000000.000Z.backup";
    const FUTURE: &str = "nxkv-29990101T000000.000Z.backup";
    const OTHER: &str = "nxkv-before-the-upgrade.backup";
    let cluster = Cluster::solo().await;
    let dir = tempfile::tempdir().unwrap();
    for name in [OLD, FUTURE, OTHER] {
        fs::write(dir.path().join(name), "").unwrap();
    }
    let backup = async |keep, timeout| {
        let mut command = cluster.cli_command();
        run(command.args(["backup", "--timeout", timeout, "--keep", keep]).arg(dir.path())).await
    };
    let files = || fs::read_dir(&dir).unwrap().count();
    let present = || [OLD, FUTURE, OTHER].map(|name| dir.path().join(name).exists());

    backup("2", "1m").await.success();
    assert_eq!((files(), present()), (3, [false, true, true]));
    backup("1", "1m").await.success();
    assert_eq!((files(), present()), (2, [false, false, true]));

    fs::write(dir.path().join(OLD), "").unwrap();
    assert_eq!(backup("0", "1m").await.code, Some(2));
    cluster.kill_all();
    assert_eq!(backup("1", "2s").await.code, Some(3));
    assert_eq!((files(), present()), (3, [true, false, true]));
}
