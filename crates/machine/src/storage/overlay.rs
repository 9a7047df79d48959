//! Writes laid over a view, which can be taken back to a savepoint.

use std::cell::Cell;

use bytes::Bytes;
use prost::Message;

use super::{
    decode, layout,
    view::{Direction, Key, View, Writes, between},
};

/// For each write since a savepoint, what the overlay held before it.
type Undo = Vec<(Key, Option<Option<Bytes>>)>;

/// The writes of an overlay. They outlive it, as a speculation borrows its view anew for each operation.
#[derive(Default)]
pub struct Changes {
    pub writes: Writes,
    undo: Option<Undo>,
    /// The records that ranges have stepped over, as these changes remove them, and that [`Overlay::all`] has
    /// gone through. No reply shows that work, so it is counted here.
    pub passed_records: Cell<usize>,
}

/// Must be given back to [`Changes::keep`] or [`Changes::roll_back`], the innermost first.
#[must_use]
pub struct Savepoint(Option<Undo>);

impl Changes {
    pub fn over<'a>(&'a mut self, view: &'a dyn View) -> Overlay<'a> {
        Overlay { view, changes: self }
    }

    pub fn savepoint(&mut self) -> Savepoint {
        Savepoint(self.undo.replace(Vec::new()))
    }

    pub fn keep(&mut self, savepoint: Savepoint) {
        let undo = self.leave(savepoint);
        if let Some(outer) = &mut self.undo {
            outer.extend(undo);
        }
    }

    pub fn roll_back(&mut self, savepoint: Savepoint) {
        for (key, before) in self.leave(savepoint).into_iter().rev() {
            match before {
                Some(value) => self.writes.insert(key, value),
                None => self.writes.remove(&key),
            };
        }
    }

    fn leave(&mut self, Savepoint(outer): Savepoint) -> Undo {
        std::mem::replace(&mut self.undo, outer).expect("a savepoint is open")
    }
}

/// The state as it will be once the changes are stored.
pub struct Overlay<'a> {
    view: &'a dyn View,
    changes: &'a mut Changes,
}

impl Overlay<'_> {
    /// The same overlay, to lend to another part.
    pub fn lend(&mut self) -> Overlay<'_> {
        Overlay { view: self.view, changes: self.changes }
    }

    pub fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.get_counting(key, &mut 0)
    }

    /// Adds to `read_bytes` what had to be read from the view.
    pub fn get_counting(&self, key: &[u8], read_bytes: &mut usize) -> Option<Bytes> {
        match self.changes.writes.get(key) {
            Some(written) => written.clone(),
            None => self.view.get(key).inspect(|value| *read_bytes += value.len()),
        }
    }

    pub fn fetch<M: Message + Default>(&self, key: &[u8]) -> Option<M> {
        self.get(key).map(decode)
    }

    pub fn range(&self, from: &[u8], to: &[u8]) -> impl Iterator<Item = (Bytes, Bytes)> + use<'_> {
        self.range_going(Direction::Up, from, to)
    }

    pub fn range_going(
        &self,
        direction: Direction,
        from: &[u8],
        to: &[u8],
    ) -> impl Iterator<Item = (Bytes, Bytes)> + use<'_> {
        let Changes { writes, passed_records, .. } = &*self.changes;
        let written = direction.through(between(writes, from, Some(to)));
        let written = written.inspect(|(_, value)| {
            passed_records.update(|passed| passed + usize::from(value.is_none()))
        });
        direction.merge(self.view.range_going(direction, from, to), written)
    }

    /// The view's first record in a range, unless the changes remove it. It steps over nothing.
    pub fn first_unless_removed(
        &self,
        direction: Direction,
        from: &[u8],
        to: &[u8],
    ) -> Option<(Bytes, Bytes)> {
        let first = self.view.range_going(direction, from, to).next();
        first.filter(|(key, _)| self.changes.writes.get(&key[..]) != Some(&None))
    }

    /// See [`Changes::passed_records`].
    pub fn take_passed_records(&self) -> usize {
        self.changes.passed_records.take()
    }

    /// Every record under `prefix`. For the resident tables, which are bounded.
    pub fn all(&self, prefix: &[u8]) -> Vec<(Bytes, Bytes)> {
        let records: Vec<_> = self.range(prefix, &layout::end_of(prefix)).collect();
        self.changes.passed_records.update(|passed| passed + records.len());
        records
    }

    pub fn write(&mut self, key: &[u8], value: Option<Bytes>) {
        let key = Key::from_slice(key);
        match &mut self.changes.undo {
            Some(undo) => undo.push((key.clone(), self.changes.writes.insert(key, value))),
            None => drop(self.changes.writes.insert(key, value)),
        }
    }

    pub fn store(&mut self, key: &[u8], message: &impl Message) {
        self.write(key, Some(message.encode_to_vec().into()));
    }

    pub fn erase(&mut self, key: &[u8]) {
        self.write(key, None);
    }
}
