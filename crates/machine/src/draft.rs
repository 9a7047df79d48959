//! The state while it is being changed: a view, and the writes made over it so far.
//!
//! The other modules add the commands to [`Draft`]. This one knows only records and how to take
//! changes back.

use bytes::Bytes;
use nxkv_proto::state::Meta;
use prost::Message;

use crate::{
    command::{Clock, Refusal},
    deadlines::Now,
    layout::{self, META},
    limits::TXN_RECORD_BYTES_MAX,
    report::Report,
    speculation::Journal,
    view::{Key, View, Writes, between, merge},
};

pub(crate) struct Draft<'a> {
    pub view: &'a dyn View,
    pub work: &'a mut Work,
}

/// All of a draft but its view, which a speculation borrows anew for each operation.
#[derive(Default)]
pub(crate) struct Work {
    /// Changed in place; `apply` stores it at the end.
    pub meta: Meta,
    pub writes: Writes,
    pub report: Report,
    /// The process whose batch this is.
    pub origin: u64,
    /// The records loaded from the view and stored so far, even if that was taken back.
    pub record_bytes: usize,
    /// What `record_bytes` was when the present transaction began.
    pub record_bytes_before: usize,
    /// Only in a speculation.
    pub journal: Option<Journal>,
    /// Within [`Draft::atomically`], what `writes` held before each write.
    undo: Option<Vec<(Key, Option<Option<Bytes>>)>>,
}

impl Work {
    /// Starts work at `clock`, or at the state's own time if that is later: time never goes back.
    pub fn new(view: &dyn View, clock: Clock) -> Self {
        let mut meta = stored_meta(view);
        meta.now_ms = meta.now_ms.max(clock.now_ms);
        meta.wall_offset_ms = clock.wall_offset_ms;
        Self { meta, ..Self::default() }
    }

    pub fn over<'a>(&'a mut self, view: &'a dyn View) -> Draft<'a> {
        Draft { view, work: self }
    }
}

pub(crate) fn stored_meta(view: &dyn View) -> Meta {
    view.get(&[META]).map(decode).unwrap_or_default()
}

/// Stores check what they read, so a record that does not decode is a broken invariant.
pub(crate) fn decode<M: Message + Default>(bytes: Bytes) -> M {
    M::decode(bytes).expect("a stored record decodes")
}

impl Draft<'_> {
    pub fn now_ms(&self) -> u64 {
        self.work.meta.now_ms
    }

    pub fn now(&self) -> Now {
        Now::of(&self.work.meta)
    }

    pub fn has_level(&self, level: u32) -> bool {
        self.work.meta.level >= level
    }

    /// Call before each step of a transaction that may load or store a record.
    pub fn afford(&self) -> Result<(), Refusal> {
        let spent = self.work.record_bytes - self.work.record_bytes_before;
        if spent > TXN_RECORD_BYTES_MAX { Err(Refusal::TooMuchData) } else { Ok(()) }
    }

    pub fn raw(&self, key: &[u8]) -> Option<Bytes> {
        self.work.writes.get(key).cloned().unwrap_or_else(|| self.view.get(key))
    }

    pub fn fetch<M: Message + Default>(&self, key: &[u8]) -> Option<M> {
        self.raw(key).map(decode)
    }

    pub fn range(&self, from: &[u8], to: &[u8]) -> impl Iterator<Item = (Bytes, Bytes)> {
        merge(self.view.range(from, to), between(&self.work.writes, from, to))
    }

    /// Every record under `prefix`. For the resident tables, which are bounded.
    pub fn all(&self, prefix: &[u8]) -> Vec<(Bytes, Bytes)> {
        self.range(prefix, &layout::end_of(prefix)).collect()
    }

    pub fn write(&mut self, key: &[u8], value: Option<Bytes>) {
        let key = Key::from_slice(key);
        match &mut self.work.undo {
            Some(undo) => undo.push((key.clone(), self.work.writes.insert(key, value))),
            None => drop(self.work.writes.insert(key, value)),
        }
    }

    pub fn store(&mut self, key: &[u8], message: &impl Message) {
        self.write(key, Some(message.encode_to_vec().into()));
    }

    pub fn erase(&mut self, key: &[u8]) {
        self.write(key, None);
    }

    /// Runs `step`, and takes back all that it did if it is refused.
    pub fn atomically<T>(
        &mut self,
        step: impl FnOnce(&mut Self) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let meta = self.work.meta.clone();
        let (events, wakes) = (self.work.report.events.len(), self.work.report.wakes.len());
        let effects = self.work.journal.as_ref().map(|journal| journal.effects.len());
        let outer = self.work.undo.replace(Vec::new());

        let result = step(self);

        let work = &mut *self.work;
        let undo = std::mem::replace(&mut work.undo, outer).unwrap_or_default();
        if result.is_ok() {
            if let Some(outer) = &mut work.undo {
                outer.extend(undo);
            }
            return result;
        }
        for (key, before) in undo.into_iter().rev() {
            match before {
                Some(value) => work.writes.insert(key, value),
                None => work.writes.remove(&key),
            };
        }
        work.meta = meta;
        work.report.events.truncate(events);
        work.report.wakes.truncate(wakes);
        if let Some((journal, effects)) = work.journal.as_mut().zip(effects) {
            journal.effects.truncate(effects);
        }
        result
    }
}
