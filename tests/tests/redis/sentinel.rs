//! The Sentinel port. `clients/failover` has real libraries follow it.

use nxkv_tests::{Cluster, Node, eventually};

use crate::{
    scenario::{self, Subject, encode},
    wire::Wire,
};

const ASK: [&str; 3] = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "mymaster"];

fn listen(node: &Node, command: &str, topic: &str) -> Wire {
    let mut wire = Wire::to(node.sentinel_address());
    assert!(wire.send(&[command, topic]).ends_with(", 1]"));
    wire
}

fn ip_and_port(node: &Node) -> String {
    format!("{} {}", node.ip(), node.redis_address().port())
}

fn switch_message(old: &Node, new: &Node) -> String {
    format!(
        r#"["message", "+switch-master", "mymaster {} {}"]"#,
        ip_and_port(old),
        ip_and_port(new)
    )
}

#[tokio::test]
async fn it_answers_as_a_sentinel_does() {
    let flags = ["--sentinel-name", " Locks\n", "--advertise-host", "KV.example "];
    let cluster = Cluster::plan(1, &flags).await;
    let node = cluster.node(1);
    node.open_sentinel_port();
    node.add_flags(["--advertise-redis-port", "6379"]);
    node.start().await;
    cluster.init().await;
    scenario::run(include_str!("sentinel.txt"), || Wire::to(node.sentinel_address()));
    assert!(Wire::to(node.redis_address()).send(&ASK).starts_with("(ERR unknown command"));
}

#[tokio::test]
async fn each_node_lists_the_others_where_clients_reach_them_and_tells_which_is_down() {
    let cluster = Cluster::start_with_sentinels(3).await;
    let [first, second, third] = [1, 2, 3].map(|number| cluster.node(number));
    third.stop().await;
    third.add_flags(["--advertise-host", "[::1]", "--advertise-sentinel-port", "26379"]);
    third.start().await;
    let mut wire = Wire::to(first.sentinel_address());
    let mut lists = async |host: &str, port: u16, id: u64, flags: &str| {
        let entry =
            format!(r#""ip", "{host}", "port", "{port}", "runid", "{id:040}", "flags", "{flags}""#);
        let ask = ["SENTINEL", "SENTINELS", "mymaster"];
        eventually(&entry, async || wire.send(&ask).contains(&entry)).await;
    };
    lists(&second.ip().to_string(), second.sentinel_address().port(), 2, "sentinel").await;
    lists("::1", 26_379, 3, "sentinel").await;
    third.kill();
    lists("::1", 26_379, 3, "s_down,sentinel,disconnected").await;
}

#[tokio::test]
async fn the_master_outlasts_elections_and_other_nodes_and_its_death_is_published() {
    let cluster = Cluster::start_with_sentinels(3).await;
    let master = cluster.master().await;
    let [leader, other] = &cluster.others(&master)[..] else { unreachable!() };
    let mut by_name = listen(leader, "SUBSCRIBE", "+switch-master");
    let mut by_pattern = listen(leader, "PSUBSCRIBE", "[-+]sdown");

    cluster.make_leader(other).await;
    other.kill();
    other.start().await;
    cluster.make_leader(leader).await;
    assert_eq!(cluster.master().await, master);

    master.kill();
    assert_eq!(by_name.read(), switch_message(&master, leader));
    let down = format!(r#""+sdown", "master mymaster {}"]"#, ip_and_port(&master));
    assert!(by_pattern.read().ends_with(&down));
    master.start().await;
    assert_eq!(cluster.master().await, *leader);
    assert_eq!(by_name.send(&["PING"]), r#"["pong", ""]"#);
}

#[tokio::test]
async fn a_master_that_is_cut_off_is_replaced_names_nobody_and_sends_its_clients_away() {
    let cluster = Cluster::start_with_sentinels(3).await;
    let master = cluster.master().await;
    let mut subscriber = listen(&master, "SUBSCRIBE", "+switch-master");
    cluster.isolate(&master);
    let mut asker = Wire::to(master.sentinel_address());
    asker.write(&encode(&ASK));
    let successor = cluster.master_among(&cluster.others(&master)).await;
    assert!(asker.is_closed() && subscriber.is_closed());
    assert!(Wire::to(master.sentinel_address()).is_closed());

    cluster.heal();
    assert_eq!(cluster.master().await, successor);
}

#[tokio::test]
async fn a_master_that_was_frozen_accepts_its_successor() {
    let cluster = Cluster::start_with_sentinels(3).await;
    let master = cluster.master().await;
    let mut subscriber = listen(&master, "SUBSCRIBE", "+switch-master");
    master.pause();
    let successor = cluster.master().await;
    master.resume();
    assert_eq!(subscriber.read(), switch_message(&master, &successor));
    assert_eq!(cluster.master().await, successor);
}

#[tokio::test]
async fn a_stopping_master_is_replaced_only_once_it_has_answered_and_tells_by_whom() {
    let cluster = Cluster::start_with_sentinels(3).await;
    let master = cluster.master().await;
    let mut subscribers: Vec<_> =
        cluster.nodes().iter().map(|it| listen(it, "SUBSCRIBE", "+switch-master")).collect();
    let mut client = Wire::to(master.redis_address());
    client.write(&encode(&["BLPOP", "q", "0"]));
    eventually("the pop", async || master.metric("nxkv_blocked_pops").await == 1.0).await;

    master.signal(nix::sys::signal::Signal::SIGTERM);
    let heard: Vec<_> = subscribers.iter_mut().map(Wire::read).collect();
    // The reply and the end of the connection have both come already.
    client.0.get_ref().set_nonblocking(true).unwrap();
    assert!(client.read().starts_with("(TRYAGAIN ") && client.is_closed());
    assert!(master.exited().await.success());
    assert_eq!(heard, vec![switch_message(&master, &cluster.master().await); 3]);
}

#[tokio::test]
async fn nodes_agree_under_a_leader_that_has_no_sentinel_port_yet() {
    let cluster = Cluster::start(3).await;
    let leader = cluster.leader().await;
    let others = cluster.others(&leader);
    for node in &others {
        node.stop().await;
        node.open_sentinel_port();
        node.start().await;
        node.ready().await;
    }
    cluster.make_leader(&leader).await;
    let master = cluster.master_among(&others).await;
    master.kill();
    let survivor: Vec<_> = others.into_iter().filter(|node| *node != master).collect();
    cluster.master_among(&survivor).await;
}
