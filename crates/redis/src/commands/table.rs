//! Finding a command by name, among the rows of all the families.

use std::{
    collections::HashMap,
    hash::{BuildHasherDefault, Hash, Hasher},
    sync::LazyLock,
};

use bytes::Bytes;

use super::{
    bits, blocking, clients, connection, errors::wrong_arity, expiry, hashes, info, keys, lists,
    locks, multi, pubsub, scripting, server, sets, sorted_sets, spec::CommandSpec, strings,
};
use crate::protocol::{Value, excerpt};

/// In the order in which COMMAND lists them.
static FAMILIES: &[&[CommandSpec]] = &[
    strings::COMMANDS,
    bits::COMMANDS,
    hashes::COMMANDS,
    lists::COMMANDS,
    sets::COMMANDS,
    sorted_sets::COMMANDS,
    keys::COMMANDS,
    expiry::COMMANDS,
    locks::COMMANDS,
    multi::COMMANDS,
    blocking::COMMANDS,
    pubsub::COMMANDS,
    scripting::COMMANDS,
    connection::COMMANDS,
    clients::COMMANDS,
    info::COMMANDS,
    server::COMMANDS,
];

type NameIndex<'a> = HashMap<CommandName<'a>, &'static CommandSpec, BuildHasherDefault<NameHasher>>;

static INDEX: LazyLock<NameIndex> = LazyLock::new(|| {
    let mut index = NameIndex::default();
    for command in all() {
        let earlier = index.insert(CommandName::split(command.name.as_bytes()), command);
        assert!(earlier.is_none(), "{} has two rows", command.name);
    }
    index
});

/// Every row, groups and subcommands included.
pub(super) fn all() -> impl Iterator<Item = &'static CommandSpec> {
    FAMILIES.iter().copied().flatten()
}

/// The names of all commands, in lower case. A subcommand is `group|name`.
pub fn command_names() -> impl Iterator<Item = &'static str> {
    all().filter(|command| !command.is_group()).map(|command| command.name)
}

/// The command that a request names, if it has the right number of arguments.
pub(crate) fn find(args: &[Bytes]) -> Result<&'static CommandSpec, LookupError> {
    let check_arity = |command: &'static CommandSpec| {
        if command.takes(args.len()) { Ok(command) } else { Err(LookupError::Arity(command)) }
    };
    let name = CommandName { first: &args[0], second: None };
    let command = check_arity(look_up(name).ok_or(LookupError::Command)?)?;
    if !command.is_group() {
        return Ok(command);
    }
    // COMMAND is the only group whose arity lets it stand alone.
    let Some(word) = args.get(1) else { return named(b"command|info").ok_or(LookupError::Command) };
    let name = CommandName { second: Some(word), ..name };
    check_arity(look_up(name).ok_or(LookupError::Subcommand(command))?)
}

/// Looks up `name` or `group|name`, in any letter case.
pub(super) fn named(name: &[u8]) -> Option<&'static CommandSpec> {
    look_up(CommandName::split(name))
}

fn look_up(name: CommandName) -> Option<&'static CommandSpec> {
    let index: &NameIndex = &INDEX;
    index.get(&name).copied()
}

/// Why a request names nothing that can run.
pub(crate) enum LookupError {
    Command,
    Subcommand(&'static CommandSpec),
    Arity(&'static CommandSpec),
}

impl LookupError {
    pub fn error(&self, args: &[Bytes]) -> Value {
        match self {
            LookupError::Arity(command) => wrong_arity(command.name),
            LookupError::Subcommand(group) => {
                let (word, group) = (excerpt(&args[1]), group.name.to_uppercase());
                Value::err(format!("unknown subcommand '{word}'. Try {group} HELP."))
            }
            LookupError::Command => {
                let mut shown = String::new();
                for arg in &args[1..] {
                    let Some(left @ 1..) = 128usize.checked_sub(shown.len()) else { break };
                    shown += &format!("'{}' ", excerpt(&arg[..arg.len().min(left)]));
                }
                let lead = if shown.is_empty() { "" } else { ", with args beginning with: " };
                Value::err(format!("unknown command '{}'{lead}{shown}", excerpt(&args[0])))
            }
        }
    }
}

/// One or two words that compare without regard to case, so that a lookup need not copy them.
#[derive(Clone, Copy)]
struct CommandName<'a> {
    first: &'a [u8],
    second: Option<&'a [u8]>,
}

impl<'a> CommandName<'a> {
    fn split(name: &'a [u8]) -> Self {
        match memchr::memchr(b'|', name) {
            Some(bar) => Self { first: &name[..bar], second: Some(&name[bar + 1..]) },
            None => Self { first: name, second: None },
        }
    }
}

impl PartialEq for CommandName<'_> {
    fn eq(&self, other: &Self) -> bool {
        let same_second = match (self.second, other.second) {
            (Some(ours), Some(theirs)) => ours.eq_ignore_ascii_case(theirs),
            (ours, theirs) => ours == theirs,
        };
        same_second && self.first.eq_ignore_ascii_case(other.first)
    }
}

impl Eq for CommandName<'_> {}

impl Hash for CommandName<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        for byte in self.first.iter().chain(self.second.unwrap_or_default()) {
            hasher.write_u8(byte.to_ascii_lowercase());
        }
    }
}

/// A multiplication for each byte. Clients add nothing to the index, so it needs none of the standard
/// hasher's slower defence against chosen collisions.
#[derive(Default)]
struct NameHasher(u64);

impl Hasher for NameHasher {
    fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.0 = (self.0.rotate_left(5) ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_found_in_any_case_and_by_its_whole_name_only() {
        for command in all() {
            let found = named(command.name.to_uppercase().as_bytes());
            assert_eq!(found.map(|found| found.name), Some(command.name));
            assert!(named(format!("{}|", command.name).as_bytes()).is_none());
            assert!(named(format!("{}{}", command.name, "x".repeat(40)).as_bytes()).is_none());
        }
        assert!(matches!(find(&["client|id".into()]), Err(LookupError::Command)));
    }
}
