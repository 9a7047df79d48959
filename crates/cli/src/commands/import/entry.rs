//! What is known of a key once it has been read: enough to tell whether another copy is the same.

use std::{collections::HashSet, sync::LazyLock, time::Instant};

use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use crate::limits::{IMPORT_CLOCK_SLACK_MS, IMPORT_TTL_MARGIN_MS};

/// What nxkv counts against its data limit for a key beyond its bytes. These follow `machine`'s figures.
const KEY_OVERHEAD_BYTES: u64 = 64;
/// The same for a member: 16 for its record, and 9 for the tag and hash or position that it is stored under.
const MEMBER_OVERHEAD_BYTES: u64 = 25;
const SCORE_BYTES: u64 = 8;
/// Redis takes a TTL that ends at the last 63-bit time, which no later moment could add to its clock.
const TTL_MS_MAX: i64 = 1 << 62;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    String,
    Hash,
    List,
    Set,
    SortedSet,
}

/// A string; or a collection's members, each followed by its value or score if it has one.
pub type Words = Vec<Vec<u8>>;

pub struct Entry {
    pub key: Vec<u8>,
    pub content: Content,
    pub expiry: Option<Expiry>,
    /// `None` for a collection that has to be read in pages.
    pub words: Option<Words>,
}

/// A value in brief.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Content {
    pub kind: Kind,
    /// A collection's members. A string has one.
    pub members: u64,
    /// What it counts against nxkv's data limit.
    pub bytes: u64,
    pub longest_word_bytes: usize,
    digest: u128,
}

/// Builds a [`Content`] from pages.
pub struct Digester {
    pub content: Content,
    names: HashSet<u128>,
}

/// When a key expires, by [`now_ms`]. The server read its clock between the question and the answer.
#[derive(Clone, Copy)]
pub struct Expiry {
    earliest_ms: i64,
    latest_ms: i64,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "string" => Self::String,
            "hash" => Self::Hash,
            "list" => Self::List,
            "set" => Self::Set,
            "zset" => Self::SortedSet,
            _ => return None,
        })
    }

    pub fn length_command(self) -> &'static str {
        match self {
            Self::String => "STRLEN",
            Self::Hash => "HLEN",
            Self::List => "LLEN",
            Self::Set => "SCARD",
            Self::SortedSet => "ZCARD",
        }
    }

    pub fn words_per_member(self) -> usize {
        if matches!(self, Self::Hash | Self::SortedSet) { 2 } else { 1 }
    }
}

impl Entry {
    pub fn stored_bytes(&self) -> u64 {
        self.key.len() as u64 + self.content.bytes + KEY_OVERHEAD_BYTES
    }

    /// Whether the values are equal, and both keys or neither expire.
    pub fn is_like(&self, other: &Self) -> bool {
        self.content == other.content && self.expiry.is_some() == other.expiry.is_some()
    }

    pub fn may_have_expired(&self) -> bool {
        self.expiry.is_some_and(|expiry| expiry.earliest_ms <= now_ms() + slack_ms())
    }

    /// Whether this key certainly expires before `other`.
    pub fn ends_before(&self, other: &Self) -> bool {
        let both = self.expiry.zip(other.expiry);
        both.is_some_and(|(own, other)| own.latest_ms + slack_ms() < other.earliest_ms)
    }
}

impl Digester {
    pub fn new(kind: Kind) -> Self {
        let content = Content { kind, members: 0, bytes: 0, longest_word_bytes: 0, digest: 0 };
        Self { content, names: HashSet::new() }
    }

    /// Returns false for a member that has come before, as one may in a scan.
    pub fn add(&mut self, member: &[Vec<u8>]) -> bool {
        let (content, name) = (&mut self.content, &member[0]);
        let is_ordered = matches!(content.kind, Kind::String | Kind::List);
        let name_hash = xxh3_128_with_seed(name, if is_ordered { content.members } else { 0 });
        if !is_ordered && !self.names.insert(name_hash) {
            return false;
        }
        let member_bytes = name.len() as u64 + MEMBER_OVERHEAD_BYTES;
        let (value_hash, bytes) = match content.kind {
            Kind::String => (0, name.len() as u64),
            Kind::List | Kind::Set => (0, member_bytes),
            Kind::Hash => (xxh3_128(&member[1]), member_bytes + member[1].len() as u64),
            // It is stored once by name and once by score.
            Kind::SortedSet => (score_bits(&member[1]).into(), 2 * member_bytes + SCORE_BYTES),
        };
        let both = [name_hash.to_le_bytes(), value_hash.to_le_bytes()];
        // A sum, since each server has its own order.
        content.digest = content.digest.wrapping_add(xxh3_128(both.as_flattened()));
        content.members += 1;
        content.bytes += bytes;
        let stored = if content.kind == Kind::SortedSet { &member[..1] } else { member };
        content.longest_word_bytes =
            stored.iter().map(Vec::len).fold(content.longest_word_bytes, usize::max);
        true
    }
}

/// Servers print a score in different ways, and nxkv has only one zero.
fn score_bits(text: &[u8]) -> u64 {
    let score = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    (score.unwrap_or(f64::NAN) + 0.0).to_bits()
}

impl Expiry {
    pub fn new(ttl_ms: i64, [asked_ms, answered_ms]: [i64; 2]) -> Self {
        let ttl_ms = ttl_ms.min(TTL_MS_MAX);
        Self {
            earliest_ms: asked_ms + ttl_ms,
            latest_ms: answered_ms + ttl_ms + IMPORT_TTL_MARGIN_MS,
        }
    }

    /// A TTL with which a copy that is written now or later ends no sooner than the original.
    pub fn ttl_ms(self) -> i64 {
        self.latest_ms - now_ms()
    }
}

/// A monotonic clock. No wall clock is compared with another.
pub fn now_ms() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_millis() as i64
}

/// How far the servers' clocks may have moved against this one, at a thousandth of the time.
fn slack_ms() -> i64 {
    IMPORT_CLOCK_SLACK_MS + now_ms() / 1000
}

#[cfg(test)]
mod tests {
    use super::*;

    fn content(kind: Kind, text: &str) -> Content {
        let words: Words = text.split(' ').map(Vec::from).collect();
        let mut digester = Digester::new(kind);
        for member in words.chunks(kind.words_per_member()) {
            digester.add(member);
        }
        digester.content
    }

    #[test]
    fn only_what_an_application_could_tell_apart_differs() {
        for (kind, one, other, is_same) in [
            (Kind::Set, "a b", "b a b", true),
            (Kind::Hash, "a 1 b 2", "b 2 a 1 b 2", true),
            (Kind::Hash, "a 1 b 2", "a 2 b 1", false),
            (Kind::List, "a b", "b a", false),
            (Kind::List, "a", "a a", false),
            (Kind::SortedSet, "a -0 b 0.10000000000000001", "b 0.1 a 0", true),
            (Kind::SortedSet, "a inf", "a -inf", false),
        ] {
            assert_eq!(content(kind, one) == content(kind, other), is_same, "{one} and {other}");
        }
    }
}
