//! The counters of each database.

use nxkv_proto::state::{Database, Meta};

use crate::{limits::DATA_BYTES_DEFAULT, storage::Counts};

pub fn get(meta: &Meta, db: u32) -> Database {
    let unused = Database { space: db.into(), ..Database::default() };
    meta.databases.get(db as usize).copied().unwrap_or(unused)
}

pub fn get_mut(meta: &mut Meta, db: u32) -> &mut Database {
    for unused in meta.databases.len() as u32..=db {
        meta.databases.push(get(meta, unused));
    }
    &mut meta.databases[db as usize]
}

/// How many keys have a deadline in each database that has keys, where the total alone tells that.
pub fn expiring_by_total(meta: &Meta) -> Option<u64> {
    let used = meta.databases.iter().filter(|db| db.keys > 0).count();
    (meta.deadlines == 0 || (used == 1 && meta.discarded.is_empty())).then_some(meta.deadlines)
}

/// Counts a key's change from having a deadline or not, to having one or not.
pub fn recount_expiring(database: &mut Database, had: bool, has: bool, counts: Counts) {
    if let Some(expiring) = &mut database.expiring {
        *expiring += u64::from(has);
        counts.lower(expiring, had.into());
    }
}

pub fn data_bytes(meta: &Meta) -> u64 {
    meta.databases.iter().map(|db| db.bytes).sum()
}

pub fn data_bytes_max(meta: &Meta) -> u64 {
    if meta.data_bytes_max == 0 { DATA_BYTES_DEFAULT } else { meta.data_bytes_max }
}

/// Rises with every change to a key or a wait queue.
pub fn store_version(meta: &Meta) -> u64 {
    meta.revision + meta.queue_version
}
