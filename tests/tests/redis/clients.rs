//! CLIENT LIST, INFO and KILL, and SLOWLOG.

use nxkv_tests::{Cluster, eventually};

use crate::{
    scenario::{Subject, encode},
    wire::Wire,
};

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "not all of {parts:?} are in {text}");
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_are_listed_as_they_are_and_can_be_closed() {
    let cluster = Cluster::solo().await;
    let address = cluster.node(1).redis_address();
    let [mut me, mut worker, mut listener, mut waiter] = [(); 4].map(|()| Wire::to(address));
    let id = worker.send(&["CLIENT", "ID"]);
    for line in ["CLIENT SETNAME w1", "CLIENT SETINFO lib-name py", "SELECT 3", "MULTI", "GET k"] {
        worker.send(&line.split(' ').collect::<Vec<_>>());
    }
    let from = worker.0.get_ref().local_addr().unwrap().to_string();
    let (start, end) = (format!("id={id} addr={from} laddr={address} name=w1 "), "tot-cmds=6\n");
    let state = "flags=x db=3 sub=0 psub=0 multi=1 cmd=get user=anonymous resp=2 lib-name=py ";
    assert_has(&me.send(&["CLIENT", "LIST", "ID", &id]), &[&start, state, end]);

    listener.send(&["SUBSCRIBE", "news"]);
    assert_has(&me.send(&["CLIENT", "LIST", "TYPE", "PubSub"]), &["flags=P db=0 sub=1"]);
    let own = me.pipeline(&[vec!["CLIENT", "SETNAME", "me"], vec!["CLIENT", "INFO"]]);
    assert_has(&own[1], &["name=me ", "cmd=client|info "]);

    me.send(&["SET", "job", "ann"]);
    waiter.write(&encode(&["NX.LOCK", "job", "bob", "600000", "WAIT", "600000"]));
    eventually("a wait", async || me.send(&["CLIENT", "LIST"]).contains("flags=b")).await;
    assert_has(&me.send(&["INFO"]), &["connected_clients:4\r", "blocked_clients:1\r"]);

    // It would be carried out even if EXEC were not.
    me.send(&["MULTI"]);
    assert_has(&me.send(&["CLIENT", "KILL", &from]), &["not allowed inside a transaction"]);
    me.send(&["DISCARD"]);
    assert_eq!(me.send(&["CLIENT", "KILL", "ID", &id, "MAXAGE", "100000"]), "0");
    assert_eq!(me.send(&["CLIENT", "KILL", &from]), "OK");
    assert_eq!(me.send(&["CLIENT", "KILL", "TYPE", "normal"]), "1");
    assert!(worker.is_closed() && waiter.is_closed());
    eventually("the waiter to leave the line", async || {
        cluster.node(1).metric("nxkv_waiters").await == 0.0
    })
    .await;
    assert_has(&me.send(&["INFO"]), &["connected_clients:2\r", "blocked_clients:0\r"]);

    assert_eq!(me.send(&["CLIENT", "KILL", "USER", "anonymous", "SKIPME", "no"]), "2");
    assert!(listener.is_closed() && me.is_closed());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_slow_log_has_commands_and_keys_but_no_values_or_waits() {
    let cluster = Cluster::solo().await;
    let mut wire = Wire::to(cluster.node(1).redis_address());
    wire.send(&["CLIENT", "SETNAME", "slowpoke"]);
    wire.send(&["BLPOP", "empty", "0.3"]);
    let key = "k".repeat(200);
    wire.send(&["EVAL", "while true do end", "1", &key, "the-value"]);

    let (log, from) = (wire.send(&["SLOWLOG", "GET"]), wire.0.get_ref().local_addr().unwrap());
    assert_has(&log, &[&format!(r#"["EVAL", "{}"], "{from}", "slowpoke"]"#, &key[..128])]);
    assert!(!log.contains("the-value") && !log.contains("BLPOP"), "{log}");
    assert_eq!(wire.send(&["SLOWLOG", "RESET"]), "OK");
    assert!(!wire.send(&["SLOWLOG", "GET", "-1"]).contains("EVAL"));
}
