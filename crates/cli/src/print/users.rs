//! The list of users.

use anyhow::Result;
use nxkv_client::proto::{UserRights, list_users_response::User};
use serde_json::{Value, json};

use super::{Printer, json::with_bytes, lines, text, write};

impl Printer {
    pub fn users(self, users: &[User]) -> Result<()> {
        if self.json {
            return lines(users, |user| object(user).to_string());
        }
        let rows: Vec<_> = users.iter().map(row).collect();
        let header = ["NAME", "RIGHTS", "OLD TOKENS END IN", "PREFIXES", "CHANNEL PREFIXES"];
        write(text::table(header, &rows) + "\n")
    }
}

fn row(user: &User) -> [String; 5] {
    let UserRights { all_keys, prefixes, channel_prefixes, read_only, metrics, backup } =
        user.rights.clone().unwrap_or_default();
    let has_data = all_keys || !prefixes.is_empty() || !channel_prefixes.is_empty();
    let rights = [
        (has_data && read_only, "read"),
        (has_data && !read_only, "read,write"),
        (metrics, "metrics"),
        (backup, "backup"),
    ];
    let rights = rights.iter().filter(|(is_given, _)| *is_given).map(|it| it.1.to_owned());
    let left = |ms: &u64| text::seconds(ms.div_ceil(1000));
    let [prefixes, channel_prefixes] = [prefixes, channel_prefixes]
        .map(|prefixes| listed(prefixes.iter().map(|it| format!("'{}'", text::escaped(it)))));
    [
        text::printable(&user.name),
        listed(rights),
        listed(user.old_tokens_ttl_ms.iter().map(left)),
        if all_keys { "all".to_owned() } else { prefixes },
        channel_prefixes,
    ]
}

fn listed(parts: impl Iterator<Item = String>) -> String {
    let parts: Vec<_> = parts.collect();
    if parts.is_empty() { "-".to_owned() } else { parts.join(",") }
}

fn object(user: &User) -> Value {
    let rights = user.rights.clone().unwrap_or_default();
    let [prefixes, channel_prefixes] = [&rights.prefixes, &rights.channel_prefixes]
        .map(|all| Value::from_iter(all.iter().map(|it| with_bytes(json!({}), "prefix", it))));
    json!({
        "name": user.name,
        "all_keys": rights.all_keys,
        "prefixes": prefixes,
        "channel_prefixes": channel_prefixes,
        "read_only": rights.read_only,
        "metrics": rights.metrics,
        "backup": rights.backup,
        "old_tokens_ttl_ms": user.old_tokens_ttl_ms,
    })
}
