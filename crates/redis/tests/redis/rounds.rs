//! Script jobs that share a round.

use nxkv_machine::{
    Conclusion, Principal,
    command::{User, outcome},
};
use nxkv_redis::{Dispatch, RoundResult, ScriptJob, Value};

use crate::{
    rig::{READER_TOKEN, Rig},
    scenario::Subject,
};

const COUNT: &[&str] = &["EVAL", "return redis.call('incr', KEYS[1])", "1", "n"];

fn jobs(rig: &mut Rig, commands: &[&[&str]]) -> Vec<ScriptJob> {
    let by = rig.session.principal().clone();
    let jobs = commands.iter().map(|args| match rig.accept(args).1.fold_into_script_job(&by) {
        Dispatch::Script(job) => job,
        other => panic!("not a job: {other:?}"),
    });
    jobs.collect()
}

fn ran(rig: &mut Rig, commands: &[&[&str]]) -> (Vec<Value>, Conclusion) {
    let jobs = jobs(rig, commands);
    rig.round(&jobs.iter().collect::<Vec<_>>())
}

/// Runs and commits rounds until every command is answered. A busy machine may cut a round short.
fn finish(rig: &mut Rig, commands: &[&[&str]]) -> Vec<Value> {
    let mut replies = Vec::new();
    while replies.len() < commands.len() {
        let (more, conclusion) = ran(rig, &commands[replies.len()..]);
        if let Conclusion::Commit(txn) = conclusion {
            assert_eq!(rig.commit(txn.into_inner()).kind(), outcome::Kind::Done);
        }
        replies.extend(more);
    }
    replies
}

#[test]
fn each_job_sees_the_effects_of_those_before_it() {
    let mut rig = Rig::new();
    let replies = finish(&mut rig, &[COUNT, &["INCRBY", "n", "10"], COUNT]);
    assert_eq!(replies, [1, 11, 12].map(Value::Integer));
    assert_eq!(rig.send(&["GET", "n"]), "\"12\"");
}

#[test]
fn a_commit_fails_if_what_was_read_has_changed() {
    let mut rig = Rig::new();
    let (_, Conclusion::Commit(txn)) = ran(&mut rig, &[COUNT]) else { panic!("it wrote") };
    rig.send(&["SET", "n", "5"]);
    assert_eq!(rig.commit(txn.into_inner()).kind(), outcome::Kind::GuardFailed);
}

#[test]
fn a_stopped_script_takes_no_other_with_it() {
    let mut rig = Rig::new();
    let greedy = "redis.call('set', 'n', 100) local s, t = string.rep('x', 1e5), {} \
                  for i = 1, 50 do t[i] = s end redis.call('del', unpack(t))";
    let replies = finish(&mut rig, &[COUNT, &["EVAL", greedy, "0"], COUNT]);
    assert!(matches!(replies[..], [Value::Integer(1), Value::Error(_), Value::Integer(2)]));
}

#[test]
fn an_endless_script_is_sent_to_the_slow_lane() {
    let endless: &[&str] = &["EVAL", "while true do end", "0"];
    let mut rig = Rig::new();
    let jobs = jobs(&mut rig, &[endless, COUNT]);
    assert!(matches!(rig.quick.run(rig.clock, &[&jobs[0], &jobs[1]], 0), RoundResult::TooSlow));
}

#[test]
fn a_token_is_read_only_after_the_write_before_it_has_committed() {
    let mut rig = Rig::new();
    let replies = finish(&mut rig, &[COUNT, &["NX.TOKEN", "n"]]);
    assert_eq!(replies[1], Value::Integer(rig.send(&["NX.TOKEN", "n"]).parse().unwrap()));
}

fn job_of(rig: &mut Rig, by: Principal, command: &[&str]) -> ScriptJob {
    let Dispatch::Script(job) = rig.accept(command).1.fold_into_script_job(&by.into()) else {
        panic!("not a job")
    };
    job
}

#[test]
fn tokens_with_the_same_reach_share_a_round() {
    let user = |id, token| Principal::user(&User { id, all_keys: true, ..User::default() }, token);
    let mut rig = Rig::new();
    for (first, second, together) in [
        (user(7, [1; 32]), user(7, [2; 32]), 2),
        (Principal::client([1; 32]), Principal::admin([2; 32]), 2),
        (user(7, [1; 32]), user(8, [2; 32]), 1),
    ] {
        let [first, second] = [first, second].map(|by| job_of(&mut rig, by, &["INCR", "n"]));
        // The most of many, since a busy machine may cut a round short.
        let most = (0..100).map(|_| rig.round(&[&first, &second]).0.len()).max();
        assert_eq!(most, Some(together));
    }
}

#[test]
fn only_a_caller_who_may_write_every_key_reserves_them_all() {
    for (token, reserves) in [("right", true), (READER_TOKEN, false)] {
        let mut rig = Rig::with_token(Some("right"));
        assert_eq!(rig.send(&["AUTH", token]), "OK");
        let count = jobs(&mut rig, &[&["EVAL", "return redis.call('dbsize')", "0"]]);
        let RoundResult::Ran(_, Conclusion::Commit(txn)) = rig.slow.run(rig.clock, &[&count[0]], 2)
        else {
            panic!("it stores its script")
        };
        assert_eq!(txn.reserve_ms > 0, reserves);
    }
}
