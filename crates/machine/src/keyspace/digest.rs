//! Telling whether a range still holds what a script's KEYS or SCAN found there.
//!
//! The guard holds a digest of the keys in the range that match the pattern. Any other key may come
//! and go without failing it.

use bytes::Bytes;
use nxkv_proto::state::Record;
use xxhash_rust::xxh3::Xxh3Default;

use super::{Keyspace, slot};
use crate::{
    Glob,
    command::Listed,
    limits::LISTED_BYTES_MAX,
    storage::{decode, layout},
};

/// A digest of live keys, in order.
pub struct KeyDigest {
    hash: Xxh3Default,
    with_values: bool,
}

impl KeyDigest {
    pub fn new(with_values: bool) -> Self {
        Self { hash: Xxh3Default::new(), with_values }
    }

    pub fn add(&mut self, key: &[u8], record: &Record) {
        self.hash.update(&(key.len() as u64).to_be_bytes());
        self.hash.update(key);
        self.hash.update(&[slot::type_of(record) as u8]);
        if self.with_values {
            self.hash.update(&record.revision.to_be_bytes());
        }
    }

    pub fn finish(&self) -> u64 {
        self.hash.digest()
    }
}

pub fn is_still_listed(keys: &mut Keyspace, db: u32, from: &Bytes, listed: &Listed) -> bool {
    let glob = Glob::new(&listed.pattern).expect("a speculation has compiled it before");
    let space = keys.database(db).space;
    let end = || layout::records_in(space, b"", None).1;
    let to = listed.to.as_ref().map_or_else(end, |to| layout::record(space, to));

    let (mut matching, mut bytes) = (Vec::new(), 0);
    for (count, (stored, record)) in (1..).zip(keys.records(&layout::record(space, from), &to)) {
        bytes += stored.len() + record.len();
        if count > listed.keys_max || bytes > LISTED_BYTES_MAX {
            return false;
        }
        let key = layout::split_record(&stored).1;
        if glob.matches(&key) {
            matching.push((key, decode(record)));
        }
    }
    keys.budget.spent += bytes;

    let mut digest = KeyDigest::new(listed.with_values);
    for (key, record) in matching {
        // An overdue key expires here, so that it cannot return once the script has missed it.
        if let Some(record) = keys.live(db, &key, record) {
            digest.add(&key, &record);
        }
    }
    digest.finish() == listed.digest
}
