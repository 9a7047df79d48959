//! Feature levels: which rules `apply` follows.
//!
//! Replicas must compute the same state from the same log, whichever release each runs. So whatever
//! changes the result of `apply` waits for a new level, and the level is part of the state. A leader
//! stamps each entry with the state's level. To raise it, once every member knows the next one, it
//! stamps one entry higher. An old log therefore always replays under its old rules.
//!
//! Levels 1 and 2 are released, and `tests/suite/released` holds each to its results. The next change
//! to them needs a level 3: `docs/adding-a-command.md` has the steps.

use nxkv_proto::state::Meta;

/// The rules of release 0.1.0.
pub const LEVEL_1: u32 = 1;
/// The rules of release 0.2.0.
pub const LEVEL_2: u32 = 2;
/// The highest level that this release can apply.
pub const LEVEL_MAX: u32 = LEVEL_2;

pub(crate) fn of(meta: &Meta) -> u32 {
    meta.level.max(LEVEL_1)
}

/// Why a command of level `needed` is refused.
pub fn above_level(needed: u32, level: u32) -> String {
    format!(
        "this command needs feature level {needed}, and the cluster is at {level}: it rises once \
         every member is upgraded, and none runs with --hold-level"
    )
}
