//! Prints values, pages of keys, and events.

use std::io::{self, IsTerminal};

use anyhow::Result;
use nxkv_client::{Event, EventKind, Item};
use serde_json::Value;

use super::{
    Printer, json, lines,
    text::{self, escaped},
    write,
};

impl Printer {
    /// A value, if there is one, and then `end`. A pipe gets its exact bytes.
    pub fn value(self, item: Option<&Item>, end: &str, json: Value) -> Result<()> {
        match item {
            _ if self.json => write(format!("{json}\n")),
            Some(item) if io::stdout().is_terminal() => write(escaped(&item.value) + end),
            Some(item) => write([&item.value, end.as_bytes()].concat()),
            None => Ok(()),
        }
    }

    pub fn items(self, items: &[Item], values: bool) -> Result<()> {
        lines(items, |item| match (self.json, values) {
            (true, true) => json::item(item).to_string(),
            (true, false) => json::key(item).to_string(),
            (false, true) => {
                format!("{}\t{}", escaped(&item.key), text::value(item.r#type(), &item.value))
            }
            (false, false) => escaped(&item.key),
        })
    }

    pub fn events(self, events: &[Event]) -> Result<()> {
        lines(events, |event| {
            if self.json {
                return json::event(event).to_string();
            }
            let start =
                format!("{}\t{}", event.revision, event.kind().as_str_name().to_lowercase());
            match event.kind() {
                EventKind::Flush => start,
                EventKind::Put => {
                    let value = text::value(event.r#type(), &event.value);
                    format!("{start}\t{}\t{value}", escaped(&event.key))
                }
                _ => format!("{start}\t{}", escaped(&event.key)),
            }
        })
    }
}
