//! The commands of transactions. The session carries them out, with `crate::transactions`.

use super::spec::*;

pub(super) const COMMANDS: &[CommandSpec] = &[
    control("multi", 1, 0, NONE, Control::Multi),
    control("exec", 1, 0, NONE, Control::Exec),
    control("discard", 1, 0, NONE, Control::Discard),
    control("watch", -2, 0, ALL, Control::Watch),
    control("unwatch", 1, 0, NONE, Control::Unwatch),
];
