//! What each user is shown of the others' connections, commands and locks.

use nxkv_tests::{Cluster, Node, eventually, http_get};

use crate::{
    ADMIN_TOKEN, CLIENT_TOKEN, assert_says, cli, cluster_with_tokens, logged_in,
    scenario::{Subject, encode},
    user,
};

#[tokio::test(flavor = "multi_thread")]
async fn connections_and_slow_commands_are_shown_and_closed_by_right() {
    let cluster = cluster_with_tokens(1).await;
    let node = cluster.node(1);
    let mut ann = logged_in(&node, &user(&node, "add ann --prefix ann:").await);
    let mut bob = logged_in(&node, &user(&node, "add bob --prefix bob:").await);
    let mut meter = logged_in(&node, &user(&node, "add meter --metrics").await);
    let mut reader = logged_in(&node, &user(&node, "add reader --read-only --metrics").await);
    let (mut client, mut admin) = (logged_in(&node, CLIENT_TOKEN), logged_in(&node, ADMIN_TOKEN));
    ann.send(&["EVAL", "while true do end", "1", "ann:key"]);

    // Whether it sees ann's connection, and whether her command and key.
    for (wire, sees) in [
        (&mut bob, (false, false)),
        (&mut meter, (true, false)),
        (&mut reader, (true, false)),
        (&mut client, (true, true)),
    ] {
        assert_eq!(wire.send(&["SLOWLOG", "RESET"]), "OK");
        assert_eq!(wire.send(&["CLIENT", "KILL", "USER", "ann"]), "0");
        let (list, log) = (wire.send(&["CLIENT", "LIST"]), wire.send(&["SLOWLOG", "GET", "-1"]));
        assert_eq!((list.contains("user=ann"), list.contains("cmd=eval")), sees, "{list}");
        let from = ann.0.get_ref().local_addr().unwrap().to_string();
        assert_eq!((log.contains(&from), log.contains("ann:key")), sees, "{log}");
    }
    assert_says(&ann.send(&["SLOWLOG", "GET"]), "ann:key");
    assert_eq!(admin.send(&["CLIENT", "KILL", "USER", "ann"]), "1");
    assert!(ann.is_closed());

    // A connection that kills itself and then blocks is still there for the admin to find.
    let id = bob.send(&["CLIENT", "ID"]);
    let kill = encode(&["CLIENT", "KILL", "ID", &id, "SKIPME", "no"]);
    bob.write(&[kill, encode(&["BLPOP", "bob:list", "0"])].concat());
    let is_blocked = async || admin.send(&["CLIENT", "LIST", "ID", &id]).contains("cmd=blpop");
    eventually("the connection to block", is_blocked).await;
    assert_eq!(admin.send(&["CLIENT", "KILL", "USER", "bob"]), "1");
}

async fn page(node: &Node, authorization: &str) -> (u16, String, String) {
    let header = format!("Authorization: {authorization}\r\n");
    http_get(node.http_address(), "/", &header).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_page_needs_the_metrics_right_and_names_only_the_viewers_keys() {
    let cluster = cluster_with_tokens(1).await;
    let node = cluster.node(1);
    let ann = user(&node, "add ann --prefix ann:").await;
    let meter = user(&node, "add meter --metrics").await;
    let mut waiter = logged_in(&node, &ann);
    waiter.send(&["SET", "ann:job", "secret-holder"]);
    waiter.write(&encode(&["NX.LOCK", "ann:job", "secret-waiter", "600000", "WAIT", "600000"]));
    let of = async |token: &str| page(&node, &format!("Bearer {token}")).await;
    eventually("the lock to show", async || of(CLIENT_TOKEN).await.2.contains("ann:job")).await;
    assert!(!of(ADMIN_TOKEN).await.2.contains("secret"));

    let (code, head, body) = of(&meter).await;
    assert!(code == 200 && !body.contains("ann:job") && !body.contains(&ann), "{body}");
    assert_says(&body, "another user's key");
    assert_says(&head, "content-security-policy: default-src 'none';");
    assert_eq!(of(&ann).await.0, 403);
    assert_says(&cli(&node, &ann, "clients").await.stderr, "needs the metrics right");
    assert_says(&cli(&node, &meter, "clients").await.success(), " ann ");

    // These are `x:the-client-token` and `x:wrong`.
    assert_eq!(page(&node, "basic eDp0aGUtY2xpZW50LXRva2Vu").await.0, 200);
    for wrong in ["Basic eDp3cm9uZw==", "Basic !", "Bearer wrong", ""] {
        let (code, head, _) = page(&node, wrong).await;
        assert!(code == 401 && head.contains("www-authenticate: Basic"), "{wrong}: {head}");
    }
}

#[tokio::test]
async fn a_node_without_tokens_shows_its_page_under_no_name_that_a_stranger_could_own() {
    let cluster = Cluster::solo().await;
    let address = cluster.node(1).http_address();
    let code =
        async |path, host| http_get(address, path, &format!("Host: {host}\r\n")).await.unwrap().0;
    for host in ["LocalHost:7701", "127.0.0.1", "[::1]:7701"] {
        assert_eq!(code("/", host).await, 200, "{host}");
    }
    for host in ["rebound.example:7701", "127.0.0.1.example", "no host"] {
        assert_eq!((code("/", host).await, code("/metrics", host).await), (403, 200), "{host}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn refused_calls_count_among_the_clients() {
    let cluster = cluster_with_tokens(1).await;
    let node = cluster.node(1);
    let ann = user(&node, "add ann --prefix ann:").await;
    assert_says(&cli(&node, &ann, "clients").await.stderr, "needs the metrics right");
    assert_says(&cli(&node, ADMIN_TOKEN, "clients").await.success(), " ann ");
}
