//! Backups through pipes and from slow nodes, and restores that must be refused.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use nxkv_tests::{
    Cluster, Finished, command,
    harness::{program::binary, shim::SLOW_KEY_BYTES},
    nxkv, run, run_with_input,
};

use crate::assert_says;

async fn restore(source: &Path, target: &Path) -> Finished {
    run(nxkv().arg("restore").arg(source).arg("--data-dir").arg(target)).await
}

#[tokio::test]
async fn a_truncated_or_altered_backup_is_refused() {
    let cluster = Cluster::solo().await;
    let [backup, spoiled, target] =
        ["backup", "spoiled", "target"].map(|it| cluster.dir().join(it));
    cluster.cli(&["set", "k", &"v".repeat(1000)]).await.success();
    run(cluster.cli_command().arg("backup").arg(&backup)).await.success();
    let whole = fs::read(&backup).unwrap();
    let altered = |at: usize| {
        let mut bytes = whole.clone();
        bytes[at] ^= 0x40;
        bytes
    };

    for (bytes, why) in [
        (Vec::new(), "it is truncated"),
        (altered(0), "is not an nxkv backup"),
        (altered(8), "format version"),
        (altered(20), "is damaged"),
        (altered(whole.len() / 2), "is damaged"),
        (altered(whole.len() - 1), "is damaged"),
        (whole[..20].to_vec(), "it is truncated"),
        (whole[..whole.len() / 2].to_vec(), "it is truncated"),
        (whole[..whole.len() - 1].to_vec(), "it is truncated"),
        ([&whole[..], b"\n"].concat(), "is damaged"),
    ] {
        fs::write(&spoiled, &bytes).unwrap();
        let piped =
            run_with_input(nxkv().args(["restore", "-", "--data-dir"]).arg(&target), &bytes).await;
        for finished in [piped, restore(&spoiled, &target).await] {
            assert_eq!(finished.code, Some(2), "{finished:?}");
            assert_says(&finished.stderr, why);
            assert!(!target.exists());
        }
    }
    restore(&backup, &target).await.success();
}

#[tokio::test]
async fn neither_backup_nor_restore_overwrites_or_disturbs_anything() {
    let cluster = Cluster::solo().await;
    let (node, backup) = (cluster.node(1), cluster.dir().join("backup"));
    run(node.cli_command().arg("backup").arg(&backup)).await.success();
    let first = fs::read(&backup).unwrap();
    node.cli(&["set", "k", "v"]).await.success();

    let again = run(node.cli_command().arg("backup").arg(&backup)).await;
    assert_says(&again.stderr, "never overwrites");
    assert_eq!(fs::read(&backup).unwrap(), first);
    assert_says(&restore(&backup, &node.data_dir()).await.stderr, "in use");
    assert_says(&restore(&node.data_dir(), &cluster.dir().join("copy")).await.stderr, "in use");
    node.stop().await;
    assert_says(&restore(&backup, &node.data_dir()).await.stderr, "never overwrites");

    node.start().await;
    assert_eq!(node.client().get("k").await.unwrap().unwrap().value, "v");
}

#[tokio::test]
async fn backups_stream_through_pipes() {
    let cluster = Cluster::solo().await;
    for key in ["a", "b", "c"] {
        cluster.client().set(key, vec![b'\n'; 1 << 20]).await.unwrap();
    }
    for script in [
        r#""$0" backup - --json | "$0" restore -"#,
        r#""$0" backup /dev/stdout | "$0" restore /dev/stdin"#,
        r#""$0" backup - >file && "$0" restore - <file"#,
        r#"mkfifo fifo; "$0" backup fifo >/dev/null & "$0" restore fifo && wait $!"#,
    ] {
        let dir = tempfile::tempdir_in(cluster.dir()).unwrap();
        let mut shell = command("bash");
        shell.args(["-o", "pipefail", "-c", script]).arg(binary()).current_dir(&dir);
        shell.env("NXKV_ENDPOINTS", cluster.endpoints().join(",")).env("NXKV_DATA_DIR", "new");
        assert_says(&run(&mut shell).await.success(), "Restored 3 keys");
        assert!(!dir.path().join("-").exists());
    }
}

#[tokio::test]
async fn a_directory_that_is_in_the_way_is_named() {
    let cluster = Cluster::plan(1, &[]).await;
    let (node, dir) = (cluster.node(1), cluster.node(1).data_dir());
    fs::create_dir_all(dir.join(".snapshot")).unwrap();
    for refused in [run(&mut node.serve_command()).await, restore("/dev/null".as_ref(), &dir).await]
    {
        assert_eq!(refused.code, Some(2));
        assert_says(&refused.stderr, r#"holds ".snapshot""#);
    }
}

#[tokio::test]
async fn a_backup_and_a_check_outlast_their_timeout_only_while_they_make_progress() {
    let cluster = Cluster::start_shimmed(3, &[]).await;
    let (client, file) = (cluster.client(), cluster.dir().join("backup"));
    // Each of these is a step of progress.
    for key in 0..20 {
        client.set([key; SLOW_KEY_BYTES], vec![0; 1 << 20]).await.unwrap();
    }
    cluster.assert_replicas_agree().await;
    // Keys are copied when they are read from sled, and a restart puts them there.
    let slow = cluster.follower().await;
    slow.stop().await;
    slow.start().await;
    slow.ready().await;

    for (node, command) in [
        (cluster.leader().await, ["cluster", "check"]),
        (slow.clone(), ["backup", file.to_str().unwrap()]),
    ] {
        let attempt = async || run(node.cli_command().args(command).arg("--timeout=3s")).await;
        slow.shim().delay_keys(100);
        let started = Instant::now();
        attempt().await.success();
        assert!(started.elapsed() > Duration::from_secs(3), "the node was not slowed");
        fs::remove_file(&file).ok();

        slow.shim().delay_keys(i64::MAX);
        let stuck = attempt().await;
        assert_eq!(stuck.code, Some(3), "{stuck:?}");
        assert_says(&stuck.stderr, &format!("node {} made no progress for 3s", slow.number()));
        slow.shim().delay_keys(0);
        cluster.assert_replicas_agree().await;
    }
}
