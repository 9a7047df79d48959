//! MULTI, EXEC and WATCH. They hold nothing in the store: all is kept in the connection until EXEC.
//!
//! ```text
//! WATCH k     reads k, and notes the store's revision: say 41
//! MULTI
//! INCR k      is queued as it came
//! GET j       is queued as it came
//! EXEC        one transaction:  guard   k is unchanged since revision 41
//!                               ops     Incr k, Get j
//! ```
//!
//! The state machine checks the guard and runs the operations in one step. If the guard fails, nothing
//! runs and the reply is null. A queue that holds a script is not a list of operations yet, so it goes
//! to a script engine as one job, guards and all.

mod queue;
mod watch;

pub(crate) use queue::{MultiQueue, discarded};
pub(crate) use watch::WatchedKeys;
