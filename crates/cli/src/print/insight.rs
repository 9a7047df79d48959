//! Prints who is doing what: locks with their waiters, and the busiest callers.

use anyhow::Result;
use nxkv_client::proto::{ClientActivity, LockDetails, lock_details::Waiter};
use serde_json::{Value, json};

use super::{
    Printer, json, lines,
    text::{self, escaped, table},
    write,
};
use crate::limits::LOCK_WAITERS_NAMED;

impl Printer {
    /// One page of locks, as a table of its own.
    pub fn locks(self, locks: &[LockDetails]) -> Result<()> {
        if self.json || locks.is_empty() {
            return lines(locks, |lock| lock_fields(lock).to_string());
        }
        let rows: Vec<_> = locks.iter().map(lock_row).collect();
        write(table(["LOCK", "OWNER", "TOKEN", "TTL", "WAITERS", "HELD", "IN LINE"], &rows) + "\n")
    }

    pub fn clients(self, clients: &[ClientActivity]) -> Result<()> {
        if self.json {
            return lines(clients, |it| {
                let ClientActivity { user, host, protocol, name, per_second, last_minute, nodes } =
                    it;
                let fields = json!({
                    "user": user, "host": host, "protocol": protocol, "name": name,
                    "per_second": per_second, "last_minute": last_minute, "nodes": nodes,
                });
                fields.to_string()
            });
        }
        let cell = |text: &str| if text.is_empty() { "-".into() } else { escaped(text.as_bytes()) };
        let row = |it: &ClientActivity| {
            let nodes = it.nodes.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
            let (rate, count) = (format!("{:.1}", it.per_second), it.last_minute.to_string());
            [rate, count, cell(&it.user), cell(&it.host), cell(&it.protocol), nodes, cell(&it.name)]
        };
        let header = ["REQ/S", "MINUTE", "USER", "HOST", "PROTOCOL", "NODES", "NAME"];
        write(table(header, &clients.iter().map(row).collect::<Vec<_>>()) + "\n")
    }
}

fn lock_fields(details: &LockDetails) -> Value {
    let waiter =
        |it: &Waiter| json::with_bytes(json!({"waited_ms": it.waited_ms}), "owner", &it.owner);
    let mut fields = json::lock(&details.lock.clone().unwrap_or_default());
    fields["since_unix_ms"] = details.since_unix_ms.into();
    fields["held_ms"] = details.held_ms.into();
    fields["waiting"] = details.waiting.iter().map(waiter).collect();
    fields
}

fn lock_row(details: &LockDetails) -> [String; 7] {
    let lock = details.lock.clone().unwrap_or_default();
    let named = details.waiting.iter().take(LOCK_WAITERS_NAMED);
    let mut line: Vec<_> =
        named.map(|it| format!("{} ({})", escaped(&it.owner), age(it.waited_ms))).collect();
    if !line.is_empty() && lock.waiters as usize > line.len() {
        line.push(format!("and {} more", lock.waiters as usize - line.len()));
    }
    [
        escaped(&lock.key),
        text::value(lock.r#type(), &lock.owner),
        lock.token.to_string(),
        text::ttl(lock.ttl_ms),
        lock.waiters.to_string(),
        age(details.held_ms),
        line.join(", "),
    ]
}

/// As one word: `0.4s`, `2m5s`.
fn age(ms: Option<u64>) -> String {
    match ms {
        None => "?".to_owned(),
        Some(ms @ ..10_000) => format!("{}.{}s", ms / 1000, ms % 1000 / 100),
        Some(ms) => text::seconds(ms / 1000),
    }
}
