//! Clients that are broken, greedy or speak another protocol.

use std::{
    io::{ErrorKind, Read, Write},
    time::Duration,
};

use nxkv_tests::{Cluster, eventually};

use crate::{
    scenario::{Subject, encode},
    wire::Wire,
};

#[tokio::test]
async fn a_broken_frame_gets_an_error_after_the_replies_before_it() {
    let cluster = Cluster::solo().await;
    let endless_line = "a".repeat(1 << 20);
    for bad in ["*1\r\n$99999999999\r\n", "*1\r\n*1\r\n*1\r\n", "*9999999999\r\n", &endless_line] {
        let mut wire = Wire::to(cluster.node(1).redis_address());
        wire.write(format!("SET k v\r\n{bad}").as_bytes());
        assert_eq!(wire.read(), "OK");
        assert!(wire.read().starts_with("(ERR Protocol error: "));
        assert_eq!(wire.0.read(&mut [0]).unwrap(), 0);
    }
}

#[tokio::test]
async fn the_body_of_an_http_request_does_not_run() {
    let cluster = Cluster::solo().await;
    let address = cluster.node(1).redis_address();
    for method in ["POST", "PUT", "GET", "MKCOL"] {
        let mut wire = Wire::to(address);
        wire.write(format!("{method} / HTTP/1.1\r\nHost: nxkv\r\n\r\nSET k v\r\n").as_bytes());
        assert!(std::io::read_to_string(wire.0).unwrap().ends_with("not HTTP\r\n"));
    }
    assert_eq!(Wire::to(address).send(&["EXISTS", "k"]), "0");
}

#[tokio::test]
async fn a_request_past_a_limit_is_refused_and_the_connection_lives() {
    let cluster = Cluster::solo().await;
    let mut wire = Wire::to(cluster.node(1).redis_address());
    for (value_bytes, limit) in [((1 << 20) + 1, "1 MiB"), (30 << 20, "4 MiB")] {
        let reply = wire.send(&["SET", "k", &"v".repeat(value_bytes)]);
        assert!(reply.contains(&format!("over the limit of {limit}")), "{reply}");
    }
    assert!(wire.send(&["DEL"; 10_002]).contains("over the limit of 10,000"));
    assert_eq!(wire.send(&["SET", "k", &"v".repeat(1 << 20)]), "OK");
    assert!(wire.send(&[&["MGET"][..], &["k"; 17]].concat()).contains("over the limit of 16 MiB"));
}

#[tokio::test]
async fn a_client_that_does_not_read_is_held_back() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let mut polite = Wire::to(node.redis_address());
    assert_eq!(polite.send(&["SET", "k", &"v".repeat(1 << 20)]), "OK");
    let before_mib = node.resident_mib();

    let script = ["EVAL", "return redis.call('get', 'k')", "0"];
    let deaf = [&["GET", "k"][..], &script].map(|command| {
        let mut stream = Wire::to(node.redis_address()).0.into_inner();
        stream.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
        let requests = encode(command).repeat(10_000);
        let stalled = (0..1000).find_map(|_| stream.write_all(&requests).err());
        assert_eq!(stalled.map(|error| error.kind()), Some(ErrorKind::WouldBlock));
        stream
    });
    assert!(node.resident_mib() < before_mib + 100);
    assert_eq!(polite.send(&["STRLEN", "k"]), "1048576");
    drop(deaf);
}

#[tokio::test]
async fn unread_replies_share_one_bound_on_memory() {
    const CONNECTIONS: usize = 60;
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let mut polite = Wire::to(node.redis_address());
    assert_eq!(polite.send(&["SET", "k", &"v".repeat(1 << 20)]), "OK");
    let before_mib = node.resident_mib();

    let fifteen_mib = encode(&[&["MGET"][..], &["k"; 15]].concat());
    let mut deaf = Vec::new();
    for count in 1..=CONNECTIONS {
        let mut wire = Wire::to(node.redis_address());
        wire.write(&fifteen_mib);
        deaf.push(wire);
        let line = format!(r#"_count{{protocol="redis",command="mget"}} {count}"#);
        eventually("a reply", async || node.http_get("/metrics").await.1.contains(&line)).await;
    }
    assert!(node.resident_mib() < before_mib + 450);
    assert_eq!(polite.send(&["STRLEN", "k"]), "1048576");
}

#[tokio::test]
async fn open_transactions_share_one_bound_on_memory() {
    let cluster = Cluster::solo().await;
    let address = cluster.node(1).redis_address();
    let value = "v".repeat(1_000_000);
    let mut polite = Wire::to(address);
    for _ in 0..8 {
        polite.send(&["RPUSH", "q", &value]);
    }
    let mut hoarders = Vec::new();
    let refusal = loop {
        assert!(hoarders.len() < 100, "400 MB were queued");
        let mut wire = Wire::to(address);
        wire.send(&["MULTI"]);
        let mut replies = (0..4).map(|_| wire.send(&["SET", "k", &value]));
        match replies.find(|reply| reply != "QUEUED") {
            Some(refusal) => break refusal,
            None => hoarders.push(wire),
        }
    };
    assert!(refusal.contains("256 MiB"), "{refusal}");
    assert_eq!(Wire::to(address).send(&["SET", "small", "v"]), "OK");

    // A write whose reply there may be no room for does not run. Claims, releases and reads go on.
    let pop_all = "return redis.call('lpop', 'q', 8)";
    for write in [
        &["LPOP", "q", "8"][..],
        &["BLMPOP", "0.05", "1", "q", "LEFT", "COUNT", "8"],
        &["EVAL", pop_all, "0"],
    ] {
        let reply = polite.send(write);
        assert!(reply.starts_with("(TRYAGAIN") && reply.contains("256 MiB"), "{reply:.200}");
    }
    let small = [
        vec!["SET", "lock", "ann", "NX", "GET"],
        vec!["GET", "lock"],
        vec!["INCR", "n"],
        vec!["LLEN", "q"],
    ];
    assert_eq!(polite.pipeline(&small), ["nil", "\"ann\"", "1", "8"]);
    assert_eq!(polite.send(&["EVAL", "return redis.call('del', 'lock')", "0"]), "1");

    drop(hoarders);
    eventually("room", async || Wire::to(address).send(&["SET", "k", &value]) == "OK").await;
}
