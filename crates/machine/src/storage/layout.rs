//! Where each record lives. A storage key is a table byte and then the fields shown, with numbers
//! big-endian so that they sort. These bytes are stored: never reuse a table byte.

use bytes::{Buf, Bytes};
use prost::encoding::{decode_varint, encode_varint, encoded_len_varint};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::view::Key;
use crate::limits::DELETE_BUCKETS;

/// → `Meta`
pub const META: u8 = 0x01;
/// session → `Session`
pub const SESSIONS: u8 = 0x02;
/// session, sequence → `Outcomes`
pub const REPLIES: u8 = 0x03;
/// database, key → `Queue`
pub const QUEUES: u8 = 0x04;
/// database, key length, key, position → `Waiter`
pub const WAITERS: u8 = 0x05;
/// database, key length, key, owner → position
pub const POSITIONS: u8 = 0x06;
/// name → `CacheEntry`
pub const SCRIPTS: u8 = 0x07;
/// cursor → `CacheEntry`
pub const CURSORS: u8 = 0x08;
/// hash bucket → revision of the last delete
pub const DELETES: u8 = 0x09;
/// deadline, database, key → nothing, for the locks that somebody waits for
pub const AWAITED: u8 = 0x0a;
/// id → `User`
pub const USERS: u8 = 0x0b;
/// space (a varint), key → `Record`
pub const RECORDS: u8 = 0x20;
/// deadline, the record's storage key → nothing
pub const DEADLINES: u8 = 0x21;
/// Unix time, the record's storage key → nothing, for absolute deadlines
pub const UNIX_DEADLINES: u8 = 0x22;
/// collection id, subkey → value, for large collections
pub const MEMBERS: u8 = 0x23;
/// place in the queue → the storage key in [`MEMBERS`] from which a collection that is gone is cleared out
pub const GARBAGE: u8 = 0x24;

/// Whether a record belongs to the bounded, busy tables that a store should keep in memory. They sort
/// before all others.
pub fn is_resident(key: &[u8]) -> bool {
    key < [RECORDS].as_slice()
}

pub fn join(parts: &[&[u8]]) -> Key {
    let mut key = Key::with_capacity(parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key
}

/// The first key after all that start with `prefix`.
pub fn end_of(prefix: &[u8]) -> Vec<u8> {
    let last = prefix.iter().rposition(|&byte| byte != 0xff).expect("no table byte is 0xff");
    let mut end = prefix[..=last].to_vec();
    end[last] += 1;
    end
}

/// The number in the last eight bytes.
pub fn last_number(bytes: &[u8]) -> u64 {
    u64::from_be_bytes(*bytes.last_chunk().expect("a stored number has eight bytes"))
}

pub fn hash(db: u32, key: &[u8]) -> u64 {
    xxh3_64_with_seed(key, db.into())
}

pub fn record(space: u64, key: &[u8]) -> Key {
    let mut varint = [0; 10];
    encode_varint(space, &mut &mut varint[..]);
    join(&[&[RECORDS], &varint[..encoded_len_varint(space)], key])
}

/// The storage keys, from and up to, of the keys that have a prefix and come after `after`.
pub fn records_in(space: u64, prefix: &[u8], after: Option<&[u8]>) -> (Key, Key) {
    let first = record(space, prefix);
    let end = Key::from(end_of(&first));
    let next = after.map(|after| successor(&record(space, after)));
    (next.filter(|next| *next > first).unwrap_or(first).min(end.clone()), end)
}

/// The first key after this one.
pub fn successor(key: &[u8]) -> Key {
    join(&[key, &[0]])
}

/// The space and key of a record's storage key.
pub fn split_record(stored: &Bytes) -> (u64, Bytes) {
    let mut rest = stored.slice(1..);
    (decode_varint(&mut rest).expect("a record's key starts with its space"), rest)
}

/// A key in [`DEADLINES`], [`UNIX_DEADLINES`] or [`AWAITED`].
pub fn deadline(table: u8, at_ms: u64, record: &[u8]) -> Key {
    join(&[&[table], &at_ms.to_be_bytes(), record])
}

pub fn awaited(at_ms: u64, db: u32, key: &[u8]) -> Key {
    deadline(AWAITED, at_ms, &join(&[&[db as u8], key]))
}

/// The deadline and the record's storage key.
pub fn split_deadline(stored: &Bytes) -> (u64, Bytes) {
    let mut rest = stored.slice(1..);
    (rest.get_u64(), rest)
}

pub fn member(id: u64, subkey: &[u8]) -> Key {
    join(&[&[MEMBERS], &id.to_be_bytes(), subkey])
}

/// The collection id and the subkey.
pub fn split_member(stored: &[u8]) -> (u64, &[u8]) {
    (last_number(&stored[..9]), &stored[9..])
}

pub fn garbage(place: u64) -> Key {
    join(&[&[GARBAGE], &place.to_be_bytes()])
}

/// The salt keeps a user from choosing a key of its own to WATCH the bucket of another's.
pub fn last_delete(salt: u64, db: u32, key: &[u8]) -> Key {
    let bucket = xxh3_64_with_seed(key, salt ^ u64::from(db)) % DELETE_BUCKETS;
    join(&[&[DELETES], &(bucket as u16).to_be_bytes()])
}

pub fn user(id: u64) -> Key {
    join(&[&[USERS], &id.to_be_bytes()])
}

pub fn session(id: u64) -> Key {
    join(&[&[SESSIONS], &id.to_be_bytes()])
}

pub fn reply(session: u64, sequence: u64) -> Key {
    join(&[&[REPLIES], &session.to_be_bytes(), &sequence.to_be_bytes()])
}

pub fn queue(db: u32, key: &[u8]) -> Key {
    join(&[&[QUEUES, db as u8], key])
}

/// A key in [`WAITERS`] or [`POSITIONS`].
pub fn in_line(table: u8, db: u32, key: &[u8], rest: &[u8]) -> Key {
    join(&[&[table, db as u8], &(key.len() as u16).to_be_bytes(), key, rest])
}

/// The database and lock of a key in [`WAITERS`].
pub fn split_waiter(stored: &Bytes) -> (u32, Bytes) {
    (stored[1].into(), stored.slice(4..stored.len() - 8))
}
