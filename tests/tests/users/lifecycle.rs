//! Adding, rotating and removing users: on nodes that are behind, without tokens, and after a restore.

use std::{fs, io::Read, time::Duration};

use nxkv_proto::{
    peer::{Empty, peer_client::PeerClient},
    v1::{GetRequest, SetRequest, WatchRequest},
};
use nxkv_tests::{
    Cluster, Node, PATIENCE, eventually,
    harness::grpc::{Access, Kv, Watches},
    run, within,
};
use tonic::{Code, Request};

use crate::{
    ADMIN_TOKEN, CLIENT_TOKEN, assert_says, channel, cli, cluster_with_tokens, give_tokens,
    logged_in, metrics,
    scenario::{Subject, encode},
    user,
    wire::Wire,
};

fn auth(node: &Node, token: &str) -> String {
    Wire::to(node.redis_address()).send(&["AUTH", token])
}

#[track_caller]
fn assert_closes(mut wire: Wire) {
    let mut rest = String::new();
    let read = wire.0.read_to_string(&mut rest).map_err(|error| error.kind());
    assert!(matches!(read, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{read:?} {rest}");
}

#[tokio::test(flavor = "multi_thread")]
async fn users_are_listed_bad_ones_are_refused_and_no_token_is_kept() {
    let cluster = cluster_with_tokens(1).await;
    let node = cluster.node(1);
    let token = user(&node, "add ' Shop ' --prefix shop: --channel-prefix 'a b' --read-only").await;
    assert!(token.starts_with("nxkv_") && token.len() == 69, "{token}");
    let meter = user(&node, "add meter --metrics").await;
    user(&node, "add all").await;
    for _ in 0..4 {
        user(&node, "rotate ALL --keep 2h").await;
    }
    let many = (0..65).map(|n| format!(" --prefix p{n}")).collect::<String>();
    for (args, code, why) in [
        ("add shop", 3, "a user of that name already"),
        ("add 'a b'", 2, "a user's name is"),
        ("add Admin", 2, "are reserved"),
        ("add x --prefix ''", 2, "an empty prefix"),
        ("add x --prefix 'x:*'", 2, "not a pattern"),
        (&format!("add x{many}"), 2, "limited to 64 prefixes"),
        ("rotate x", 3, "no user of that name"),
        ("rotate all", 3, "4 old tokens"),
        ("rotate shop --keep 31d", 2, "at most 30 days"),
        ("remove x", 3, "no user of that name"),
        (&format!("remove {token}"), 2, "a user's name is"),
    ] {
        let finished = cli(&node, ADMIN_TOKEN, &format!("user {args}")).await;
        assert_eq!((finished.code, &finished.stdout[..]), (Some(code), ""), "{args}: {finished:?}");
        assert_says(&finished.stderr, why);
    }
    user(&node, "rotate all --keep 0s").await;
    let listed = user(&node, "list").await;
    let rows: Vec<_> =
        listed.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        rows[1..],
        ["all read,write - all -", "meter metrics - - -", "shop read - 'shop:' 'a b'"]
    );
    assert_says(&user(&node, "list --json").await, r#""prefixes":[{"prefix":"shop:"}]"#);

    assert_says(&metrics(&node, &meter).await, "nxkv_keys 0");
    assert_says(&metrics(&node, &token).await, "403 Forbidden");
    let (saver, file) = (user(&node, "add saver --backup").await, cluster.dir().join("backup"));
    cli(&node, &saver, &format!("backup {}", file.display())).await.success();
    let kept = String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned() + &node.log();
    assert!(kept.contains("shop:") && !kept.contains(&token[5..]));
}

#[tokio::test(flavor = "multi_thread")]
async fn removal_ends_all_that_a_user_has_open_on_every_node() {
    let cluster = cluster_with_tokens(3).await;
    let (leader, node) = (cluster.leader().await, cluster.follower().await);
    let token = user(&leader, "add app --prefix app:").await;
    let mut bystander = logged_in(&node, &user(&leader, "add other --prefix app:").await);
    bystander.send(&["SET", "app:lock", "held"]);
    let [idle, mut subscriber, mut popper, mut waiter] = [(); 4].map(|()| logged_in(&node, &token));
    subscriber.send(&["SUBSCRIBE", "app:c"]);
    popper.write(&encode(&["BLPOP", "app:l", "0"]));
    waiter.write(&encode(&["NX.LOCK", "app:lock", "me", "60000", "WAIT", "600000"]));
    let request = WatchRequest { key: "app:k".into(), ..Default::default() };
    let mut watch = Watches::new(channel(&node, &token)).watch(request).await.unwrap().into_inner();
    let waiters = async |count| {
        let listed = cli(&node, CLIENT_TOKEN, "locks --json").await.success();
        listed.contains(&format!(r#""waiters":{count}"#))
    };
    eventually("the waiter to be in line", async || waiters(1).await).await;

    user(&leader, "remove app").await;
    bystander.pipeline(&[vec!["PUBLISH", "app:c", "x"], vec!["RPUSH", "app:l", "x"]]);
    [idle, subscriber, popper, waiter].into_iter().for_each(assert_closes);
    let ended = within("the watch to end", async {
        loop {
            if let Err(status) = watch.message().await {
                return status;
            }
        }
    });
    assert_eq!(ended.await.code(), Code::Unauthenticated);
    eventually("the waiter to leave the line", async || waiters(0).await).await;
    assert_eq!(bystander.send(&["LLEN", "app:l"]), "1");

    user(&leader, "add app --prefix app:").await;
    assert_says(&auth(&node, &token), "WRONGPASS");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_token_and_its_connections_last_for_the_stated_time() {
    let cluster = cluster_with_tokens(1).await;
    let node = cluster.node(1);
    let first = user(&node, "add app").await;
    let mut old = logged_in(&node, &first);
    let second = user(&node, "rotate app --keep 1h").await;
    assert_eq!(old.send(&["INCR", "n"]), "1");
    node.kill();
    node.start().await;
    node.ready().await;

    let (mut oldest, old) = (logged_in(&node, &first), logged_in(&node, &second));
    let (mut moved, asked) = (logged_in(&node, &second), std::time::Instant::now());
    assert_eq!(moved.send(&["AUTH", "app", &first]), "OK");
    user(&node, "rotate app --keep 3s").await;
    assert_closes(old);
    assert!(asked.elapsed() >= Duration::from_secs(3), "it ended early");
    assert_eq!(moved.send(&["INCR", "n"]), "2");
    assert_says(&auth(&node, &second), "WRONGPASS");

    assert_eq!(oldest.send(&["INCR", "n"]), "3");
    user(&node, "rotate app --keep 0s").await;
    [oldest, moved].into_iter().for_each(assert_closes);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_is_cut_off_neither_calls_a_new_token_wrong_nor_serves_a_removed_user() {
    let cluster = cluster_with_tokens(3).await;
    let (leader, node) = (cluster.leader().await, cluster.follower().await);
    let mut removed = Kv::new(channel(&node, &user(&leader, "add removed").await));
    removed.get(GetRequest::default()).await.unwrap();
    cluster.isolate(&node);
    let new = user(&leader, "add new").await;
    user(&leader, "remove removed").await;
    let mut set = Request::new(SetRequest { key: "k".into(), ..Default::default() });
    set.set_timeout(PATIENCE);
    let late = tokio::spawn(async move { removed.set(set).await.unwrap_err().code() });

    let mut kv = Kv::new(channel(&node, &new));
    let get = tokio::spawn(async move { kv.get(GetRequest::default()).await.unwrap_err().code() });
    assert_says(&auth(&node, &new), "TRYAGAIN not applied: this node cannot check the token");
    assert_eq!(get.await.unwrap(), Code::Unavailable);
    assert_says(&auth(&node, "guess"), "WRONGPASS");

    cluster.heal();
    assert_eq!(late.await.unwrap(), Code::Unauthenticated);
    eventually("the new token to work", async || auth(&node, &new) == "OK").await;
    assert_eq!(logged_in(&node, &new).send(&["GET", "k"]), "nil");
    cluster.assert_replicas_agree().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_brings_back_users_without_old_tokens_and_a_snapshot_passes_them_on() {
    let cluster = cluster_with_tokens(1).await;
    let (first, second) = (cluster.node(1), cluster.new_node());
    let token = user(&first, "add app --prefix app:").await;
    let backup = cluster.dir().join("backup");
    let new = user(&first, "rotate app --keep 1h").await;
    cli(&first, ADMIN_TOKEN, &format!("backup {}", backup.display())).await.success();
    first.stop().await;
    first.wipe();

    // A restored node has no log to send.
    let restored = first.restore(&backup).await;
    assert_says(&restored.stderr, "users are back as they were at the backup (1 of them)");
    first.start().await;
    first.ready().await;
    give_tokens(&second);
    second.start().await;
    cli(&first, ADMIN_TOKEN, &format!("cluster add {}", second.peer_address())).await.success();
    for node in [first, second] {
        assert_says(&logged_in(&node, &new).send(&["GET", "k"]), "NOPERM");
        assert_says(&auth(&node, &token), "WRONGPASS");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_without_tokens_adds_no_user_and_is_not_open_if_there_are_any() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let refused = cli(&node, "", "user add app").await;
    assert_eq!(refused.code, Some(3));
    assert_says(&refused.stderr, "users need nodes with tokens");

    node.stop().await;
    give_tokens(&node);
    node.start().await;
    let token = user(&node, "add app --prefix app:").await;
    node.stop().await;
    ["NXKV_TOKEN", "NXKV_ADMIN_TOKEN"].into_iter().for_each(|name| node.set_env(name, ""));
    node.set_access(Access { tls: None, token: Some(token.clone()) });
    node.start().await;
    node.ready().await;

    assert_says(&Wire::to(node.redis_address()).send(&["GET", "app:k"]), "NOAUTH");
    assert_says(&cli(&node, "", "get app:k").await.stderr, "the cluster has users");
    assert_says(&logged_in(&node, &token).send(&["GET", "k"]), "NOPERM");
    for token in [None, Some(token)] {
        let peer = Access { tls: None, token }.channel(node.peer_listen_address());
        let refused = PeerClient::new(peer).hello(Empty {}).await.unwrap_err();
        assert_says(refused.message(), "the cluster has users");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn members_of_a_cluster_with_users_start_without_tokens_only_if_insecure() {
    let cluster = cluster_with_tokens(2).await;
    let token = user(&cluster.node(1), "add app").await;
    for node in cluster.nodes() {
        assert_eq!(logged_in(&node, &token).send(&["SET", "k", "v"]), "OK");
    }
    for node in cluster.nodes() {
        node.stop().await;
        ["NXKV_TOKEN", "NXKV_ADMIN_TOKEN"].into_iter().for_each(|name| node.set_env(name, ""));
        let refused = run(&mut node.serve_command()).await;
        assert_eq!(refused.code, Some(2), "{refused:?}");
        assert_says(
            &refused.stderr,
            "the cluster has users, and a node with neither tokens nor TLS",
        );
        node.add_flags(["--insecure"]);
        node.set_access(Access { tls: None, token: Some(token.clone()) });
    }
    cluster.start_all().await;
    cluster.ready().await;
    assert_eq!(logged_in(&cluster.node(2), &token).send(&["GET", "k"]), r#""v""#);
}
