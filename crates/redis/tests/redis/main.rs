//! The crate from outside, over a state in memory.

mod collections;
mod manual;
mod own;
mod parser;
mod patterns;
mod rig;
mod rounds;
mod scenario;
mod sessions;

use nxkv_redis::ScriptEngine;
use rig::Rig;
use scenario::Subject;

#[test]
fn commands_do_what_redis_does() {
    scenario::run(&scenario::COMMON.concat(), Rig::new);
}

#[test]
fn additions_and_differences_are_as_documented() {
    scenario::run(own::SCENARIOS, Rig::new);
}

#[test]
fn hostile_scripts_end_in_an_error() {
    let attempts = || {
        let (mut rig, mut patient) = (Rig::new(), Rig::patient());
        for script in own::hostile_scripts() {
            let (_, expected) = script.rsplit_once(" -- ").expect("a comment gives the error");
            let rig = if expected == "1 second" { &mut rig } else { &mut patient };
            let reply = rig.send(&["EVAL", script, "0"]);
            assert!(
                reply.starts_with("(ERR ") && reply.contains(expected),
                "{script} gave {reply:.200}"
            );
            assert_eq!(rig.send(&["EVAL", "return redis.call('dbsize')", "0"]), "0");
        }
        // The compiler takes time quadratic in the number of branches.
        let source = format!("local a if a then {} end", "elseif a then ".repeat(70_000));
        let reply = rig.send(&["EVAL", &source, "0"]);
        assert!(reply.contains("1 second"), "{reply:.200}");
        assert!(rig.send(&["EVAL", "\x1bLuaQ", "0"]).contains("bytecode is not accepted"));
    };
    let thread = std::thread::Builder::new().stack_size(ScriptEngine::STACK_BYTES).spawn(attempts);
    thread.unwrap().join().unwrap();
}
