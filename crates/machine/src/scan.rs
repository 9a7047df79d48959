//! Reading keys in order, a page at a time.

use nxkv_proto::state::Record;

use crate::{
    command::{Item, Listed, Op, Page, Refusal, Scan, Unit, op::Kind},
    draft::{Draft, decode},
    keys, layout,
    level::LEVEL_2,
    limits::{PAGE_BYTES, PAGE_READ_BYTES},
    op,
};

impl Draft<'_> {
    pub fn scan(&mut self, op: &Op, scan: &Scan) -> Result<Page, Refusal> {
        if !self.has_level(LEVEL_2) {
            self.depend_on_everything();
        }
        let after = match scan.cursor {
            None => scan.after.clone(),
            Some(0) => None,
            Some(cursor) => Some(self.cursor(cursor).ok_or(Refusal::UnknownCursor)?),
        };
        let space = keys::database(&self.work.meta, op.db).space;
        let (from, end) = layout::records_in(space, &op.key, after.as_deref(), None);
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
        if let Some(glob) = self.work.journal.as_ref().map(|journal| journal.scan_pattern.clone()) {
            found.retain(|(key, _)| glob.as_ref().is_none_or(|glob| glob.matches(key)));
            let (through, with_values) = (page.next_after.clone(), !scan.without_values);
            let pattern = glob.map_or("*".into(), |glob| glob.source().clone());
            self.guard_range(
                op.db,
                &op.key,
                Listed { after, through, pattern, with_values, ..Listed::default() },
            );
        }

        for (key, record) in found {
            let live = match self.now().is_past(&record) {
                true => self.load(op.db, &key).record,
                false => Some(record),
            };
            let Some(record) = live else { continue };
            let waiters = self.queue(op.db, &key).waiters;
            let item = keys::item(&record, self.now(), !scan.without_values);
            page.items.push(Item { key, waiters, ..item });
        }
        if let (Some(_), Some(after)) = (scan.cursor, &page.next_after) {
            page.next_cursor = self.save_cursor(op.db, after);
            match self.has_level(LEVEL_2) {
                true => {
                    self.repeat_at_commit(&op::new(op.db, after.clone(), Kind::SaveCursor(Unit {})))
                }
                false => self.repeat_at_commit(op),
            }
        }
        Ok(page)
    }
}
