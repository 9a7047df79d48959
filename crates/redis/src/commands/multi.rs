//! The commands of transactions. The session carries them out, with `crate::transactions`.

use super::spec::*;

pub(super) const COMMANDS: &[CommandSpec] = &[
    control("multi", 1, 0, NONE, SessionCommand::Multi),
    control("exec", 1, 0, NONE, SessionCommand::Exec),
    control("discard", 1, 0, NONE, SessionCommand::Discard),
    control("watch", -2, 0, ALL, SessionCommand::Watch),
    control("unwatch", 1, 0, NONE, SessionCommand::Unwatch),
];
