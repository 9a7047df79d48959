//! Reading keys, from the source or from nxkv alike.
//!
//! Types and sizes come first, so that values can be asked for in groups of a bounded size. A key
//! that goes or changes its type in between is left out, like one that had gone before.

use anyhow::Result;
use redis::{Pipeline, Value, cmd};

use super::{
    entry::{Content, Digester, Entry, Expiry, Kind, Words, now_ms},
    link::{Link, error_code},
};
use crate::limits::{
    IMPORT_BATCH_BYTES, IMPORT_BATCH_KEYS, IMPORT_MEMBER_BYTES_GUESS, IMPORT_PAGE_MEMBERS_MAX,
    IMPORT_UNWEIGHED_KEYS, IMPORT_WHOLE_MEMBERS_MAX,
};

/// A key's type and size, which are read before its value.
pub struct Head {
    pub key: Vec<u8>,
    pub kind: Kind,
    pub members: u64,
    /// Of a collection, this may be a guess.
    pub bytes: u64,
}

/// A key that nxkv cannot hold, and why.
pub struct UnsupportedKey {
    pub key: Vec<u8>,
    pub why: String,
}

/// Goes through a collection, and gives each member once.
pub struct Pages<'a> {
    key: &'a [u8],
    digester: Digester,
    /// A scan's cursor, or a list's index. `None` at the end.
    position: Option<u64>,
    /// How many members to ask for. It follows their size.
    count: u64,
}

impl Head {
    pub fn of(entry: &Entry) -> Self {
        let Content { kind, members, bytes, .. } = entry.content;
        Self { key: entry.key.clone(), kind, members, bytes }
    }

    fn is_large(&self) -> bool {
        let is_heavy = self.kind != Kind::String && self.bytes > IMPORT_BATCH_BYTES;
        self.members > IMPORT_WHOLE_MEMBERS_MAX || is_heavy
    }
}

/// Sorts the keys that still exist into those of a type that nxkv has, and the rest.
pub async fn heads(
    link: &mut Link,
    keys: Vec<Vec<u8>>,
) -> Result<(Vec<Head>, Vec<UnsupportedKey>)> {
    let (mut heads, mut unsupported) = (Vec::new(), Vec::new());
    let (mut types, mut lengths) = (Pipeline::new(), Pipeline::new());
    for key in &keys {
        types.cmd("TYPE").arg(key);
    }
    for (key, reply) in keys.into_iter().zip(link.ask_all(&types).await?) {
        let name: String = link.parse(reply)?;
        if let Some(kind) = Kind::named(&name) {
            lengths.cmd(kind.length_command()).arg(&key);
            heads.push(Head { key, kind, members: 1, bytes: 0 });
        } else if name != "none" {
            unsupported.push(UnsupportedKey { key, why: format!("nxkv has no type {name}") });
        }
    }
    for (head, reply) in heads.iter_mut().zip(link.ask_all(&lengths).await?) {
        let length: u64 = if is_wrong_type(&reply) { 0 } else { link.parse(reply)? };
        (head.members, head.bytes) = match head.kind {
            Kind::String => (1, length),
            _ => (length, length * IMPORT_MEMBER_BYTES_GUESS),
        };
    }
    Ok((heads, unsupported))
}

/// Has Redis weigh the collections that would be read whole, since a few members may be large ones.
pub async fn weigh(source: &mut Link, heads: &mut [Head]) -> Result<()> {
    let is_small = |head: &&mut Head| head.kind != Kind::String && !head.is_large();
    let small: Vec<_> = heads.iter_mut().filter(is_small).collect();
    let mut usages = Pipeline::new();
    for head in &small {
        usages.cmd("MEMORY").arg("USAGE").arg(&head.key).arg("SAMPLES").arg(0);
    }
    for (head, reply) in small.into_iter().zip(source.ask_all(&usages).await?) {
        head.bytes = head.bytes.max(match reply {
            Value::Int(bytes) => bytes as u64,
            // The command may be forbidden.
            _ => IMPORT_BATCH_BYTES / IMPORT_UNWEIGHED_KEYS,
        });
    }
    Ok(())
}

/// How many of the first keys, whose values have these sizes, to read at once.
pub fn group_length(sizes: impl Iterator<Item = u64>) -> usize {
    let mut total = 0;
    let has_room = |bytes: &u64| {
        let before = total;
        total += bytes;
        before < IMPORT_BATCH_BYTES
    };
    sizes.take(IMPORT_BATCH_KEYS).take_while(has_room).count()
}

/// Reads a group. The result has an element for each head.
pub async fn entries(link: &mut Link, heads: Vec<Head>) -> Result<Vec<Option<Entry>>> {
    let mut reads = Pipeline::new();
    for head in heads.iter().filter(|head| !head.is_large()) {
        let key = &head.key;
        match head.kind {
            Kind::String => reads.cmd("GET").arg(key),
            Kind::Hash => reads.cmd("HGETALL").arg(key),
            Kind::List => reads.cmd("LRANGE").arg(key).arg(0).arg(-1),
            Kind::Set => reads.cmd("SMEMBERS").arg(key),
            Kind::SortedSet => reads.cmd("ZRANGE").arg(key).arg(0).arg(-1).arg("WITHSCORES"),
        };
        reads.cmd("PTTL").arg(key);
    }
    let asked_ms = now_ms();
    let mut replies = link.ask_all(&reads).await?.into_iter();
    let answered_ms = now_ms();

    let mut entries = Vec::with_capacity(heads.len());
    for head in heads {
        let whole = if head.is_large() { None } else { replies.next().zip(replies.next()) };
        let entry = match whole {
            Some((value, _)) if value == Value::Nil || is_wrong_type(&value) => None,
            // A collection with an error may only be too much for one reply.
            Some((value, ttl)) if head.kind == Kind::String || error_code(&value).is_none() => {
                let words = match head.kind {
                    Kind::String => vec![link.parse(value)?],
                    _ => link.parse(value)?,
                };
                whole_entry(head, words, link.parse(ttl)?, [asked_ms, answered_ms])
            }
            _ => paged_entry(link, head).await?,
        };
        entries.push(entry);
    }
    Ok(entries)
}

fn whole_entry(head: Head, words: Words, ttl_ms: i64, read_ms: [i64; 2]) -> Option<Entry> {
    let mut digester = Digester::new(head.kind);
    for member in words.chunks_exact(head.kind.words_per_member()) {
        digester.add(member);
    }
    let Content { kind, members, bytes, .. } = digester.content;
    let head = Head { key: head.key, kind, members, bytes };
    let words = (!head.is_large()).then_some(words);
    entry(head.key, digester.content, words, ttl_ms, read_ms)
}

async fn paged_entry(link: &mut Link, head: Head) -> Result<Option<Entry>> {
    let mut pages = Pages::new(&head.key, head.kind);
    while pages.next(link).await?.is_some() {}
    let (content, asked_ms) = (pages.content(), now_ms());
    // Asked last, it also tells whether the key expired part of the way through.
    let ttl_ms = link.call(cmd("PTTL").arg(&head.key)).await?;
    Ok(entry(head.key, content, None, ttl_ms, [asked_ms, now_ms()]))
}

fn entry(
    key: Vec<u8>,
    content: Content,
    words: Option<Words>,
    ttl_ms: i64,
    read_ms: [i64; 2],
) -> Option<Entry> {
    let expiry = (ttl_ms >= 0).then(|| Expiry::new(ttl_ms, read_ms));
    (content.members > 0 && ttl_ms != -2).then_some(Entry { key, content, expiry, words })
}

fn is_wrong_type(reply: &Value) -> bool {
    error_code(reply) == Some("WRONGTYPE")
}

impl<'a> Pages<'a> {
    pub fn new(key: &'a [u8], kind: Kind) -> Self {
        Self { key, digester: Digester::new(kind), position: Some(0), count: 8 }
    }

    /// Of the pages so far.
    pub fn content(&self) -> Content {
        self.digester.content
    }

    /// A page may be empty.
    pub async fn next(&mut self, link: &mut Link) -> Result<Option<Words>> {
        let Some(position) = self.position else { return Ok(None) };
        let kind = self.content().kind;
        let reply = loop {
            let scan =
                |name| cmd(name).arg(self.key).arg(position).arg("COUNT").arg(self.count).take();
            let last = position.saturating_add(self.count - 1);
            let command = match kind {
                Kind::Hash => scan("HSCAN"),
                Kind::Set => scan("SSCAN"),
                Kind::SortedSet => scan("ZSCAN"),
                Kind::List | Kind::String => {
                    cmd("LRANGE").arg(self.key).arg(position).arg(last).take()
                }
            };
            match link.ask(&command).await? {
                reply if is_wrong_type(&reply) => return Ok(None),
                // nxkv bounds a reply, and these members may be far larger than the last.
                reply if error_code(&reply) == Some("ERR") && self.count > 1 => self.count /= 2,
                reply => break reply,
            }
        };
        let words: Words;
        if kind == Kind::List {
            words = link.parse(reply)?;
            self.position = (words.len() as u64 == self.count).then_some(position + self.count);
        } else {
            let cursor;
            (cursor, words) = link.parse(reply)?;
            self.position = (cursor != 0).then_some(cursor);
        }
        let is_light = words.iter().map(|word| word.len() as u64).sum::<u64>() < IMPORT_BATCH_BYTES;
        let count = if is_light { self.count * 2 } else { self.count / 2 };
        self.count = count.clamp(1, IMPORT_PAGE_MEMBERS_MAX);

        let members = words.chunks_exact(kind.words_per_member());
        Ok(Some(members.filter(|member| self.digester.add(member)).flatten().cloned().collect()))
    }
}
