//! The entries of one collection, as an ordered map from *subkeys* to values. All four types are made of
//! this one map; `operations::collections` says what their subkeys are.
//!
//! A small collection lies *inline* in its key's record, and costs what a string does. Once it has grown
//! past a bound it *spills*, for good: the record keeps only a header, and each entry is stored apart.
//!
//! ```text
//! RECORDS | space | "jobs"           ->  list, 3 elements, id 41, its deadline, revision and token
//! MEMBERS | 41 | subkey              ->  value
//! ```
//!
//! The id is not the key's name, so a rename or a delete changes only the record. Every change to an
//! entry raises the record's revision, so one guard, or a WATCH, covers any read of a collection.
//!
//! Edits are gathered here and stored together, so an operation that is refused has changed nothing.

use std::{collections::BTreeMap, iter, ops::ControlFlow};

use bytes::Bytes;
use nxkv_proto::state::{Collection, collection::Entry, record::Value};

use super::{
    Keyspace,
    growth::DataLimit,
    slot::{self, Slot},
    sweep,
};
use crate::{
    Direction, Key, Records,
    command::{Refusal, ValueType},
    limits::{ENTRY_OVERHEAD_BYTES, INLINE_BYTES_MAX, PASSED_RECORD_WORK_BYTES, RANGE_WORK_BYTES},
    storage::{Counts, layout, view::between},
};

/// Subkeys that start with this are a second index of a sorted set's members, and not counted again.
pub const BY_SCORE: u8 = b's';
/// How much of the first and last such subkeys the header keeps.
const END_BYTES: usize = 48;
/// Set in the ids that a speculation makes. Its revisions are not final, and could equal real ones.
const SPECULATIVE_ID: u64 = 1 << 63;

/// An open collection.
pub struct Members {
    slot: Slot,
    header: Collection,
    /// Over the stored entries. An inline collection has all of its own here.
    edits: BTreeMap<Bytes, Option<Bytes>>,
    is_changed: bool,
    /// It goes on from what the key held, and so keeps that deadline and fencing token.
    continues: bool,
}

/// What an entry counts against the data limit.
pub fn entry_bytes(subkey: &[u8], value: &[u8]) -> u64 {
    (subkey.len() + value.len()) as u64 + ENTRY_OVERHEAD_BYTES
}

impl Members {
    /// Opens a key that is absent, or has one of these types. An absent one is empty, and of the first.
    pub fn open(
        keys: &mut Keyspace,
        db: u32,
        key: &Bytes,
        types: &[ValueType],
    ) -> Result<Self, Refusal> {
        let slot = keys.load(db, key);
        let mut header = match slot.value() {
            None => return Ok(Self::replacing(slot, types[0])),
            Some(Value::Collection(it)) if types.contains(&it.r#type()) => Collection::clone(it),
            Some(Value::Collection(_) | Value::String(_)) => return Err(Refusal::WrongType),
        };
        let edits = header.inline.drain(..).map(|it| (it.subkey, Some(it.value))).collect();
        Ok(Self { slot, header, edits, is_changed: false, continues: true })
    }

    /// An empty collection that will take the place of whatever the key holds.
    pub fn replacing(slot: Slot, of: ValueType) -> Self {
        let header = Collection { r#type: of.into(), ..Collection::default() };
        Self { is_changed: slot.exists(), slot, header, edits: BTreeMap::new(), continues: false }
    }

    pub fn value_type(&self) -> ValueType {
        self.header.r#type()
    }

    pub fn len(&self) -> u64 {
        self.header.count
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_inline(&self) -> bool {
        self.header.id == 0
    }

    /// The position of a list's first element.
    pub fn head(&self) -> i64 {
        self.header.head
    }

    pub fn set_head(&mut self, head: i64) {
        self.header.head = head;
    }

    pub fn get(&self, keys: &mut Keyspace, subkey: &[u8]) -> Result<Option<Bytes>, Refusal> {
        let value = match self.edits.get(subkey) {
            Some(edited) => edited.clone(),
            None if self.is_inline() => None,
            None => keys.store.get(&layout::member(self.header.id, subkey)),
        };
        keys.budget.spend_on_entry(subkey, value.as_ref())?;
        Ok(value)
    }

    /// Stores or removes an entry, and returns what it held.
    pub fn set(
        &mut self,
        keys: &mut Keyspace,
        subkey: Bytes,
        value: Option<Bytes>,
    ) -> Result<Option<Bytes>, Refusal> {
        let old = self.get(keys, &subkey)?;
        if old.is_none() && value.is_none() {
            return Ok(None);
        }
        keys.budget.spent += value.as_ref().map_or(0, Bytes::len);
        let counted = u64::from(subkey[0] != BY_SCORE);
        if let Some(old) = &old {
            self.header.count -= counted;
            self.header.bytes -= entry_bytes(&subkey, old);
        }
        if let Some(value) = &value {
            self.header.count += counted;
            self.header.bytes += entry_bytes(&subkey, value);
        }
        self.edits.insert(subkey, value);
        self.is_changed = true;
        Ok(old)
    }

    /// Removes every entry, whatever their number, in one step.
    pub fn clear(&mut self) {
        self.is_changed |= !self.is_empty();
        self.header = Collection { r#type: self.header.r#type, ..Collection::default() };
        self.edits.clear();
    }

    /// Goes through the entries from `from` up to `to`, until `visit` breaks off.
    pub fn visit(
        &self,
        keys: &mut Keyspace,
        direction: Direction,
        [from, to]: [&[u8]; 2],
        mut visit: impl FnMut(Bytes, Bytes) -> ControlFlow<()>,
    ) -> Result<(), Refusal> {
        if from >= to {
            return Ok(());
        }
        let Keyspace { store, budget, .. } = keys;
        let stored: Records = match self.stored_bounds(from, to) {
            None => Box::new(iter::empty()),
            Some([from, to]) => {
                budget.spent += RANGE_WORK_BYTES;
                let stored = store.range_going(direction, &from, &to);
                Box::new(stored.map(|(stored, value)| {
                    (stored.slice_ref(layout::split_member(&stored).1), value)
                }))
            }
        };
        for (subkey, value) in
            direction.merge(stored, direction.through(between(&self.edits, from, Some(to))))
        {
            budget.spend_on_entry(&subkey, Some(&value))?;
            if visit(subkey, value).is_break() {
                break;
            }
        }
        // One operation may make many visits.
        budget.spent += store.take_passed_records() * PASSED_RECORD_WORK_BYTES;
        budget.check().map_err(|_| Refusal::TooManyMembers)
    }

    /// Call on the target of a move, before its source is changed.
    pub fn admit_move(&self, keys: &Keyspace, source: &Members) -> Result<(), Refusal> {
        let takes_its_place = source.len() == 1 && self.slot.key.len() <= source.slot.key.len();
        if self.slot.exists() || takes_its_place { Ok(()) } else { keys.admit_moves_key() }
    }

    /// Stores the changes, if there are any, and tells whether there were. An empty collection is deleted.
    pub fn save(mut self, keys: &mut Keyspace, limit: DataLimit) -> Result<bool, Refusal> {
        if !self.is_changed {
            return Ok(false);
        }
        if self.is_empty() {
            return Ok(keys.delete(self.slot));
        }
        let size = slot::size(&self.slot.key, &Value::String(Bytes::new())) + self.header.bytes;
        keys.admit(&self.slot, size, limit)?;

        let edits = std::mem::take(&mut self.edits);
        let entries = edits.values().flatten().count();
        if self.is_inline()
            && entries <= keys.inline_entries_max
            && self.header.bytes <= INLINE_BYTES_MAX
        {
            let kept = edits
                .into_iter()
                .filter_map(|(subkey, value)| Some(Entry { subkey, value: value? }));
            self.header.inline = kept.collect();
        } else {
            self.spill(keys, edits);
        }
        let deadline = self.slot.deadline().filter(|_| self.continues);
        let value = Value::Collection(self.header.into());
        keys.write_record(self.slot, value, deadline, Vec::new(), self.continues);
        Ok(true)
    }

    /// Writes edits as entries of their own, and keeps a sorted set's `lowest` and `highest` exact.
    fn spill(&mut self, keys: &mut Keyspace, edits: BTreeMap<Bytes, Option<Bytes>>) {
        let header = &mut self.header;
        if header.id == 0 {
            header.id = new_id(keys);
        }
        let (mut lost_lowest, mut lost_highest) = (None, None);
        for (subkey, value) in edits {
            let start = subkey.slice(..subkey.len().min(END_BYTES));
            if subkey[0] == BY_SCORE && value.is_some() {
                if header.lowest.is_empty() || start < header.lowest {
                    header.lowest = start.clone();
                }
                header.highest = start.max(header.highest.clone());
            } else {
                lost_lowest = (start == header.lowest).then(|| subkey.clone()).or(lost_lowest);
                lost_highest = (start == header.highest).then(|| subkey.clone()).or(lost_highest);
            }
            let stored = layout::member(header.id, &subkey);
            keys.budget.entries_written +=
                sweep::weight(stored.len() + value.as_ref().map_or(0, Bytes::len));
            // A slice of the request would keep its whole log entry in memory.
            keys.store.write(&stored, value.as_deref().map(Bytes::copy_from_slice));
        }
        let lowest = lost_lowest.map(|lost| self.end_after(keys, Direction::Up, &lost));
        let highest = lost_highest.map(|lost| self.end_after(keys, Direction::Down, &lost));
        self.header.lowest = lowest.unwrap_or_else(|| self.header.lowest.clone());
        self.header.highest = highest.unwrap_or_else(|| self.header.highest.clone());
    }

    /// The start of the first subkey by score in this direction, now that `lost` has gone from that end.
    fn end_after(&self, keys: &Keyspace, direction: Direction, lost: &[u8]) -> Bytes {
        let [from, to] = self.stored_bounds(&[BY_SCORE], &[BY_SCORE + 1]).expect("it has a member");
        let start = |(stored, _): (Bytes, Bytes)| {
            let subkey = layout::split_member(&stored).1;
            Bytes::copy_from_slice(&subkey[..subkey.len().min(END_BYTES)])
        };
        let first = |from: &[u8], to: &[u8]| keys.store.range_going(direction, from, to).next();
        // Many long members may share an end. If one is left, it is the outermost or the next further in,
        // whichever way they are being removed. To search past all that have gone would take quadratic time.
        if lost.len() >= END_BYTES {
            let at = layout::member(self.header.id, lost);
            let (end, [inner_from, inner_to]) = match direction {
                Direction::Up => (&self.header.lowest, [&at, &to]),
                Direction::Down => (&self.header.highest, [&from, &at]),
            };
            let is_at_end = |record: Option<_>| record.map(start).as_ref() == Some(end);
            if is_at_end(keys.store.first_unless_removed(direction, &from, &to))
                || is_at_end(first(inner_from, inner_to))
            {
                return end.clone();
            }
        }
        start(first(&from, &to).expect("it has a member"))
    }

    /// The storage keys between which a range's stored entries lie, unless it can have none.
    fn stored_bounds(&self, from: &[u8], to: &[u8]) -> Option<[Key; 2]> {
        if self.is_inline() {
            return None;
        }
        let Collection { id, lowest, highest, .. } = &self.header;
        let [mut from, mut to] = [from, to].map(Key::from_slice);
        if from.first() == Some(&BY_SCORE) && !lowest.is_empty() {
            from = from.max(Key::from_slice(lowest));
            to = to.min(layout::end_of(highest).into());
        }
        (from < to).then(|| [from, to].map(|subkey| layout::member(*id, &subkey)))
    }
}

/// The revision that the next write will get, so no other collection ever has it, even after a restore.
fn new_id(keys: &Keyspace) -> u64 {
    let revision = keys.meta.revision + 1;
    if matches!(keys.counts, Counts::Stale) { revision | SPECULATIVE_ID } else { revision }
}

/// Replaces `target` with a copy of what `source` holds, which must exist, with its deadline.
pub fn copy(keys: &mut Keyspace, source: Slot, target: Slot) -> Result<(), Refusal> {
    let (value, deadline) =
        (source.value().cloned().expect("the source exists"), source.deadline());
    let (Value::Collection(header), Some(_)) = (&value, slot::members_id(&value)) else {
        return keys.put(target, value, deadline).map(drop);
    };
    let original = Members::open(keys, source.db, &source.key, &[header.r#type()])?;
    let mut edits = BTreeMap::new();
    original.visit(keys, Direction::Up, [b"", &[u8::MAX]], |subkey, value| {
        edits.insert(subkey, Some(value));
        ControlFlow::Continue(())
    })?;
    keys.admit(&target, slot::size(&target.key, &value), DataLimit::Applies)?;
    let mut copy = Members::replacing(target, header.r#type());
    copy.header = Collection { id: 0, ..Collection::clone(header) };
    copy.spill(keys, edits);
    keys.write_record(
        copy.slot,
        Value::Collection(copy.header.into()),
        deadline,
        Vec::new(),
        false,
    );
    Ok(())
}
