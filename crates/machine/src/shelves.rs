//! Scripts and scan cursors: what every node must know, but may forget.
//!
//! Each has a bounded table. A note is named after its content, so storing it twice is harmless. A
//! shelf that overflows drops its oldest notes, the unpinned ones first.

use bytes::Bytes;
use nxkv_proto::state::{Note, Shelf};

use crate::{
    command::{Item, LoadScript, Op},
    draft::{Draft, decode},
    layout::{self, CURSORS, SCRIPTS},
    limits::{CURSORS_MAX, SCRIPT_BYTES_MAX, SCRIPTS_MAX},
    view::Key,
};

impl Draft<'_> {
    pub fn script(&self, name: &[u8], with_body: bool) -> Option<Item> {
        let note: Note = self.fetch(&layout::join(&[&[SCRIPTS], name]))?;
        Some(Item { value: if with_body { note.body } else { Bytes::new() }, ..Item::default() })
    }

    /// Tells whether anything changed.
    pub fn load_script(&mut self, op: &Op, script: &LoadScript) -> bool {
        let stored = layout::join(&[&[SCRIPTS], &op.key]);
        if self.fetch::<Note>(&stored).is_some_and(|note| note.pinned || !script.pinned) {
            return false;
        }
        self.repeat_at_commit(op);
        self.shelve(stored, script.body.clone(), script.pinned);
        true
    }

    pub fn flush_scripts(&mut self, op: &Op) {
        self.repeat_at_commit(op);
        for (stored, _) in self.all(&[SCRIPTS]) {
            self.erase(&stored);
        }
        self.work.meta.scripts = None;
    }

    /// The key after which a scan goes on.
    pub fn cursor(&self, cursor: u64) -> Option<Bytes> {
        Some(self.fetch::<Note>(&layout::join(&[&[CURSORS], &cursor.to_be_bytes()]))?.body)
    }

    pub fn save_cursor(&mut self, db: u32, after: &Bytes) -> u64 {
        // Not 0, which ends a scan, and below 2^46: Lua prints only 14 digits of a number.
        let mut cursor = (layout::hash(db, after) >> 18).max(1);
        while self.cursor(cursor).is_some_and(|taken| taken != after) {
            cursor += 1;
        }
        self.shelve(layout::join(&[&[CURSORS], &cursor.to_be_bytes()]), after.clone(), false);
        cursor
    }

    fn shelve(&mut self, stored: Key, body: Bytes, pinned: bool) {
        let table = stored[0];
        let is_new = self.raw(&stored).is_none();
        let shelf = self.shelf(table);
        shelf.added += 1;
        if is_new {
            shelf.notes += 1;
            shelf.bytes += body.len() as u64;
        }
        let order = shelf.added;
        self.store(&stored, &Note { body, pinned, order });

        // Make room for many at once, so that the table is seldom read through.
        let notes_max = if table == SCRIPTS { SCRIPTS_MAX } else { CURSORS_MAX };
        let within = |shelf: &Shelf, eighths: u32| {
            shelf.notes <= notes_max / 8 * eighths
                && shelf.bytes <= SCRIPT_BYTES_MAX / 8 * u64::from(eighths)
        };
        if within(self.shelf(table), 8) {
            return;
        }
        let others = self.all(&[table]).into_iter().filter(|(key, _)| *key != stored[..]);
        let mut notes: Vec<_> = others.map(|(key, note)| (key, decode::<Note>(note))).collect();
        notes.sort_by_key(|(_, note)| (note.pinned, note.order));
        for (key, note) in notes {
            // A pinned note goes only if the shelf is really full.
            let shelf = self.shelf(table);
            if within(shelf, if note.pinned { 8 } else { 7 }) {
                break;
            }
            shelf.notes = shelf.notes.saturating_sub(1);
            shelf.bytes = shelf.bytes.saturating_sub(note.body.len() as u64);
            self.erase(&key);
        }
    }

    fn shelf(&mut self, table: u8) -> &mut Shelf {
        let meta = &mut self.work.meta;
        if table == SCRIPTS { &mut meta.scripts } else { &mut meta.cursors }.get_or_insert_default()
    }
}
