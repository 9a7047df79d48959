//! What two users share on the Redis port, and must not see of each other.

use std::thread;

use crate::{
    CLIENT_TOKEN, assert_says, cluster_with_tokens, logged_in,
    scenario::{self, Subject},
    user,
    wire::Wire,
};

const SCENARIOS: &str = r#"
## logging in
AUTH bob ANN => (WRONGPASS ...)
AUTH nobody ANN => (WRONGPASS ...)
AUTH ANN => OK
AUTH default ANN => OK
AUTH Ann ANN => OK
AUTH bob wrong => (WRONGPASS ...)
GET a:1 => "v"
HELLO 3 AUTH bob BOB => {...}
GET a:1 => (NOPERM this user has no permissions to access the 'a:1' key)
RESET => RESET
GET b:1 => (NOAUTH ...)

## listings and counts are of the user's keys
AUTH ANN => OK
KEYS * => ["a:1", "a:2", "c:1"]
KEYS ?:1 => ["a:1", "c:1"]
KEYS b:* => []
SCAN 0 => ["0", ["a:1", "a:2", "c:1"]]
SCAN 0 MATCH b* => ["0", []]
DBSIZE => 3
lua return {redis.call('dbsize'), redis.call('keys', '*')} => [3, ["a:1", "a:2", "c:1"]]
INFO keyspace memory stats clients raft => ""
INFO server => "...redis_version:..."
SELECT 1 => OK
DBSIZE => 0
RANDOMKEY => nil
lua return redis.call('randomkey') => nil
SET c:only v => OK
RANDOMKEY => "c:only"
lua return redis.call('randomkey') => "c:only"
lua redis.call('del', 'c:only') redis.call('sadd', 'a:new', 1) return redis.call('randomkey') => "a:new"

## a transaction with one forbidden command runs none
AUTH ANN => OK
MULTI => OK
SET a:1 changed => QUEUED
GET b:1 => QUEUED
EXEC => (EXECABORT Transaction discarded because of: NOPERM ...)
WATCH b:1 => (NOPERM ...)
MULTI => OK
SET a:1 changed => QUEUED
EXEC => nil
MULTI => OK
SET a:1 changed => QUEUED
AUTH BOB => QUEUED
EXEC => (EXECABORT ...another token)
MULTI => OK
SET a:1 changed => QUEUED
PUBSUB NUMSUB b:c => QUEUED
EXEC => (EXECABORT Transaction discarded because of: NOPERM ...)
MULTI => OK
SET a:1 changed => QUEUED
PUBSUB NUMPAT => QUEUED
EXEC => (EXECABORT Transaction discarded because of: NOPERM ...)
GET a:1 => "v"

## each user has its own scripts
AUTH ANN => OK
SCRIPT LOAD "return 1" => "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"
AUTH BOB => OK
SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db => [0]
EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0 => (NOSCRIPT ...)
SCRIPT FLUSH => OK
AUTH the-client-token => OK
SCRIPT LOAD "return 1" => "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"
SCRIPT FLUSH => OK
SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db => [0]
AUTH ANN => OK
EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0 => 1
SCRIPT FLUSH => OK
SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db => [0]

## a pattern must lie within a prefix, and a channel's prefix gives no key
HELLO 3 AUTH ann ANN => {...}
PSUBSCRIBE * => (NOPERM ...'*' channel)
PSUBSCRIBE a* => (NOPERM ...)
PSUBSCRIBE [a]:* => (NOPERM ...)
SUBSCRIBE a:c b:c => (NOPERM ...'b:c' channel)
PUBLISH news:1 x => 0
GET news:1 => (NOPERM ...)
PSUBSCRIBE news:* => >["psubscribe", "news:*", 1]
AUTH BOB => (ERR a connection cannot change its user while it is subscribed)
"#;

#[tokio::test(flavor = "multi_thread")]
async fn each_user_sees_a_store_of_its_own() {
    let cluster = cluster_with_tokens(1).await;
    let node = cluster.node(1);
    let ann =
        user(&node, "add ann --prefix c: --prefix a: --prefix a:1 --channel-prefix news:").await;
    let bob = user(&node, "add bob --prefix b:").await;
    let keys = ["a", "a:1", "a:2", "b:1", "c:1", "d:1"].map(|key| vec!["SET", key, "v"]);
    logged_in(&node, CLIENT_TOKEN).pipeline(&keys);
    let scenarios =
        SCENARIOS.replace(" ANN", &format!(" {ann}")).replace(" BOB", &format!(" {bob}"));
    scenario::run(&scenarios, || Wire::to(node.redis_address()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_goes_through_every_prefix_and_takes_no_other_users_cursor() {
    let cluster = cluster_with_tokens(1).await;
    let node = cluster.node(1);
    let mut ann = logged_in(&node, &user(&node, "add ann --prefix a: --prefix c:").await);
    let mut bob = logged_in(&node, &user(&node, "add bob --prefix b:").await);
    let mut pairs = vec!["MSET".to_owned()];
    for n in 0..4500 {
        pairs.extend([format!("{}:{n}", ["a", "b", "c"][n % 3]), "v".to_owned()]);
    }
    logged_in(&node, CLIENT_TOKEN).pipeline(&[pairs]);

    let in_script = ["EVAL", "return redis.call('scan', ARGV[1])", "0"];
    for scan in [&["SCAN"][..], &in_script] {
        let (mut cursor, mut found, mut pages) = ("0".to_owned(), Vec::new(), 0);
        loop {
            let page = ann.send(&[scan, &[&cursor]].concat());
            let mut words = page.split('"').skip(1).step_by(2).map(str::to_owned);
            (cursor, pages) = (words.next().unwrap(), pages + 1);
            found.extend(words);
            if cursor == "0" {
                break;
            }
            assert_says(&bob.send(&[scan, &[&cursor]].concat()), "invalid cursor");
        }
        assert!(pages > 1 && found.is_sorted_by(|one, next| one < next));
        assert_eq!((found.len(), found.iter().any(|key| key.starts_with('b'))), (3000, false));
    }
    assert_eq!(ann.send(&["DBSIZE"]), "3000");
}

#[tokio::test(flavor = "multi_thread")]
async fn scripts_that_wait_for_one_key_each_run_under_their_own_rights() {
    let cluster = cluster_with_tokens(1).await;
    let node = cluster.node(1);
    let script = "redis.call('incr', KEYS[1]) return redis.pcall('get', 'ann:k')";
    logged_in(&node, CLIENT_TOKEN).send(&["SET", "ann:k", "secret"]);
    let callers = [
        (user(&node, "add ann --prefix both: --prefix ann:").await, "secret"),
        (user(&node, "add bob --prefix both:").await, "NOPERM"),
        (CLIENT_TOKEN.to_owned(), "secret"),
    ];
    thread::scope(|scope| {
        for (token, expected) in callers.iter().chain(&callers) {
            let mut wire = logged_in(&node, token);
            scope.spawn(move || {
                for _ in 0..50 {
                    assert_says(&wire.send(&["EVAL", script, "1", "both:n"]), expected);
                }
            });
        }
    });

    // One pipeline, whose commands would otherwise share a round.
    let [ann, bob] = [0, 1].map(|n| vec!["AUTH", &callers[n].0]);
    let (eval, get) = (vec!["EVAL", script, "1", "both:n"], vec!["GET", "ann:k"]);
    let pipeline = [ann, get.clone(), eval.clone(), bob, eval, get, vec!["GET", "both:n"]];
    let replies = Wire::to(node.redis_address()).pipeline(&pipeline);
    let expected = ["OK", "secret", "secret", "OK", "NOPERM", "NOPERM", "302"];
    replies.iter().zip(expected).for_each(|(reply, expected)| assert_says(reply, expected));
}
