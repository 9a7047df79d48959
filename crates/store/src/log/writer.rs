//! The thread that makes the log durable: one write and one sync for whatever has gathered.
//!
//! Entries, votes, truncations and purges share one queue, so they reach the disk in the order in
//! which Raft issued them. Zeroing the next segment and removing old ones happen on other threads.

use std::{io, mem, path::PathBuf, sync::Arc, time::Instant};

use openraft::storage::IOFlushed;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    index::{LogIndex, RecordLocation},
    record::LogRecord,
    segment::{FRAME_HEADER_BYTES, HEADER_BYTES, Segment},
};
use crate::{
    LogId, Next, Platform, StoreListener, Types,
    error::{Context, Result},
    limits::{FRAME_CAPACITY_BYTES, MARK_AFTER},
    threads::Once,
};

/// What the writer shares with the log's handles.
#[derive(Default)]
pub(super) struct WriterShared {
    pub index: Mutex<LogIndex>,
    pub queue: Mutex<WriteQueue>,
    pub taken: Notify,
}

/// What waits for the next frame.
#[derive(Default)]
pub(super) struct WriteQueue {
    pub records: Vec<LogRecord>,
    pub callbacks: Vec<IOFlushed<Types>>,
    /// Rides at the end of the next frame, and is never worth a frame of its own.
    pub committed: Option<LogId>,
    pub bytes: usize,
    pub closed: bool,
    /// Why the writer stopped. After a failed sync nothing is known of the file, so it is final.
    pub failure: Option<String>,
}

/// The state of the thread that writes and syncs frames.
pub(super) struct LogWriter {
    platform: Platform,
    dir: PathBuf,
    shared: Arc<WriterShared>,
    active: Arc<Segment>,
    end: usize,
    frame: Vec<u8>,
    /// When a mark must follow the last frame. `None` if that was one.
    mark_due: Option<Instant>,
    preparing: Option<Once<Result<Segment>>>,
    removing: Option<Once<Result<()>>>,
}

impl LogWriter {
    pub fn new(
        platform: Platform,
        dir: PathBuf,
        shared: Arc<WriterShared>,
        (active, end): (Arc<Segment>, usize),
    ) -> Self {
        let (frame, preparing, removing) = (Vec::new(), None, None);
        Self { platform, dir, shared, active, end, frame, mark_due: None, preparing, removing }
    }

    /// Writes what has gathered, if anything. It ends once the queue is closed, or the disk fails.
    pub fn step(&mut self, observer: &dyn StoreListener) -> Next {
        let mut queue = self.shared.queue.lock();
        let now = Instant::now();
        if queue.callbacks.is_empty() {
            match self.mark_due {
                None if queue.closed => return Next::Never,
                None => return Next::WhenWoken,
                Some(due) if now < due && !queue.closed => return Next::After(due - now),
                Some(_) => {}
            }
        }
        let mut records = mem::take(&mut queue.records);
        let is_mark = records.is_empty();
        records.extend(queue.committed.take().map(LogRecord::Commit));
        let callbacks = mem::take(&mut queue.callbacks);
        queue.bytes = 0;
        drop(queue);
        self.shared.taken.notify_waiters();

        match self.write(records) {
            Ok(bytes) => {
                let took = now.elapsed();
                self.mark_due = (!is_mark).then(|| now + took + MARK_AFTER);
                callbacks.into_iter().for_each(|callback| callback.io_completed(Ok(())));
                observer.synced(took, bytes);
                Next::Now
            }
            Err(error) => {
                self.fail(error.to_string(), callbacks);
                Next::Never
            }
        }
    }

    /// Writes and syncs one frame, and returns its size.
    pub fn write(&mut self, mut records: Vec<LogRecord>) -> Result<usize> {
        self.complete(&mut records);
        self.frame.clear();
        self.frame.shrink_to(FRAME_CAPACITY_BYTES);
        self.frame.resize(FRAME_HEADER_BYTES, 0);
        let mut offsets = Vec::with_capacity(records.len());
        for record in &records {
            offsets.push((self.end + self.frame.len()) as u32);
            record.encode(&mut self.frame);
        }
        let full = self.end + self.frame.len() >= self.active.size_bytes;
        let next = full.then(|| self.next_segment()).transpose()?;
        if full {
            LogRecord::Seal.encode(&mut self.frame);
        }
        self.active.finish_frame(self.end, &mut self.frame);
        self.platform.disk.write(&self.active.file, self.end as u64, &self.frame)?;
        self.platform.disk.sync(&self.active.file)?;
        self.active.note_frame(self.end, &self.frame);
        self.end += self.frame.len();

        let mut index = self.shared.index.lock();
        for (record, offset) in records.iter().zip(offsets) {
            index.written(record, RecordLocation { segment: self.active.number, offset });
        }
        index.trim_cache(self.platform.limits.tail_cache_bytes);
        if let Some(next) = next {
            (self.active, self.end) = (Arc::new(next), HEADER_BYTES);
            index.segments.insert(self.active.number, self.active.clone());
        }
        drop(index);

        if self.end >= self.active.size_bytes / 4 {
            self.prepare()?;
        }
        self.remove_purged()?;
        Ok(self.frame.len())
    }

    /// Adds to a frame's records what only the writer knows.
    fn complete(&self, records: &mut Vec<LogRecord>) {
        let index = self.shared.index.lock();
        for record in records.iter_mut() {
            if let LogRecord::Purge(purge) = record {
                let needed = index.segment_of(purge.through.index + 1);
                purge.keep_segment = needed.unwrap_or(self.active.number);
            }
        }
        // Each segment restates the vote and the purge point, so that older ones can go.
        if self.end == HEADER_BYTES {
            let restated = [index.vote.map(LogRecord::Vote), index.purge.map(LogRecord::Purge)];
            records.splice(..0, restated.into_iter().flatten());
        }
        if records.is_empty() {
            records.push(LogRecord::Mark);
        }
    }

    fn prepare(&mut self) -> Result<()> {
        if self.preparing.is_none() {
            let (disk, limits, dir) =
                (self.platform.disk.clone(), self.platform.limits, self.dir.clone());
            let number = self.active.number + 1;
            let create = move || Segment::create(&disk, &limits, &dir, number);
            self.preparing = Some(self.spawn("nxkv-log-zero", create)?);
        }
        Ok(())
    }

    fn next_segment(&mut self) -> Result<Segment> {
        self.prepare()?;
        self.preparing.take().expect("a segment is being prepared").join()
    }

    fn remove_purged(&mut self) -> Result<()> {
        if let Some(removing) = self.removing.take_if(|removing| removing.is_finished()) {
            removing.join()?;
        }
        let mut index = self.shared.index.lock();
        let keep = index.keep_segment();
        if self.removing.is_some() || index.segments.range(..keep).next().is_none() {
            return Ok(());
        }
        let kept = index.segments.split_off(&keep);
        let purged = mem::replace(&mut index.segments, kept);
        drop(index);
        // Oldest first and each durably, so that a crash leaves no gap.
        let disk = self.platform.disk.clone();
        let remove = move || purged.into_values().try_for_each(|old| disk.remove(&old.file.path));
        self.removing = Some(self.spawn("nxkv-log-purge", remove)?);
        Ok(())
    }

    fn spawn<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Once<T>> {
        self.platform.threads.once(name, work).cannot("start a thread for", &self.dir)
    }

    fn fail(&self, failure: String, mut callbacks: Vec<IOFlushed<Types>>) {
        tracing::error!("the log takes no more writes: {failure}");
        let mut queue = self.shared.queue.lock();
        callbacks.append(&mut queue.callbacks);
        queue.failure = Some(failure.clone());
        drop(queue);
        self.shared.taken.notify_waiters();
        for callback in callbacks {
            callback.io_completed(Err(io::Error::other(failure.clone())));
        }
    }
}

impl Drop for LogWriter {
    /// Leaves no thread at work in the directory. The next start finishes what they could not.
    fn drop(&mut self) {
        self.preparing.take().map(Once::join);
        self.removing.take().map(Once::join);
    }
}
