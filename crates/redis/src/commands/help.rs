//! HELP, which every group of subcommands has.

use super::{Invocation, Parsed, invocation::reply};
use crate::Value;

/// How each subcommand is written, and what it does.
const USAGES: &[(&str, &str)] = &[
    ("CLIENT ID", "Return the ID of this connection."),
    ("CLIENT GETNAME", "Return the name of this connection."),
    ("CLIENT SETNAME <name>", "Give this connection a name."),
    ("CLIENT SETINFO (LIB-NAME|LIB-VER) <value>", "Record the client library's name or version."),
    ("CLIENT INFO", "Describe this connection."),
    ("CLIENT LIST [TYPE (NORMAL|PUBSUB) | ID <id> ...]", "Describe the connections to this node."),
    (
        "CLIENT KILL <ip:port> | (ID|TYPE|ADDR|LADDR|USER|MAXAGE|SKIPME) <value> ...",
        "Close the connections to this node that match.",
    ),
    ("COMMAND INFO [<command-name> ...]", "Describe these commands, or all of them."),
    ("COMMAND DOCS [<command-name> ...]", "Name these commands, or all, without documentation."),
    ("COMMAND LIST", "Return the names of all commands and subcommands."),
    ("COMMAND COUNT", "Return the number of commands."),
    (
        "CONFIG GET <pattern> [<pattern> ...]",
        "Return the parameters that match, with their values.",
    ),
    ("FUNCTION FLUSH [ASYNC|SYNC]", "Do nothing, as no function can be loaded."),
    ("PUBSUB CHANNELS [<pattern>]", "Return the channels that have subscribers on this node."),
    ("PUBSUB NUMPAT", "Return the number of patterns that have subscribers on this node."),
    ("PUBSUB NUMSUB [<channel> ...]", "Return each channel's number of subscribers on this node."),
    ("SCRIPT LOAD <script>", "Store a script in the cluster, and return its SHA1 digest."),
    ("SCRIPT EXISTS <sha1> [<sha1> ...]", "Tell which of these scripts are stored."),
    ("SCRIPT FLUSH [ASYNC|SYNC]", "Remove all stored scripts."),
    ("SLOWLOG GET [<count>]", "Return this node's latest slow commands: 10, or with -1 all."),
    ("SLOWLOG LEN", "Return the number of slow commands that are kept."),
    ("SLOWLOG RESET", "Forget them."),
];

/// In the layout of Redis: a heading, then two lines for each subcommand.
pub fn help(call: &mut Invocation) -> Parsed {
    let group = call.name.trim_end_matches("|help").to_uppercase();
    let mut lines =
        vec![format!("{group} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:")];
    for (usage, meaning) in usages(&group).chain([("HELP", "Print this help.")]) {
        lines.extend([usage.to_owned(), format!("    {meaning}")]);
    }
    reply(Value::Array(lines.into_iter().map(|line| Value::Status(line.into())).collect()))
}

fn usages(group: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    USAGES.iter().filter_map(move |&(usage, meaning)| {
        Some((usage.strip_prefix(group)?.strip_prefix(' ')?, meaning))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::command_names;

    #[test]
    fn every_group_has_help_that_lists_exactly_its_subcommands() {
        let mut helped = BTreeSet::new();
        for (usage, _) in USAGES {
            let words: Vec<_> = usage.split(' ').map(str::to_lowercase).collect();
            helped.extend([words[..2].join("|"), format!("{}|help", words[0])]);
        }
        let subcommands = command_names().filter(|name| name.contains('|'));
        assert_eq!(helped, subcommands.map(String::from).collect());
    }
}
