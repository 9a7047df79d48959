//! Restores that must be refused, and leave everything as it was.

use std::{fs, path::Path};

use nxkv_tests::{Cluster, Finished, nxkv, run};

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
        fs::write(&spoiled, bytes).unwrap();
        let finished = restore(&spoiled, &target).await;
        assert_eq!(finished.code, Some(2), "{finished:?}");
        assert_says(&finished.stderr, why);
        assert!(!target.exists());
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
