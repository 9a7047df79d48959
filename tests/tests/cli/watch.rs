//! `nxkv watch`, and the client's watcher beneath it.

use nxkv_client::{ErrorKind, Set, VALUE_BYTES_MAX};
use nxkv_tests::{Cluster, eventually, within};
use serde_json::{Value, json};

use crate::running::Running;

#[tokio::test]
async fn it_prints_the_state_and_then_each_kind_of_event() {
    let cluster = Cluster::solo().await;
    let client = cluster.client();
    let first = client.set("job/a", "1").await.unwrap();
    let mut text = Running::start(cluster.cli_command().args(["watch", "job/", "--initial"]));
    assert_eq!(text.line().await, format!("{first}\tput\tjob/a\t1"));

    client.set("other", "v").await.unwrap();
    client.del(["job/a"]).await.unwrap();
    client
        .set_with(Set::new("job/ab", "two\nlines").ttl(std::time::Duration::from_millis(1)))
        .await
        .unwrap();
    for ending in ["\tdelete\tjob/a", "\tput\tjob/ab\ttwo\\nlines", "\texpire\tjob/ab"] {
        let line = text.line().await;
        assert!(line.ends_with(ending), "{line}");
    }
    redis::cmd("FLUSHDB").exec_async(&mut cluster.node(1).redis().await).await.unwrap();
    assert!(text.line().await.ends_with("\tflush"));

    let mut command = cluster.cli_command();
    command.args(["watch", "job/a", "--exact", "--json", "--from-revision", &first.to_string()]);
    let mut replay = Running::start(&mut command);
    let mut next = async || serde_json::from_str::<Value>(&replay.line().await).unwrap();
    let put = json!({"event": "put", "key": "job/a", "type": "string", "value": "1", "revision": first, "token": first});
    assert_eq!(next().await, put);
    assert_eq!(
        (&next().await["event"], &next().await["event"]),
        (&json!("delete"), &json!("flush"))
    );

    let mut all = Running::start(cluster.cli_command().args(["watch", "", "--from-revision=0"]));
    assert_eq!(all.line().await, format!("{first}\tput\tjob/a\t1"));

    let future = cluster.cli(&["watch", "job/", "--from-revision", "1000000"]).await;
    assert_eq!(future.code, Some(2), "{future:?}");
    assert!(future.stderr.contains("future"), "{future:?}");
}

#[tokio::test]
async fn it_sees_each_event_once_across_failovers_and_fails_without_a_quorum() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client();
    client.incr("n", 1).await.unwrap();
    let mut command = cluster.cli_command();
    let mut watch = Running::start(command.args(["watch", "n", "--initial", "--timeout=8s"]));
    assert!(watch.line().await.ends_with("\tn\t1"));

    for frozen in [false, true] {
        let leader = cluster.leader().await;
        let mut sums = vec![client.incr("n", 1).await.unwrap()];
        if frozen {
            leader.pause()
        } else {
            leader.kill()
        }
        for _ in 0..20 {
            sums.push(client.incr("n", 1).await.unwrap());
        }
        for sum in sums {
            assert!(watch.line().await.ends_with(&format!("\tn\t{sum}")));
        }
        if frozen {
            leader.resume()
        } else {
            leader.start().await
        }
        cluster.ready().await;
    }

    cluster.others(&cluster.leader().await).iter().for_each(|node| node.kill());
    let finished = watch.finish().await;
    assert_eq!((finished.code, &*finished.stdout), (Some(3), ""), "{finished:?}");
    assert!(finished.stderr.contains("stopped before revision"), "{finished:?}");
}

#[tokio::test]
async fn history_is_gone_only_when_no_endpoint_has_it() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client();
    let revision = client.set("k", "v").await.unwrap();
    let watch = client.watch("k").from_revision(revision);

    let latest = cluster.outgrow_replay().await;
    for (node, last) in cluster.nodes().into_iter().zip([false, false, true]) {
        eventually("the writes", async || node.status().await.revision >= latest).await;
        node.stop().await;
        node.start().await;
        node.ready().await;
        cluster.make_leader(&node).await;
        let watch = cluster.client().watch("k").from_revision(revision);
        match watch.start().await {
            Ok(mut watcher) if !last => {
                assert_eq!(watcher.next().await.unwrap().revision, revision)
            }
            started => {
                assert_eq!((started.err().unwrap().kind(), last), (ErrorKind::HistoryGone, true))
            }
        }
    }
    assert_eq!(watch.start().await.err().unwrap().kind(), ErrorKind::HistoryGone);
}

#[tokio::test]
async fn unread_watchers_hold_up_no_other_call() {
    let cluster = Cluster::solo().await;
    let client = cluster.client();
    let mut watchers = Vec::new();
    for _ in 0..4 {
        watchers.push(client.watch("k").start().await.unwrap());
    }
    for round in 0..6 {
        client.set("k", vec![round; VALUE_BYTES_MAX]).await.unwrap();
    }
    assert_eq!(within("a read", client.get("k")).await.unwrap().unwrap().value[0], 5);
    for round in 0..6 {
        assert_eq!(watchers[0].next().await.unwrap().value[0], round);
    }
}
