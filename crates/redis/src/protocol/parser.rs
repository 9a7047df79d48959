//! Turns a connection's bytes into requests.
//!
//! A request is a flat array of bulk strings, or an inline command: one line of words, as typed into
//! `nc`. Nothing nests, so nothing recurses. The parser remembers how far it has looked, which makes its
//! work linear however the input is cut up, and it never allocates on the word of a length prefix.
//!
//! A well-formed request that is too large is refused as soon as its name and a prefix show it. The rest
//! is then thrown away as it arrives, so the client reads the reason and keeps its connection.

use std::ops::Range;

use bytes::{Buf, Bytes, BytesMut};

use super::{inline, number};
use crate::limits;

/// The longest `*3` or `$5` line, with its line break.
const HEADER_BYTES_MAX: usize = 24;
/// A smaller request is always copied out of the input.
const UNCOPIED_BYTES_MIN: usize = 256 * 1024;

/// What a client sent.
#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    /// A command's name, and then its arguments.
    Command(Vec<Bytes>),
    TooLarge {
        /// The transaction that follows must then not run unguarded.
        is_watch: bool,
    },
}

/// Input after which the start of the next request is unknown. The connection must close.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    ArrayLength,
    #[error("invalid bulk length")]
    BulkLength,
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    NotBulk(u8),
    #[error("expected CRLF after a bulk string")]
    Unterminated,
    #[error("too big inline request (the limit is 64 KiB)")]
    InlineTooLong,
    #[error("unbalanced quotes in request")]
    Quotes,
    #[error("unauthenticated request is too large")]
    Unauthenticated,
    #[error("this port speaks the Redis protocol, not HTTP")]
    Http,
}

/// One connection's place in its input.
#[derive(Debug, Default)]
pub struct Parser {
    /// How much of the input belongs to the request so far.
    seen_bytes: usize,
    /// Bulk strings still to come in the present array.
    missing: usize,
    /// The length of the next of them, once its header has been read.
    bulk_bytes: Option<usize>,
    args: Vec<Range<usize>>,
    /// While a refused request is being thrown away: how much of it has been announced.
    refused_bytes: Option<usize>,
}

impl Parser {
    /// Takes the next request off the front of `input`, or gives `None` until more has been appended.
    /// A client that has yet to authenticate may send only small requests.
    pub fn next(
        &mut self,
        input: &mut BytesMut,
        authenticated: bool,
    ) -> Result<Option<Request>, ProtocolError> {
        while self.missing == 0 || self.refused_bytes.is_some() {
            if self.refused_bytes.is_some() && !self.discard(input)? {
                return Ok(None);
            }
            match input.first() {
                None => return Ok(None),
                Some(b'*') => {
                    let Some(count) = self.header(input, ProtocolError::ArrayLength)? else {
                        return Ok(None);
                    };
                    if count > limits::DISCARDED_ARGS_MAX as i64 {
                        return Err(ProtocolError::ArrayLength);
                    }
                    self.missing = count.max(0) as usize;
                    if self.missing == 0 {
                        input.advance(std::mem::take(&mut self.seen_bytes));
                    }
                }
                Some(_) => match self.line(input, authenticated)? {
                    None => return Ok(None),
                    Some(words) if words.is_empty() => {}
                    Some(words) => return Ok(Some(Request::Command(words))),
                },
            }
        }
        self.array(input, authenticated)
    }

    /// The memory that the parser holds for a request that is still arriving.
    pub fn held_bytes(&self) -> usize {
        self.args.capacity() * size_of::<Range<usize>>()
    }

    /// How long the request that is arriving is known to be. 0 for one that is being thrown away.
    pub fn announced_bytes(&self) -> usize {
        let bulk_bytes = self.bulk_bytes.filter(|_| self.refused_bytes.is_none());
        bulk_bytes.map_or(0, |bytes| self.seen_bytes + bytes)
    }

    fn array(
        &mut self,
        input: &mut BytesMut,
        authenticated: bool,
    ) -> Result<Option<Request>, ProtocolError> {
        let bytes_max = match authenticated {
            true => limits::REQUEST_BYTES_MAX,
            false => limits::UNAUTHENTICATED_BYTES_MAX,
        };
        while self.missing > 0 {
            let Some(length) = self.bulk_length(input)? else { return Ok(None) };
            let end = self.seen_bytes + length;
            if end + 2 > bytes_max {
                return self.refuse(input, authenticated);
            }
            if !terminated(input, end)? {
                return Ok(None);
            }
            self.args.push(self.seen_bytes..end);
            (self.seen_bytes, self.bulk_bytes) = (end + 2, None);
            self.missing -= 1;
            if self.missing >= limits::ARGS_MAX {
                return self.refuse(input, authenticated);
            }
        }
        // A copy, or a short key kept for long would keep the whole read buffer with it. A large request
        // is most of that buffer anyway.
        let bytes = std::mem::take(&mut self.seen_bytes);
        let frame = if bytes >= UNCOPIED_BYTES_MIN.max(input.capacity() / 4 * 3) {
            input.split_to(bytes).freeze()
        } else {
            let copy = Bytes::copy_from_slice(&input[..bytes]);
            input.advance(bytes);
            copy
        };
        let args = self.args.drain(..).map(|arg| frame.slice(arg)).collect();
        self.args.shrink_to(16);
        Ok(Some(Request::Command(args)))
    }

    fn refuse(
        &mut self,
        input: &mut BytesMut,
        authenticated: bool,
    ) -> Result<Option<Request>, ProtocolError> {
        if !authenticated {
            return Err(ProtocolError::Unauthenticated);
        }
        let name = self.args.first().map(|name| &input[name.clone()]);
        let is_watch = name.is_some_and(|name| name.eq_ignore_ascii_case(b"watch"));
        input.advance(std::mem::take(&mut self.seen_bytes));
        self.args = Vec::new();
        self.refused_bytes = Some(self.bulk_bytes.unwrap_or(0));
        Ok(Some(Request::TooLarge { is_watch }))
    }

    /// Drops what has come of a refused request. True once it is all gone.
    fn discard(&mut self, input: &mut BytesMut) -> Result<bool, ProtocolError> {
        while self.missing > 0 {
            let announced = self.bulk_bytes.is_some();
            let Some(length) = self.bulk_length(input)? else { return Ok(false) };
            if !announced {
                self.refused_bytes = self.refused_bytes.map(|bytes| bytes + length);
            }
            if self.refused_bytes > Some(limits::DISCARDED_BYTES_MAX) {
                return Err(ProtocolError::BulkLength);
            }
            input.advance(std::mem::take(&mut self.seen_bytes));
            let dropped = length.min(input.len());
            input.advance(dropped);
            self.bulk_bytes = Some(length - dropped);
            if !terminated(input, 0)? {
                return Ok(false);
            }
            input.advance(2);
            self.bulk_bytes = None;
            self.missing -= 1;
        }
        self.refused_bytes = None;
        Ok(true)
    }

    fn bulk_length(&mut self, input: &[u8]) -> Result<Option<usize>, ProtocolError> {
        if self.bulk_bytes.is_none() {
            match input.get(self.seen_bytes) {
                None => return Ok(None),
                Some(b'$') => {}
                Some(&other) => return Err(ProtocolError::NotBulk(other)),
            }
            let Some(length) = self.header(input, ProtocolError::BulkLength)? else {
                return Ok(None);
            };
            if !(0..=limits::DISCARDED_BYTES_MAX as i64).contains(&length) {
                return Err(ProtocolError::BulkLength);
            }
            self.bulk_bytes = Some(length as usize);
        }
        Ok(self.bulk_bytes)
    }

    /// Reads the number in a `*3` or `$5` line, and steps past the line.
    fn header(&mut self, input: &[u8], bad: ProtocolError) -> Result<Option<i64>, ProtocolError> {
        let rest = &input[self.seen_bytes..];
        let Some(end) = rest.iter().take(HEADER_BYTES_MAX).position(|&byte| byte == b'\n') else {
            return if rest.len() < HEADER_BYTES_MAX { Ok(None) } else { Err(bad) };
        };
        self.seen_bytes += end + 1;
        rest[1..end].strip_suffix(b"\r").and_then(number::integer).map(Some).ok_or(bad)
    }

    fn line(
        &mut self,
        input: &mut BytesMut,
        authenticated: bool,
    ) -> Result<Option<Vec<Bytes>>, ProtocolError> {
        let (bytes_max, too_long) = match authenticated {
            true => (limits::INLINE_BYTES_MAX + 2, ProtocolError::InlineTooLong),
            false => (limits::UNAUTHENTICATED_BYTES_MAX, ProtocolError::Unauthenticated),
        };
        let window = &input[..input.len().min(bytes_max)];
        let Some(offset) = memchr::memchr(b'\n', &window[self.seen_bytes..]) else {
            self.seen_bytes = window.len();
            return if window.len() == bytes_max { Err(too_long) } else { Ok(None) };
        };
        let end = std::mem::take(&mut self.seen_bytes) + offset;
        let words = inline::words(&input[..end])?;
        input.advance(end + 1);
        Ok(Some(words))
    }
}

/// Whether the line break that belongs at `at` has arrived.
fn terminated(input: &[u8], at: usize) -> Result<bool, ProtocolError> {
    match input.get(at..at + 2) {
        None => Ok(false),
        Some(b"\r\n") => Ok(true),
        Some(_) => Err(ProtocolError::Unterminated),
    }
}
