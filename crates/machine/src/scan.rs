//! Reading keys in order, a page at a time.

use nxkv_proto::state::Record;

use crate::{
    command::{Item, Op, Page, Refusal, Scan},
    draft::{Draft, decode},
    keys, layout,
    limits::{PAGE_BYTES, PAGE_READ_BYTES},
};

impl Draft<'_> {
    pub fn scan(&mut self, op: &Op, scan: &Scan) -> Result<Page, Refusal> {
        self.depend_on_everything();
        let after = match scan.cursor {
            None => scan.after.clone(),
            Some(0) => None,
            Some(cursor) => Some(self.cursor(cursor).ok_or(Refusal::UnknownCursor)?),
        };
        let space = keys::database(&self.work.meta, op.db).space;
        let first = layout::record(space, &op.key);
        let end = layout::end_of(&first);
        let next = after.map(|after| layout::record(space, &[&after[..], &[0]].concat()));
        let from = next.filter(|next| *next > first).unwrap_or(first);
        if *from >= *end {
            return Ok(Page::default());
        }

        let mut page = Page::default();
        let mut found = Vec::new();
        let (mut page_bytes, mut read_bytes) = (0, 0);
        for (stored, record) in self.range(&from, &end) {
            if found.len() == scan.limit as usize
                || page_bytes >= PAGE_BYTES
                || read_bytes >= PAGE_READ_BYTES
            {
                page.next_after = found.last().map(|(key, _)| Clone::clone(key));
                break;
            }
            read_bytes += record.len();
            page_bytes += stored.len() + if scan.without_values { 0 } else { record.len() };
            found.push((layout::split_record(&stored).1, decode::<Record>(record)));
        }
        self.work.record_bytes += read_bytes;

        for (key, record) in found {
            let live = match keys::is_overdue(&record, self.now_ms()) {
                true => self.load(op.db, &key).record,
                false => Some(record),
            };
            let Some(record) = live else { continue };
            let waiters = self.queue(op.db, &key).waiters;
            let item = keys::item(&record, self.now_ms(), !scan.without_values);
            page.items.push(Item { key, waiters, ..item });
        }
        if let (Some(_), Some(after)) = (scan.cursor, &page.next_after) {
            page.next_cursor = self.save_cursor(op, after);
        }
        Ok(page)
    }
}
