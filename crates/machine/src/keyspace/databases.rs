//! The counters of each database.

use nxkv_proto::state::{Database, Meta};

use crate::limits::DATA_BYTES_DEFAULT;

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
