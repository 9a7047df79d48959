//! Commands and pipelines, through a follower.

use std::net::Shutdown;

use nxkv_proto::v1::GetRequest;
use nxkv_tests::Cluster;
use redis::{AsyncCommands, Script};

use crate::{
    own,
    scenario::{self, Subject},
    wire::Wire,
};

#[tokio::test]
async fn the_scenarios_pass_on_a_follower() {
    let cluster = Cluster::start(3).await;
    let address = cluster.follower().await.redis_address();
    let scenarios = scenario::COMMON.concat() + own::SCENARIOS.split_once('\n').unwrap().1;
    scenario::run(&scenarios, || Wire::to_empty_store(address));
}

#[tokio::test]
async fn a_pipeline_of_every_kind_of_work_keeps_its_order() {
    let cluster = Cluster::start(3).await;
    let mut wire = Wire::to(cluster.follower().await.redis_address());
    let script = "return redis.call('incr', 'n')";
    let (mut commands, mut expected) = (Vec::new(), Vec::new());
    for n in (0..400).step_by(4) {
        let exchanges = [
            (vec!["INCR", "n"], format!("{}", n + 1)),
            (vec!["EVAL", script, "1", "declared"], format!("{}", n + 2)),
            (vec!["GET", "n"], format!("\"{}\"", n + 2)),
            (vec!["EVAL", script, "0"], format!("{}", n + 3)),
            (vec!["KEYS", "*"], "[\"n\"]".into()),
            (vec!["WATCH", "n"], "OK".into()),
            (vec!["MULTI"], "OK".into()),
            (vec!["INCR", "n"], "QUEUED".into()),
            (vec!["EXEC"], format!("[{}]", n + 4)),
        ];
        for (command, reply) in exchanges {
            commands.push(command);
            expected.push(reply);
        }
    }
    assert_eq!(wire.pipeline(&commands), expected);
}

#[tokio::test]
async fn a_client_may_send_a_long_pipeline_and_half_close_before_it_reads() {
    let cluster = Cluster::solo().await;
    let mut wire = Wire::to(cluster.node(1).redis_address());
    // More than the kernel's buffers hold, in both directions.
    let text = "x".repeat(10_000);
    wire.write(&scenario::encode(&["ECHO", &text]).repeat(1500));
    wire.0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(std::io::read_to_string(wire.0).unwrap().matches(&text).count(), 1500);
}

#[tokio::test]
async fn each_reply_is_in_the_protocol_of_its_request() {
    let cluster = Cluster::solo().await;
    let mut wire = Wire::to(cluster.node(1).redis_address());
    wire.write(b"GET k\r\nHELLO 3\r\nGET k\r\nQUIT\r\nSET k v\r\n");
    let replies = std::io::read_to_string(wire.0).unwrap();
    assert!(replies.starts_with("$-1\r\n%7\r\n") && replies.ends_with("_\r\n+OK\r\n"), "{replies}");
    assert_eq!(Wire::to(cluster.node(1).redis_address()).send(&["GET", "k"]), "nil");
}

#[tokio::test]
async fn the_redis_crate_shares_its_keys_with_grpc() {
    let cluster = Cluster::start(3).await;
    let mut redis = cluster.follower().await.redis().await;
    let bytes: Vec<u8> = (0..=255).collect();
    assert_eq!(redis.set_nx(&bytes, &bytes).await, Ok(true));
    assert_eq!(redis.set_nx(&bytes, "other").await, Ok(false));

    let request = GetRequest { key: bytes.clone().into(), db: 0 };
    let item = cluster.leader().await.kv().get(request).await.unwrap().into_inner().item;
    assert_eq!(item.unwrap().value, bytes);

    let release = Script::new("return redis.call('delifeq', KEYS[1], ARGV[1])");
    assert_eq!(release.key(&bytes).arg(&bytes).invoke_async(&mut redis).await, Ok(1));
    let mut atomic = redis::pipe();
    assert_eq!(atomic.atomic().incr("n", 2).get("n").query_async(&mut redis).await, Ok((2, 2)));
}

#[tokio::test]
async fn a_scan_goes_on_at_any_node() {
    let cluster = Cluster::start(3).await;
    let mut wires: Vec<_> = cluster.nodes().iter().map(|n| Wire::to(n.redis_address())).collect();
    let keys: Vec<_> = (1000..2000).map(|number| format!("k{number}")).collect();
    wires[0].pipeline(&keys.iter().map(|key| vec!["SET", key, "v"]).collect::<Vec<_>>());

    let (mut cursor, mut seen) = ("0".to_owned(), Vec::new());
    for turn in 0.. {
        let page = wires[turn % 3].send(&["SCAN", &cursor]);
        let mut strings = page.split('"').skip(1).step_by(2).map(String::from);
        cursor = strings.next().unwrap();
        seen.extend(strings);
        if cursor == "0" {
            break;
        }
    }
    assert_eq!(seen, keys);
}

#[tokio::test]
async fn keys_needs_the_log_only_to_leave_out_what_is_overdue() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let mut wire = Wire::to(node.redis_address());
    assert_eq!(wire.send(&["SET", "kept", "v"]), "OK");
    let before = node.status().await.applied_index;
    assert_eq!(wire.send(&["KEYS", "*"]), r#"["kept"]"#);
    assert_eq!(node.status().await.applied_index, before);

    for _ in 0..20 {
        assert_eq!(wire.send(&["SET", "brief", "v", "PX", "1"]), "OK");
        wire.pass(std::time::Duration::from_millis(2));
        assert_eq!(wire.send(&["KEYS", "*"]), r#"["kept"]"#);
    }
}
