//! Text for people, in which stored bytes can neither steer a terminal nor forge a line.

use std::{fmt::Write, time::Duration};

use nxkv_client::ValueType;

/// Escapes control characters, and those that reorder text.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Any bytes as one unambiguous line: [`printable`], with `\\` and with `\xNN` for what is not UTF-8.
pub fn escaped(bytes: &[u8]) -> String {
    let mut shown = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        shown += &printable(&chunk.valid().replace('\\', "\\\\"));
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

/// A TTL in a form that `--ttl` accepts, or `none`.
pub fn ttl(ttl_ms: Option<u64>) -> String {
    ttl_ms.map_or("none".to_owned(), |ms| format!("{}.{:03}s", ms / 1000, ms % 1000))
}

/// A length of time as one word, such as `2m5s`.
pub fn seconds(count: u64) -> String {
    humantime::format_duration(Duration::from_secs(count)).to_string().replace(' ', "")
}

/// Lines up columns. The result has no final newline.
pub fn table<const N: usize>(header: [&str; N], rows: &[[String; N]]) -> String {
    let header = [header.map(str::to_owned)];
    let rows = || header.iter().chain(rows);
    // One long cell does not widen every row.
    let width = |column: usize| rows().map(move |row| row[column].chars().count().min(48)).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            let _ = write!(line, "{cell:width$}  ");
        }
        line.trim_end().to_owned()
    };
    rows().map(line).collect::<Vec<_>>().join("\n")
}

/// As Redis's TYPE names it.
pub fn type_name(value_type: ValueType) -> &'static str {
    match value_type {
        ValueType::String => "string",
        ValueType::Hash => "hash",
        ValueType::List => "list",
        ValueType::Set => "set",
        ValueType::SortedSet => "zset",
    }
}

/// A string's value in a listing, or for a collection its type.
pub fn value(value_type: ValueType, bytes: &[u8]) -> String {
    match value_type {
        ValueType::String => escaped(bytes),
        collection => format!("({})", type_name(collection)),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn bytes_are_escaped_and_text_is_not() {
        let shown = super::escaped(b"caf\xc3\xa9 \"a\\b\"\n\x1b[2J\xff\xc2\x9b\xe2\x80\xae");
        assert_eq!(shown, r#"café "a\\b"\n\u{1b}[2J\xff\u{9b}\u{202e}"#);
    }
}
