//! Numbers, times and users' bytes, as the status page spells them.

use std::time::Duration;

/// With a decimal only while it is small, and with commas between thousands.
pub fn number(value: f64) -> String {
    if value < 10.0 {
        return format!("{}", (value * 10.0).round() / 10.0);
    }
    let mut text = format!("{value:.0}");
    for place in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(place, ',');
    }
    text
}

/// To a tenth of a second while it is short, and a dash if it is not known.
pub fn time(time: Option<Duration>) -> String {
    match time {
        None => "–".to_owned(),
        Some(time) if time.as_secs() < 10 => format!("{:.1}s", time.as_secs_f64()),
        Some(time) => humantime::format_duration(Duration::from_secs(time.as_secs())).to_string(),
    }
}

/// Spells out what cannot be seen, would reorder the text around it, or is not UTF-8.
pub fn printable(bytes: &[u8]) -> String {
    let mut shown = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if matches!(c, '"' | '\'') { shown.push(c) } else { shown.extend(c.escape_debug()) }
        }
        shown += &chunk.invalid().escape_ascii().to_string();
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_rounded_and_grouped() {
        let shown = [0.0, 0.25, 9.96, 999.0, 1_000.0, 1_234_567.0].map(number);
        assert_eq!(shown, ["0", "0.3", "10", "999", "1,000", "1,234,567"]);
    }
}
