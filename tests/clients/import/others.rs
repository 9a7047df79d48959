//! An application that has switched early, and a second import.

use nix::sys::signal::Signal::SIGINT;
use nxkv_tests::eventually;

use super::{
    failures::source_with_a_long_list,
    gate::{HeldImport, MARK},
    *,
};

#[tokio::test]
async fn nothing_is_undone_once_something_else_has_written_to_nxkv() {
    let (cluster, redis) = source_with_a_long_list("").await;
    redis.console().await.run("SELECT 2; SET later 1").await;
    let mut target = Console::of(&cluster).await;
    for (flags, change, is_signalled, evidence) in [
        ("", "DEL lock:b", false, "'lock:b' of database 0 is missing"),
        ("", "EXPIRE lock:a 500", false, "'lock:a' of database 0 has a shorter TTL"),
        ("", "HSET job a 2", false, "'job' of database 0 has another value"),
        ("", "SELECT 1; SET long mine", false, "wrote 'long'"),
        ("--overwrite", "SELECT 2; SET later mine", false, "wrote 'later'"),
        ("", "EXPIRE lock:a 5000", true, "wrote 'lock:a'"),
        ("", "DEL lock:b; SET lock:b bob", true, "wrote 'lock:b'"),
        ("", "HSET job b 1; HDEL job b", true, "wrote 'job'"),
        ("", "DEL lock:b", true, "wrote 'lock:b'"),
        ("", "MSET claim:1 eve claim:2 eve", true, "added keys"),
    ] {
        let held = HeldImport::start(&cluster, &redis, &format!("--freeze {flags}")).await;
        target.run(&format!("{change}; SELECT 0")).await;
        if is_signalled {
            held.signal(SIGINT);
        }
        let finished = held.release().await;
        assert_ends(&finished, 4, &[evidence, "nothing is undone"]);
        assert!(redis.is_frozen().await, "{change}");
        assert_eq!(target.get::<u64>("EXISTS lock:a job").await, 2, "{change}");
        unfreeze_as_told(&finished).await;
        target.run("FLUSHALL").await;
    }
}

#[tokio::test]
async fn writes_to_keys_of_its_own_users_do_not_stop_nxkv_from_being_cleaned_up() {
    let (cluster, redis) = source_with_a_long_list("").await;
    let mut target = Console::of(&cluster).await;
    target.run("SET own 1").await;
    let held = HeldImport::start(&cluster, &redis, "--freeze").await;
    target.run("MSET own 2 lock:a:own 1 more 1").await;
    held.signal(SIGINT);
    assert_ends(&held.release().await, 130, &["no longer frozen", "deleted again"]);
    assert_eq!(target.dump().await.len(), 3);
}

#[tokio::test]
async fn a_key_whose_write_went_unanswered_is_not_deleted() {
    let (cluster, redis) = pair("").await;
    redis.console().await.run(&format!("SET first 1; SELECT 1; SET lock {MARK}")).await;
    let held = HeldImport::start(&cluster, &redis, "--freeze --timeout 5s").await;
    let mut target = Console::of(&cluster).await;
    target.run(&format!("SELECT 1; SET lock {MARK}")).await;
    assert_ends(&held.ended().await, 4, &["may still have keys", "went unanswered"]);
    assert_eq!(target.dump().await.into_keys().collect::<Vec<_>>(), [(1, "lock".into())]);
}

#[tokio::test]
async fn a_second_import_is_refused_and_one_that_lost_its_lease_undoes_nothing() {
    let (cluster, redis) = source_with_a_long_list("").await;
    let held = HeldImport::start(&cluster, &redis, "--freeze").await;
    assert_ends(&import(&cluster, &redis, "--freeze").await, 3, &["another import is running"]);
    assert!(redis.is_frozen().await);
    held.release().await.success();
    assert_same_keys(&cluster, &redis).await;

    let mut target = Console::of(&cluster).await;
    target.run("FLUSHALL").await;
    redis.console().await.run("CONFIG SET min-replicas-to-write 0").await;
    let held = HeldImport::start(&cluster, &redis, "--freeze").await;
    target.run("DEL nxkv-import:lease").await;
    import(&cluster, &redis, "--freeze").await.success();
    assert_ends(&held.release().await, 4, &["another import may have run"]);
    assert!(redis.is_frozen().await);
    assert_eq!(target.get::<u64>("EXISTS lock:a lock:b job").await, 3);
}

#[tokio::test]
async fn a_freeze_that_an_import_into_another_cluster_relies_on_stays() {
    let (cluster, redis) = source_with_a_long_list("").await;
    let other = Cluster::solo().await;
    let mixed =
        import(&other, &redis, &format!("--redis {}", cluster.node(1).redis_address())).await;
    assert_ends(&mixed, 2, &["is not of the cluster"]);

    let held = HeldImport::start(&cluster, &redis, "--freeze").await;
    let finished = import(&other, &redis, "--freeze").await;
    assert_ends(&finished, 0, &[]);
    held.signal(SIGINT);
    assert_ends(&held.release().await, 130, &["another run has frozen it too"]);
    assert!(redis.is_frozen().await);
    unfreeze_as_told(&finished).await;
    assert!(!redis.is_frozen().await);
}

#[tokio::test]
async fn copies_that_have_expired_hide_no_key_of_another_writer() {
    let (cluster, redis) = source_with_a_long_list("").await;
    let mut target = Console::of(&cluster).await;
    redis.console().await.run("SET brief:1 1 EX 8; SET brief:2 1 EX 8").await;
    let held = HeldImport::start(&cluster, &redis, "--freeze --timeout 1m").await;
    eventually("the copies to expire", async || {
        target.get::<u64>("EXISTS brief:1 brief:2").await == 0
    })
    .await;
    target.run("SET claim:1 eve").await;
    held.signal(SIGINT);
    assert_ends(&held.release().await, 4, &["added keys", "nothing is undone"]);
    assert!(redis.is_frozen().await);
}
