//! Scripts. One runs on the node that received it, outside the log, and only its effects are replicated.
//!
//! Take the usual release of a lock, `EVALSHA <sha> 1 job ann`:
//!
//! ```text
//! if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end
//! ```
//!
//! 1. The connection's session parses the request into an `Eval`, and hands it out as a [`ScriptJob`].
//! 2. The server's scheduler (`redis/scheduler.rs` there) queues the job with others whose first key is
//!    `job`. Those that go on from here together are a *round*.
//! 3. The scheduler waits at a read barrier, after which this node's state holds every acknowledged write.
//!    On the leader that needs no word from a quorum yet, as the commit will bring it.
//! 4. On a Lua thread, [`ScriptEngine::run`] opens a `ScriptContext`, whose speculation is a private
//!    overlay on the state. The context finds the script by its SHA-1 and has `lua` run it.
//! 5. Each `redis.call` goes through the command table, and its operations run on the speculation. The
//!    GET leaves a guard, "`job` is at revision 41", and the DEL an effect, "delete `job`".
//! 6. The engine returns the reply, 1, with a transaction of those guards and effects.
//! 7. The scheduler commits it like any other write. If the guards hold, the client gets its reply. If
//!    another write got to `job` first, nothing is applied, and the job goes back to step 3. When it loses
//!    again it reserves its keys, so that other writers wait and the run after that wins.
//!
//! A first round that only read, and met no overdue key, needs no commit: its guards are checked on this
//! node. A script that hits a limit has no effect, because its speculation is thrown away.

mod context;
mod engine;
mod job;
mod lua;
mod source;

pub use engine::{RoundResult, ScriptEngine, ScriptLane};
pub use job::ScriptJob;
