//! Lua 5.1's patterns, matched within a budget.
//!
//! The interpreter's own matcher can backtrack for years or overflow the stack, out of reach of the
//! instruction hook. This one gives the same answers, counts its steps and limits its depth.

use std::ops::Range;

use mlua::{Error, Result};

use super::meter::Meter;

const CAPTURES_MAX: usize = 32;
const DEPTH_MAX: usize = 200;

#[derive(Clone)]
pub(super) enum Capture {
    Open(usize),
    Text(Range<usize>),
    /// `()`, which captures an offset.
    Position(usize),
}

pub(super) struct Matcher<'a> {
    text: &'a [u8],
    pattern: &'a [u8],
    pub meter: &'a Meter,
    pub captures: Vec<Capture>,
}

impl<'a> Matcher<'a> {
    pub fn new(text: &'a [u8], pattern: &'a [u8], meter: &'a Meter) -> Matcher<'a> {
        // In 5.1 a pattern is a C string.
        let pattern = &pattern[..memchr::memchr(0, pattern).unwrap_or(pattern.len())];
        Matcher { text, pattern, meter, captures: Vec::new() }
    }

    /// Takes a leading `^` off the pattern, and tells whether there was one.
    pub fn take_anchor(&mut self) -> bool {
        self.pattern.strip_prefix(b"^").map(|rest| self.pattern = rest).is_some()
    }

    /// The first match that starts within `starts`.
    pub fn search(&mut self, starts: Range<usize>) -> Result<Option<Range<usize>>> {
        for start in starts {
            self.captures.clear();
            if let Some(end) = self.run(start, self.pattern, 0)? {
                return Ok(Some(start..end));
            }
        }
        Ok(None)
    }

    /// Where a match of `pattern` from `at` ends.
    fn run(&mut self, mut at: usize, mut pattern: &[u8], depth: usize) -> Result<Option<usize>> {
        if depth > DEPTH_MAX {
            return Err(Error::runtime("pattern too complex"));
        }
        loop {
            self.meter.spend(1)?;
            let next;
            (next, pattern) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.text.len()).then_some(at)),
                [b'(', b')', rest @ ..] => {
                    return self.open(Capture::Position(at), at, rest, depth);
                }
                [b'(', rest @ ..] => return self.open(Capture::Open(at), at, rest, depth),
                [b')', rest @ ..] => return self.close(at, rest, depth),
                [b'%', b'b', open, close, rest @ ..] => (self.balanced(at, *open, *close)?, rest),
                [b'%', b'b', ..] => return Err(Error::runtime("unbalanced pattern")),
                [b'%', b'f', rest @ ..] => {
                    if rest.first() != Some(&b'[') {
                        return Err(Error::runtime("missing '[' after '%f' in pattern"));
                    }
                    let (set, rest) = self.split_item(rest)?;
                    let before = at.checked_sub(1).map_or(0, |before| self.text[before]);
                    let here = self.text.get(at).copied().unwrap_or(0);
                    ((!takes(set, before) && takes(set, here)).then_some(at), rest)
                }
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.repeated(at, *digit)?, rest),
                _ => match self.split_item(pattern)? {
                    (item, [b'*', rest @ ..]) => return self.longest(at, item, 0, rest, depth),
                    (item, [b'+', rest @ ..]) => return self.longest(at, item, 1, rest, depth),
                    (item, [b'-', rest @ ..]) => return self.shortest(at, item, rest, depth),
                    (item, [b'?', rest @ ..]) => {
                        if self.takes_at(item, at)?
                            && let Some(end) = self.run(at + 1, rest, depth + 1)?
                        {
                            return Ok(Some(end));
                        }
                        (Some(at), rest)
                    }
                    (item, rest) => (self.takes_at(item, at)?.then_some(at + 1), rest),
                },
            };
            let Some(next) = next else { return Ok(None) };
            at = next;
        }
    }

    fn longest(
        &mut self,
        at: usize,
        item: &[u8],
        least: usize,
        rest: &[u8],
        depth: usize,
    ) -> Result<Option<usize>> {
        let mut most = 0;
        while self.takes_at(item, at + most)? {
            most += 1;
        }
        for count in (least..=most).rev() {
            if let Some(end) = self.run(at + count, rest, depth + 1)? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    fn shortest(
        &mut self,
        mut at: usize,
        item: &[u8],
        rest: &[u8],
        depth: usize,
    ) -> Result<Option<usize>> {
        loop {
            let end = self.run(at, rest, depth + 1)?;
            if end.is_some() || !self.takes_at(item, at)? {
                return Ok(end);
            }
            at += 1;
        }
    }

    fn open(
        &mut self,
        new: Capture,
        at: usize,
        rest: &[u8],
        depth: usize,
    ) -> Result<Option<usize>> {
        if self.captures.len() == CAPTURES_MAX {
            return Err(Error::runtime("too many captures"));
        }
        self.captures.push(new);
        let end = self.run(at, rest, depth + 1)?;
        if end.is_none() {
            self.captures.pop();
        }
        Ok(end)
    }

    fn close(&mut self, at: usize, rest: &[u8], depth: usize) -> Result<Option<usize>> {
        let innermost = self.captures.iter().enumerate().rev().find_map(|found| match found {
            (index, Capture::Open(start)) => Some((index, *start)),
            _ => None,
        });
        let (index, start) = innermost.ok_or_else(|| Error::runtime("invalid pattern capture"))?;
        self.captures[index] = Capture::Text(start..at);
        let end = self.run(at, rest, depth + 1)?;
        if end.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(end)
    }

    /// `%b()`.
    fn balanced(&self, at: usize, open: u8, close: u8) -> Result<Option<usize>> {
        if self.text.get(at) != Some(&open) {
            return Ok(None);
        }
        let mut unclosed = 1;
        for (index, &byte) in self.text.iter().enumerate().skip(at + 1) {
            self.meter.spend(1)?;
            if byte == close {
                unclosed -= 1;
                if unclosed == 0 {
                    return Ok(Some(index + 1));
                }
            } else if byte == open {
                unclosed += 1;
            }
        }
        Ok(None)
    }

    /// `%1`.
    fn repeated(&self, at: usize, digit: u8) -> Result<Option<usize>> {
        match digit.checked_sub(b'1').and_then(|index| self.captures.get(usize::from(index))) {
            None | Some(Capture::Open(_)) => Err(Error::runtime("invalid capture index")),
            Some(Capture::Position(_)) => Ok(None),
            Some(Capture::Text(range)) => {
                self.meter.spend(range.len())?;
                let same = self.text[at..].starts_with(&self.text[range.clone()]);
                Ok(same.then_some(at + range.len()))
            }
        }
    }

    fn takes_at(&self, item: &[u8], at: usize) -> Result<bool> {
        self.meter.spend(item.len())?;
        Ok(self.text.get(at).is_some_and(|&byte| takes(item, byte)))
    }

    /// Splits off what stands for one byte: `a`, `.`, `%d` or `[a-z]`.
    fn split_item<'p>(&self, pattern: &'p [u8]) -> Result<(&'p [u8], &'p [u8])> {
        let length = match pattern {
            [b'%'] => return Err(Error::runtime("malformed pattern (ends with '%')")),
            [b'%', ..] => 2,
            [b'[', rest @ ..] => {
                let mut at = 1 + usize::from(rest.first() == Some(&b'^'));
                // The first member may be `]`.
                loop {
                    at += match pattern.get(at) {
                        None => return Err(Error::runtime("malformed pattern (missing ']')")),
                        Some(b'%') => 2,
                        Some(_) => 1,
                    };
                    self.meter.spend(1)?;
                    if pattern.get(at) == Some(&b']') {
                        break at + 1;
                    }
                }
            }
            _ => 1,
        };
        Ok(pattern.split_at(length))
    }
}

fn takes(item: &[u8], byte: u8) -> bool {
    match item {
        [b'.'] => true,
        [b'%', class] => in_class(*class, byte),
        [b'[', b'^', members @ .., b']'] => !in_set(members, byte),
        [b'[', members @ .., b']'] => in_set(members, byte),
        _ => item == [byte],
    }
}

fn in_set(mut members: &[u8], byte: u8) -> bool {
    loop {
        let found;
        (found, members) = match members {
            [] => return false,
            [b'%', class, rest @ ..] => (in_class(*class, byte), rest),
            [from, b'-', to, rest @ ..] => ((*from..=*to).contains(&byte), rest),
            [member, rest @ ..] => (*member == byte, rest),
        };
        if found {
            return true;
        }
    }
}

fn in_class(class: u8, byte: u8) -> bool {
    let member = match class.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return class == byte,
    };
    member == class.is_ascii_lowercase()
}
