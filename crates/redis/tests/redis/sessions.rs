//! What a session does about access tokens, failures and limits.

use nxkv_machine::{command::op::Kind, op};
use nxkv_redis::{Request, Value};

use crate::{
    rig::Rig,
    scenario::{self, Subject},
};

#[test]
fn nothing_runs_before_the_token_is_given() {
    let scenarios = r#"
## AUTH
SET k v => (NOAUTH Authentication required.)
MULTI => (NOAUTH Authentication required.)
INFO => (NOAUTH Authentication required.)
AUTH wrong => (WRONGPASS ...)
AUTH admin sesame => (WRONGPASS ...)
PING => (NOAUTH Authentication required.)
AUTH sesame => OK
GET k => nil
RESET => RESET
GET k => (NOAUTH Authentication required.)

## HELLO
HELLO 3 => (NOAUTH HELLO must be called ...)
HELLO 3 AUTH default wrong => (WRONGPASS ...)
HELLO 3 AUTH default sesame => {"server": ...}
GET k => nil
"#;
    scenario::run(scenarios, || Rig::with_token(Some("sesame")));
}

#[test]
fn an_exec_after_a_failed_watch_does_not_run() {
    let failures: [fn(&mut Rig); 2] = [
        |rig| drop(rig.session.accept(Request::TooLarge { is_watch: true })),
        |rig| {
            let (slot, _) = rig.accept(&["WATCH", "k"]);
            let failure = Value::error("TRYAGAIN no leader");
            assert_eq!(rig.session.settle(slot, failure.clone(), None).0, failure);
        },
    ];
    for fail in failures {
        let mut rig = Rig::new();
        fail(&mut rig);
        rig.send(&["MULTI"]);
        rig.send(&["SET", "k", "v"]);
        assert_eq!(rig.send(&["EXEC"]), "nil");
        assert_eq!(rig.send(&["GET", "k"]), "nil");
    }
}

#[test]
fn a_transaction_with_anything_past_a_limit_runs_nothing() {
    let mebibyte = "v".repeat(1 << 20);
    let spoilers: [&dyn Fn(&mut Rig); 4] = [
        &|rig| drop(rig.session.accept(Request::TooLarge { is_watch: false })),
        &|rig| drop(rig.send(&["SET", &"k".repeat(4097), "v"])),
        &|rig| (0..4).for_each(|_| drop(rig.send(&["SET", "big", &mebibyte]))),
        &|rig| (0..10_000).for_each(|_| drop(rig.send(&["INCR", "n"]))),
    ];
    for spoil in spoilers {
        let mut rig = Rig::new();
        rig.send(&["MULTI"]);
        rig.send(&["SET", "k", "v"]);
        spoil(&mut rig);
        assert!(rig.send(&["EXEC"]).starts_with("(EXECABORT "));
        assert_eq!(rig.send(&["DBSIZE"]), "0");
    }
}

#[test]
fn a_full_store_refuses_growth_and_lets_locks_be_renewed_and_released() {
    let scenario = r#"
## full
SET other v => (OOM ...)
lua return redis.pcall('set', 'other', 'v') => (OOM ...)
SET job ann IFEQ ann PX 5000 => OK
lua return redis.call('pexpire', 'job', 5000) => 1
lua return redis.call('del', 'job') => 1
"#;
    scenario::run(scenario, || {
        let mut rig = Rig::new();
        rig.send(&["SET", "job", "ann"]);
        rig.commit(op::txn(vec![op::global(Kind::SetLimit(1))]));
        rig
    });
}

#[test]
fn a_first_line_can_forbid_writes() {
    let reply =
        Rig::new().send(&["EVAL", "#!lua flags=no-writes\nreturn redis.call('del', 'k')", "0"]);
    assert!(reply.contains("read-only") && reply.ends_with("@user_script:2.)"), "{reply}");
}
