//! The patterns of KEYS, SCAN and CONFIG GET: `*`, `?`, `[a-z]`, `[^a]` and `\` to escape.
//!
//! A pattern is run as a set of states, one bit for each of its places, so matching never backtracks:
//! a key costs its length times a few machine words, whatever the pattern.

use bytes::Bytes;

use crate::{Invalid, limits};

/// A compiled pattern.
#[derive(Clone, Debug)]
pub struct Glob {
    source: Bytes,
    prefix: Bytes,
    /// How many places follow the prefix. Each takes one byte; stars lie between them.
    places: usize,
    /// For each byte in turn, the states that it may enter. State `n` has filled `n` places.
    enters: Vec<u64>,
    /// The states that a star follows, which any byte may stay in.
    stars: Vec<u64>,
}

impl Glob {
    pub fn new(pattern: &[u8]) -> Result<Glob, Invalid> {
        let (prefix, mut rest) = split_prefix(pattern)?;
        let words = rest.len() / 64 + 1;
        let (mut enters, mut stars, mut places) = (vec![0; 256 * words], vec![0; words], 0);
        while !rest.is_empty() {
            if let [b'*', tail @ ..] = rest {
                stars[places / 64] |= 1 << (places % 64);
                rest = tail;
                continue;
            }
            places += 1;
            for (byte, taken) in place(&mut rest).into_iter().enumerate() {
                enters[byte * words + places / 64] |= u64::from(taken) << (places % 64);
            }
        }
        Ok(Glob { source: Bytes::copy_from_slice(pattern), prefix, places, enters, stars })
    }

    /// [`Self::prefix`] without the cost of compiling.
    pub fn prefix_of(pattern: &[u8]) -> Result<Bytes, Invalid> {
        Ok(split_prefix(pattern)?.0)
    }

    /// The pattern as it was written.
    pub fn source(&self) -> &Bytes {
        &self.source
    }

    /// What it costs to compile.
    pub(crate) fn places(&self) -> usize {
        self.places
    }

    /// What every match starts with.
    pub fn prefix(&self) -> &Bytes {
        &self.prefix
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        let Some(rest) = text.strip_prefix(&self.prefix[..]) else { return false };
        if self.places == 0 {
            return rest.is_empty() || self.stars[0] != 0;
        }
        let words = self.stars.len();
        let mut states = [0; limits::GLOB_BYTES_MAX / 64 + 1];
        states[0] = 1;
        for &byte in rest {
            let enters = &self.enters[usize::from(byte) * words..][..words];
            let mut carry = 0;
            for ((state, enters), stars) in states.iter_mut().zip(enters).zip(&self.stars) {
                (*state, carry) =
                    (((*state << 1 | carry) & enters) | (*state & stars), *state >> 63);
            }
        }
        states[self.places / 64] >> (self.places % 64) & 1 == 1
    }
}

/// The bytes before the first wildcard, unescaped, and the rest of the pattern.
fn split_prefix(pattern: &[u8]) -> Result<(Bytes, &[u8]), Invalid> {
    let (mut prefix, mut rest) = (Vec::new(), pattern);
    while let [b'\\', byte, tail @ ..] | [byte, tail @ ..] = rest {
        if matches!(rest[0], b'*' | b'?' | b'[') {
            break;
        }
        prefix.push(*byte);
        rest = tail;
    }
    if rest.len() > limits::GLOB_BYTES_MAX {
        Err(Invalid::Pattern)
    } else {
        Ok((prefix.into(), rest))
    }
}

/// Takes one place off the front of `rest`, and tells which bytes fill it.
fn place(rest: &mut &[u8]) -> [bool; 256] {
    let mut taken = [false; 256];
    let mut negated = false;
    match *rest {
        [b'?', tail @ ..] => (negated, *rest) = (true, tail),
        [b'[', tail @ ..] => {
            negated = tail.first() == Some(&b'^');
            *rest = &tail[usize::from(negated)..];
            loop {
                let (from, to, tail) = match *rest {
                    [] => break,
                    [b']', tail @ ..] => {
                        *rest = tail;
                        break;
                    }
                    [b'\\', byte, tail @ ..] => (byte, byte, tail),
                    [from, b'-', to, tail @ ..] => (from.min(to), from.max(to), tail),
                    [byte, tail @ ..] => (byte, byte, tail),
                };
                taken[usize::from(*from)..=usize::from(*to)].fill(true);
                *rest = tail;
            }
        }
        [b'\\', byte, tail @ ..] | [byte, tail @ ..] => {
            taken[usize::from(*byte)] = true;
            *rest = tail;
        }
        [] => {}
    }
    taken.map(|taken| taken != negated)
}
