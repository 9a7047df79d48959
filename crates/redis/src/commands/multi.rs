//! The commands of transactions. The session carries them out, with `crate::transactions`.

use super::spec::*;

pub(super) const COMMANDS: &[CommandSpec] = &[
    in_session("multi", 1, 0, NONE, SessionCommand::Multi),
    in_session("exec", 1, 0, NONE, SessionCommand::Exec),
    in_session("discard", 1, 0, NONE, SessionCommand::Discard),
    in_session("watch", -2, 0, ALL, SessionCommand::Watch),
    in_session("unwatch", 1, 0, NONE, SessionCommand::Unwatch),
];
