//! SIGHUP, and changing every secret of a cluster while it serves.

use std::{
    fs,
    path::Path,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
};

use futures::future::join_all;
use nix::sys::signal::Signal::SIGHUP;
use nxkv_proto::v1::IncrRequest;
use nxkv_tests::{
    Cluster, Node, eventually,
    harness::grpc::{Access, Kv},
    within,
};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::{
    assert_says, await_log, read,
    secrets::{Secrets, secure_cluster},
    wire::{self, get},
};

/// Returns once each node has been through its files.
async fn reload(nodes: &[Node]) {
    for node in nodes {
        let reloads =
            || node.log().matches(" tokens\n").count() + node.log().matches("old tokens:").count();
        let before = reloads();
        node.signal(SIGHUP);
        eventually("the node to reload", async || reloads() > before).await;
    }
}

/// Callers who never retry. Each makes a few requests on a connection, and then a new one with the
/// secrets of the moment.
struct Load<'a> {
    /// Whose `ca.pem` they trust.
    secrets: &'a Secrets,
    tokens: Mutex<[String; 2]>,
    /// How many connections each caller has finished with.
    rounds: Vec<AtomicU64>,
    requests: AtomicU64,
    is_over: AtomicBool,
}

impl Load<'_> {
    const REQUESTS_A_CONNECTION: u64 = 5;

    async fn call(&self, node: &Node, caller: usize) {
        while !self.is_over.load(SeqCst) {
            let token = self.tokens.lock()[caller % 2].clone();
            match caller / 2 % 2 {
                0 => self.over_grpc(node, token).await,
                _ => self.over_redis(node, token).await,
            }
            self.requests.fetch_add(Self::REQUESTS_A_CONNECTION, SeqCst);
            self.rounds[caller].fetch_add(1, SeqCst);
        }
    }

    async fn over_grpc(&self, node: &Node, token: String) {
        let mut kv = Kv::new(self.secrets.access(Some(token)).channel(node.grpc_address()));
        for _ in 0..Self::REQUESTS_A_CONNECTION {
            kv.incr(IncrRequest { key: "app:n".into(), ..Default::default() }).await.unwrap();
        }
    }

    async fn over_redis(&self, node: &Node, token: String) {
        let authority = self.secrets.path("ca.pem");
        let mut stream =
            BufReader::new(wire::connect(node.redis_address(), &authority, None).await.unwrap());
        let forms = ["EVAL \"return redis.call('incr', KEYS[1])\" 1 app:n\r\n", "INCR app:n\r\n"];
        let increments = (0..Self::REQUESTS_A_CONNECTION).map(|n| forms[n as usize % 2].to_owned());
        for request in [format!("AUTH {token}\r\n")].into_iter().chain(increments) {
            let mut reply = String::new();
            stream.write_all(request.as_bytes()).await.unwrap();
            stream.read_line(&mut reply).await.unwrap();
            assert!(reply.starts_with(['+', ':']), "{reply:?}");
        }
    }

    /// Returns once every caller has made a whole connection since the call.
    async fn go_round(&self) {
        let before: Vec<_> = self.rounds.iter().map(|it| it.load(SeqCst)).collect();
        for (rounds, before) in self.rounds.iter().zip(before) {
            eventually("the load to go on", async || rounds.load(SeqCst) >= before + 2).await;
        }
    }
}

fn copy(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    fs::copy(from, to).unwrap();
}

#[tokio::test]
async fn tokens_and_certificates_are_rotated_under_load_with_no_failed_request() {
    let (cluster, old) = secure_cluster(3, &["--election-timeout", "2s"]).await;
    let (nodes, new) = (cluster.nodes(), Secrets::make(&cluster.nodes()).await);
    let user = async |args: &[&str]| old.cli(&nodes[0], args).await.success().trim().to_owned();
    let old_tokens = [old.client_token(), user(&["user", "add", "app", "--prefix", "app:"]).await];
    let load = Load {
        secrets: &old,
        tokens: Mutex::new(old_tokens.clone()),
        rounds: (0..12).map(|_| 0.into()).collect(),
        requests: 0.into(),
        is_over: false.into(),
    };
    let authority = old.path("ca.pem");
    let mut lasting = wire::connect(nodes[0].redis_address(), &authority, None).await.unwrap();
    lasting.write_all(format!("AUTH {}\r\n", old.admin_token()).as_bytes()).await.unwrap();

    let rotate = async {
        load.go_round().await;
        for name in ["ca.pem", "client.token"] {
            fs::write(old.path(name), read(old.path(name)) + &read(new.path(name))).unwrap();
        }
        reload(&nodes).await;
        let rotated = user(&["user", "rotate", "app", "--keep", "1h"]).await;
        load.go_round().await;

        *load.tokens.lock() = [new.client_token(), rotated];
        for node in &nodes {
            copy(new.cert(node), old.cert(node));
            copy(new.key(node), old.key(node));
            reload(std::slice::from_ref(node)).await;
            load.go_round().await;
        }
        for name in ["ca.pem", "client.token"] {
            copy(new.path(name), old.path(name));
        }
        reload(&nodes).await;
        load.go_round().await;
        load.is_over.store(true, SeqCst);
    };
    tokio::join!(rotate, join_all((0..12).map(|caller| load.call(&nodes[caller / 4], caller))));

    let mut replies = String::new();
    lasting.write_all(b"INCRBY app:n 0\r\nQUIT\r\n").await.unwrap();
    lasting.read_to_string(&mut replies).await.unwrap();
    assert_eq!(replies, format!("+OK\r\n:{}\r\n+OK\r\n", load.requests.load(SeqCst)));
    let request = format!("AUTH {}\r\nQUIT\r\n", old_tokens[0]);
    let answer = wire::secure(nodes[0].redis_address(), &authority, None, &request).await;
    assert_says(&answer.unwrap(), "WRONGPASS");
    println!("{} requests", load.requests.load(SeqCst));

    // An election needs connections that were not there before, and only the new certificates can make them.
    nodes.iter().for_each(|node| node.set_access(old.access(Some(old.admin_token()))));
    let leader = cluster.leader().await;
    leader.kill();
    assert_ne!(cluster.leader().await, leader);
}

#[tokio::test]
async fn a_bad_file_is_reported_and_the_old_one_kept() {
    let (cluster, secrets) = secure_cluster(1, &[]).await;
    let (node, token) = (cluster.node(1), secrets.client_token());
    let expiry = async |token: &str| {
        let (authority, request) = (secrets.path("ca.pem"), get("/metrics", Some(token)));
        let page = wire::secure(node.http_address(), &authority, None, &request).await.unwrap();
        page.lines().find(|line| line.starts_with("nxkv_certificate_expiry")).unwrap().to_owned()
    };
    let (before, key) = (expiry(&token).await, read(secrets.key(&node)));

    fs::write(secrets.key(&node), &key[..key.len() / 2]).unwrap();
    fs::write(secrets.path("client.token"), "open sesame\n").unwrap();
    reload(&cluster.nodes()).await;
    await_log(&node, "kept the old certificates: ").await;
    await_log(&node, "kept the old tokens: the client token must be one word").await;
    assert_eq!(expiry(&token).await, before);
    assert!(!node.log().contains("sesame"));

    let mut open =
        wire::connect(node.redis_address(), &secrets.path("ca.pem"), None).await.unwrap();
    open.write_all(format!("AUTH {token}\r\n").as_bytes()).await.unwrap();
    open.read_exact(&mut [0; 5]).await.unwrap();
    fs::write(secrets.key(&node), key).unwrap();
    secrets.redate(&node, 2020, 2100).await;
    fs::write(secrets.path("client.token"), "\u{feff} first \r\n\r\nsecond\r\n").unwrap();
    reload(&cluster.nodes()).await;
    for token in ["first", "second"] {
        assert_says(&expiry(token).await, " 4102444800");
    }
    let ended = within("the old token's connection to close", open.read(&mut [0])).await;
    assert!(!matches!(ended, Ok(1)));
}

#[tokio::test]
async fn a_certificate_for_another_host_is_not_taken() {
    let (cluster, secrets) = secure_cluster(2, &[]).await;
    let (node, other) = (cluster.node(1), cluster.node(2));
    copy(secrets.cert(&other), secrets.cert(&node));
    copy(secrets.key(&other), secrets.key(&node));
    reload(std::slice::from_ref(&node)).await;
    await_log(&node, "kept the old certificates: ").await;
    await_log(&node, &format!("is not valid for {}", node.ip())).await;
    secrets.cli(&node, &["set", "k", "v"]).await.success();
}

#[tokio::test]
async fn without_tls_the_nodes_change_their_admin_token_in_three_steps() {
    let cluster = Cluster::plan(3, &[]).await;
    let (nodes, secrets) = (cluster.nodes(), Secrets::make(&cluster.nodes()).await);
    nodes.iter().for_each(|node| secrets.give_tokens(node));
    cluster.start_all().await;
    cluster.init().await;

    let old = secrets.admin_token();
    for tokens in [format!("{old}\nnew\n"), format!("new\n{old}\n"), "new\n".to_owned()] {
        fs::write(secrets.path("admin.token"), tokens).unwrap();
        reload(&nodes).await;
    }
    nodes.iter().for_each(|it| it.set_access(Access { tls: None, token: Some("new".into()) }));
    let leader = cluster.leader().await;
    leader.kill();
    assert_ne!(cluster.leader().await, leader);
    assert!(nodes.iter().all(|node| !node.log().contains("needs the admin token")));
}
