//! Splits an inline command into words, with Redis's quoting rules.

use bytes::Bytes;

use super::parser::ProtocolError;

const HTTP_METHODS: [&str; 10] =
    ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH", "PRI"];

pub(crate) fn words(line: &[u8]) -> Result<Vec<Bytes>, ProtocolError> {
    if is_http(line) {
        return Err(ProtocolError::Http);
    }
    let mut words = Vec::new();
    let mut rest = line.trim_ascii();
    while !rest.is_empty() {
        let mut word = Vec::new();
        rest = read_word(rest, &mut word)?.trim_ascii_start();
        words.push(word.into());
    }
    Ok(words)
}

/// A web page can make a browser send a request to a loopback port, and the lines of its body would
/// pass for commands. So its first line, or else its Host header, ends the connection.
fn is_http(line: &[u8]) -> bool {
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let first = words.next().unwrap_or_default();
    let is = |name: &str| first.eq_ignore_ascii_case(name.as_bytes());
    let versioned = words.nth(1).is_some_and(|word| word.starts_with(b"HTTP/"));
    is("POST") || is("Host:") || (versioned && HTTP_METHODS.into_iter().any(is))
}

/// Gives back what follows the word.
fn read_word<'a>(mut rest: &'a [u8], word: &mut Vec<u8>) -> Result<&'a [u8], ProtocolError> {
    let quote = loop {
        match rest {
            [quote @ (b'"' | b'\''), ..] => break *quote,
            [byte, tail @ ..] if !byte.is_ascii_whitespace() => {
                word.push(*byte);
                rest = tail;
            }
            _ => return Ok(rest),
        }
    };
    rest = &rest[1..];
    loop {
        let (byte, length) = match (quote, rest) {
            (_, []) => return Err(ProtocolError::Quotes),
            (b'"', [b'\\', b'x', high, low, ..]) if let Some(byte) = hex(*high, *low) => (byte, 4),
            (b'"', [b'\\', escaped, ..]) => (unescape(*escaped), 2),
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, [byte, tail @ ..]) if *byte == quote => {
                let ends = tail.first().is_none_or(u8::is_ascii_whitespace);
                return if ends { Ok(tail) } else { Err(ProtocolError::Quotes) };
            }
            (_, [byte, ..]) => (*byte, 1),
        };
        word.push(byte);
        rest = &rest[length..];
    }
}

fn hex(high: u8, low: u8) -> Option<u8> {
    Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}
