//! What a node's log says of who flushed, and who changed users and members.

use nxkv_tests::eventually;

use crate::{
    ADMIN_TOKEN, assert_says, cli, cluster_with_tokens, logged_in,
    scenario::{Subject, encode},
    user,
};

#[tokio::test(flavor = "multi_thread")]
async fn a_flush_is_logged_though_its_reply_is_never_read() {
    let cluster = cluster_with_tokens(1).await;
    let node = cluster.node(1);
    let mut wire = logged_in(&node, &user(&node, "add ops").await);
    wire.send(&["SET", "big", &"v".repeat(1_000_000)]);
    wire.write(&[encode(&["GET", "big"]).repeat(12), encode(&["FLUSHDB"])].concat());
    let line = "asked to flush database 0 user=ops";
    eventually("the flush to be logged", async || node.log().contains(line)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_log_says_who_flushed_and_who_changed_users_and_members() {
    let cluster = cluster_with_tokens(3).await;
    let node = cluster.leader().await;
    let mut ops = logged_in(&node, &user(&node, "add ops").await);
    let from = format!("user=ops from={}", ops.0.get_ref().local_addr().unwrap());
    logged_in(&node, &user(&node, "add app --prefix app:").await).send(&["FLUSHALL"]);
    let commands = [
        "SELECT 1",
        "FLUSHDB",
        "MULTI",
        "SELECT 2",
        "FLUSHDB",
        "EXEC",
        "SELECT 3",
        "EVAL redis.call('flushdb') 0",
        "SELECT 4",
        "WATCH k",
        "SET k v",
        "MULTI",
        "FLUSHDB",
        "EXEC",
    ];
    ops.pipeline(&commands.map(|command| command.split(' ').collect::<Vec<_>>()));
    user(&node, "rotate app --keep 90s").await;
    user(&node, "remove app").await;
    cli(&node, ADMIN_TOKEN, "user remove 'a\nb'").await;
    let leaver = cluster.follower().await;
    let id = leaver.status().await.id;
    leaver.let_leave();
    cli(&node, ADMIN_TOKEN, &format!("cluster remove {id}")).await.success();

    let last = format!("done: remove node {id} user=admin from=127.");
    eventually("the log to have it all", async || node.log().contains(&last)).await;
    let log = node.log();
    for line in [
        &format!("asked to flush database 1 {from}"),
        &format!("asked to flush database 2 {from}"),
        &format!("asked to flush database 3 {from}"),
        &format!("done: flush database 1 {from}"),
        &format!("done: flush database 2 {from}"),
        &format!("done: flush database 3 {from}"),
        r#"done: add user "app" with 1 prefix user=admin"#,
        r#"done: rotate user "app", and keep its old tokens for 1m 30s user=admin"#,
        r#"done: remove user "app" user=admin"#,
        r#"not applied: remove user "a\nb": "#,
    ] {
        assert_says(&log, line);
    }
    assert_eq!(log.matches("done: flush database").count(), 3, "{log}");
    assert!(!log.contains("user=app"), "{log}");
}
