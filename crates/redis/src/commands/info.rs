//! INFO. A field has Redis's name only where nxkv has that figure, and is otherwise left out.

use std::fmt::{Display, Write};

use bytes::Bytes;
use nxkv_machine::{KeyCounts, Summary, key_counts, summary};

use super::{Invocation, Parsed, args::is, invocation::reply, spec::*};
use crate::{REDIS_VERSION, ServerInfo, protocol::Value};

pub(super) const COMMANDS: &[CommandSpec] = &[command("info", -1, COSTLY, NONE, info)];

/// The sections that count nothing of other users'. Libraries read them as they connect.
const SECTIONS_FOR_ANYONE: [&str; 4] = ["Server", "Persistence", "Replication", "Cluster"];
const SECTIONS: [&str; 9] = [
    "Server",
    "Clients",
    "Memory",
    "Persistence",
    "Stats",
    "Replication",
    "Cluster",
    "Raft",
    "Keyspace",
];

fn info(call: &mut Invocation) -> Parsed {
    let may_see = |name| call.principal().sees_totals() || SECTIONS_FOR_ANYONE.contains(name);
    let (node, store) = (call.host.server_info(), call.host.view(summary));
    let shown =
        SECTIONS.iter().filter(|name| asks_for_section(&call.args[1..], name) && may_see(name));
    let shown: Vec<_> = shown.map(|name| section(name, call, &node, &store)).collect();
    reply(Value::Verbatim(*b"txt", shown.join("\r\n").into()))
}

/// Whether an INFO with these arguments is to show a section.
pub(crate) fn asks_for_section(words: &[Bytes], section: &str) -> bool {
    let is_given = |name| words.iter().any(|word| is(word, name));
    words.is_empty() || [section, "all", "default", "everything"].into_iter().any(is_given)
}

fn section(name: &str, call: &Invocation, node: &ServerInfo, store: &Summary) -> String {
    let mut text = format!("# {name}\r\n");
    let mut field = |name: &str, value: &dyn Display| _ = write!(text, "{name}:{value}\r\n");
    match name {
        "Server" => {
            field("redis_version", &REDIS_VERSION);
            field("redis_mode", &"standalone");
            field("nxkv_version", &env!("CARGO_PKG_VERSION"));
            field("arch_bits", &usize::BITS);
            field("process_id", &std::process::id());
            field("run_id", &format_args!("{:040x}", node.run_id));
            field("tcp_port", &node.port);
            field("uptime_in_seconds", &node.uptime.as_secs());
            field("uptime_in_days", &(node.uptime.as_secs() / 86_400));
        }
        "Clients" => {
            field("connected_clients", &node.connections);
            field("maxclients", &node.connections_max);
            field("blocked_clients", &node.blocked);
            field("pubsub_clients", &node.subscribers);
        }
        "Memory" => {
            // Tools hold `used_memory` against `maxmemory`, so it is what counts against the limit.
            let sizes = [
                ("used_memory", Some(store.data_bytes)),
                ("used_memory_rss", call.host.resident_bytes()),
                ("maxmemory", Some(store.data_bytes_max)),
            ];
            for (name, bytes) in sizes.into_iter().filter_map(|(name, it)| Some((name, it?))) {
                field(name, &bytes);
                field(&format!("{name}_human"), &human(bytes));
            }
            field("used_memory_dataset", &store.data_bytes);
            field("maxmemory_policy", &"noeviction");
        }
        "Persistence" => {
            field("loading", &0);
            field("aof_enabled", &1);
        }
        "Stats" => {
            field("total_connections_received", &node.connections_received);
            field("total_commands_processed", &node.commands);
            field("instantaneous_ops_per_sec", &node.commands_per_second);
            field("expired_keys", &node.expired_keys);
            field("evicted_keys", &0);
            field("pubsub_channels", &node.channels);
            field("pubsub_patterns", &node.patterns);
        }
        "Replication" => {
            field("role", &"master");
            field("connected_slaves", &0);
        }
        "Cluster" => field("cluster_enabled", &0),
        "Raft" => {
            field("raft_node_id", &node.node_id);
            field("raft_leader_id", &node.leader_id);
            field("raft_voters", &node.voters);
            field("raft_revision", &store.revision);
        }
        "Keyspace" => {
            for KeyCounts { db, keys, expiring } in call.host.view(key_counts) {
                let expires = expiring.map(|it| format!(",expires={it}")).unwrap_or_default();
                field(&format!("db{db}"), &format_args!("keys={keys}{expires}"));
            }
        }
        _ => unreachable!("{name} is no section"),
    }
    text
}

/// As Redis writes a size: `900B`, `1.50K`.
fn human(bytes: u64) -> String {
    match (bytes.max(1).ilog2() / 10).min(5) {
        0 => format!("{bytes}B"),
        power => {
            let unit = char::from(b"KMGTP"[power as usize - 1]);
            format!("{:.2}{unit}", bytes as f64 / (1u64 << (10 * power)) as f64)
        }
    }
}
