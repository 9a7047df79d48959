//! The write buffer: recent changes, which hide whatever sled holds for their keys.
//!
//! A slot leaves only after sled has its value, so a reader that looks here first is never misled by
//! a write in progress. A key that comes and goes before it is drained costs sled nothing.

use std::{
    collections::{BTreeMap, btree_map},
    ops::Bound,
};

use bytes::Bytes;
use nxkv_machine::Key;

use super::filter::KeyFilter;
use crate::limits::{DRAIN_BYTES_MAX, DRAIN_RECORDS_MAX, DRAIN_VISITS_MAX};

/// What a slot costs beyond its key and value: its share of a B-tree node, and its allocations.
const SLOT_OVERHEAD_BYTES: usize = 200;

/// Recent writes that sled does not have yet.
#[derive(Default)]
pub(super) struct WriteBuffer {
    slots: BTreeMap<Key, BufferedRecord>,
    pub bytes: usize,
    /// Counts writes.
    pub version: u64,
}

/// A key's latest value, or its deletion.
struct BufferedRecord {
    value: Option<Bytes>,
    version: u64,
    /// If not, a delete need not reach sled.
    may_be_in_sled: bool,
}

/// A slot's content on its way to sled.
pub(super) struct SledWrite {
    pub key: Key,
    pub value: Option<Bytes>,
    version: u64,
}

impl WriteBuffer {
    /// `Some(None)` if the key is deleted.
    pub fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.slots.get(key).map(|slot| slot.value.clone())
    }

    pub fn range<'a>(
        &'a self,
        from: &[u8],
        to: Bound<&[u8]>,
    ) -> impl DoubleEndedIterator<Item = (Key, Option<Bytes>)> + use<'a> {
        let slots = self.slots.range::<[u8], _>((Bound::Included(from), to));
        slots.map(|(key, slot)| (key.clone(), slot.value.clone()))
    }

    pub fn write(&mut self, key: Key, value: Option<Bytes>, in_sled: &KeyFilter) {
        self.version += 1;
        let (version, bytes) = (self.version, cost(&key, &value));
        match self.slots.entry(key) {
            btree_map::Entry::Occupied(mut old) => {
                self.bytes -= cost(old.key(), &old.get().value);
                let may_be_in_sled = old.get().may_be_in_sled;
                if value.is_some() || may_be_in_sled {
                    old.insert(BufferedRecord { value, version, may_be_in_sled });
                    self.bytes += bytes;
                } else {
                    old.remove();
                }
            }
            btree_map::Entry::Vacant(new) => {
                let may_be_in_sled = in_sled.may_hold(new.key());
                if value.is_some() || may_be_in_sled {
                    new.insert(BufferedRecord { value, version, may_be_in_sled });
                    self.bytes += bytes;
                }
            }
        }
    }

    /// Picks, from the next slots after `cursor`, the deletes and what was last written at or before
    /// `version`. It moves the cursor on, to `None` at the end.
    pub fn pick(&mut self, cursor: &mut Option<Key>, version: u64) -> Vec<SledWrite> {
        let after = cursor.take().map_or(Bound::Unbounded, Bound::Excluded);
        let (mut changes, mut bytes) = (Vec::new(), 0);
        for (visits, (key, slot)) in (1..).zip(self.slots.range_mut((after, Bound::Unbounded))) {
            if slot.value.is_none() || slot.version <= version {
                slot.may_be_in_sled = true;
                bytes += cost(key, &slot.value);
                let value = slot.value.clone();
                changes.push(SledWrite { key: key.clone(), value, version: slot.version });
            }
            if visits == DRAIN_VISITS_MAX
                || changes.len() == DRAIN_RECORDS_MAX
                || bytes >= DRAIN_BYTES_MAX
            {
                *cursor = Some(key.clone());
                break;
            }
        }
        changes
    }

    /// Frees the slot of a change that sled now has, unless it was written again meanwhile.
    pub fn settle(&mut self, change: &SledWrite) {
        let btree_map::Entry::Occupied(mut slot) = self.slots.entry(change.key.clone()) else {
            unreachable!("a picked slot stays until sled has it");
        };
        if slot.get().version == change.version {
            self.bytes -= cost(&change.key, &slot.remove().value);
        } else {
            slot.get_mut().may_be_in_sled = change.value.is_some();
        }
    }
}

fn cost(key: &[u8], value: &Option<Bytes>) -> usize {
    SLOT_OVERHEAD_BYTES + key.len() + value.as_ref().map_or(0, Bytes::len)
}
