//! Large writes that wait for their window, and what goes on beside them.

use std::thread;

use nxkv_proto::v1::SetRequest;
use nxkv_tests::{Node, PATIENCE, eventually};
use tonic::Request;

use crate::{blocking::stalled_after, scenario::Subject, wire::Wire};

const MIB: usize = 1 << 20;
const WINDOW_IS_FULL: &str = "too many large writes are waiting";

/// Keeps the window of large writes full, at the leader of a stalled cluster.
async fn fill_window(leader: &Node) {
    let value = vec![0; MIB].into();
    let mut request = Request::new(SetRequest { key: "large".into(), value, ..Default::default() });
    request.set_timeout(2 * PATIENCE);
    let mut kv = leader.kv();
    tokio::spawn(async move { kv.set(request).await });
    eventually("the write", async || leader.metric("nxkv_queued_bytes").await >= MIB as f64).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_came_behind_a_write_that_waited_out_its_limit_fails_with_it() {
    let (_cluster, leader) = stalled_after(&["SET", "k", "v"]).await;
    fill_window(&leader).await;
    let value = "v".repeat(MIB / 5);
    let replies =
        Wire::to(leader.redis_address()).pipeline(&[vec!["SET", "k", &value], vec!["KEYS", "*"]]);
    assert!(replies[0].contains(WINDOW_IS_FULL), "{replies:?}");
    assert!(replies[1].contains("a request before it could not be served"), "{replies:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_write_that_waits_for_its_window_holds_up_no_long_read() {
    let members: Vec<_> = (0..3_000).map(|n| n.to_string()).collect();
    let add: Vec<_> = ["SADD", "s"].into_iter().chain(members.iter().map(String::as_str)).collect();
    let (_cluster, leader) = stalled_after(&add).await;
    fill_window(&leader).await;

    let [mut writer, mut reader] = [(); 2].map(|()| Wire::to(leader.redis_address()));
    let written = thread::spawn(move || {
        let value = "v".repeat(MIB / 5);
        let (set, copy) = (vec!["SET", "k", &value], vec!["SUNIONSTORE", "copy", "s"]);
        writer.pipeline(&[vec!["MULTI"], set, copy, vec!["EXEC"]]).remove(3)
    });
    while !written.is_finished() {
        let reply = reader.send(&["SMEMBERS", "s"]);
        assert!(reply.starts_with('['), "{reply}");
    }
    let reply = written.join().unwrap();
    assert!(reply.contains(WINDOW_IS_FULL), "{reply}");
}
