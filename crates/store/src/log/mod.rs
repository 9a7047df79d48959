//! The Raft log: a write-ahead log of entries, votes, truncations and purge points.
//!
//! An append returns as soon as its entries are readable, and reports back once the [`writer`] has
//! synced them. Every other change returns only when it is durable. The commit point is stored
//! lazily. It lets a restart replay the log a little at a time, where Raft would otherwise load all of it
//! at the first commit.
//!
//! Appends that arrive during one sync share the next. Here 8 and 9 come while 7 is being synced:
//!
//! ```text
//! append(7) append(8) append(9)     each is in the index, and readable, at once
//!     |         \       /
//!     v          v     v            the queue; thread `nxkv-log` takes all of it each time
//! | header | 7 | 8 9 commit(7) | zeros ...      a segment, of frames: one write and one sync each
//! ```
//!
//! Written bytes never change: a truncation or a purge is one more record. At a start, [`recovery`]
//! reads all the records in order to make the [`index`] again. It drops a torn last frame, which
//! nobody was told of, and refuses damage anywhere else.

mod index;
mod record;
mod recovery;
mod segment;
mod writer;

use std::{
    fmt::Debug,
    io,
    ops::{Bound, Range, RangeBounds},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use openraft::{
    LogIdOptionExt, RaftLogReader,
    storage::{IOFlushed, LogState, RaftLogStorage},
    type_config::TypeConfigExt,
};

use self::{
    index::LogIndex,
    record::{LogRecord, Purge},
    segment::Segment,
    writer::{LogWriter, WriterShared},
};
use crate::{
    Entry, LogId, Platform, StoreListener, Thread, Threads, Types, Vote,
    disk::Disk,
    error::{Context, Error, Result},
    limits::Limits,
};

/// A handle on the log. Any number may read; only Raft's own may write.
#[derive(Clone)]
pub struct Log(Arc<OpenLog>);

/// What the handles share. Dropping it stops the writer's thread.
struct OpenLog {
    shared: Arc<WriterShared>,
    limits: Limits,
    appended_bytes: AtomicU64,
    threads: Threads,
    /// Taken only by `drop`.
    writer: Option<Box<dyn Thread>>,
}

impl Log {
    /// Opens the log that continues a snapshot, which reaches to `snapshot`.
    pub(crate) fn open(
        platform: &Platform,
        dir: &Path,
        snapshot: Option<LogId>,
        observer: Arc<dyn StoreListener>,
    ) -> Result<Self> {
        let (shared, mut writer) = recover(platform, dir, snapshot)?;
        // A snapshot can be ahead of the log: it was installed just before a crash, or holds
        // entries that the others had committed before this node synced them.
        let behind = |id: &LogId| shared.index.lock().span().end <= id.index;
        if let Some(through) = snapshot.filter(behind) {
            writer.write(vec![purge(through)])?;
        }
        let appended_bytes = shared.index.lock().bytes_from(snapshot.next_index()).into();
        let (limits, threads) = (platform.limits, platform.threads.clone());
        let writer = threads.start("nxkv-log", || move || writer.step(&*observer));
        let writer = Some(writer.cannot("start a thread for", dir)?);
        Ok(Self(Arc::new(OpenLog { shared, limits, appended_bytes, threads, writer })))
    }

    /// Whether the log has no vote, entry or purge point.
    pub fn is_empty(&self) -> bool {
        let index = self.0.shared.index.lock();
        index.vote.is_none() && index.purge.is_none() && index.span().is_empty()
    }

    /// A count of entry bytes that only rises. It starts at those that follow the snapshot.
    pub fn appended_bytes(&self) -> u64 {
        self.0.appended_bytes.load(Ordering::Relaxed)
    }

    /// The highest index that can be purged while keeping `bytes` of entries. It may lie beyond
    /// the snapshot, which Raft never purges past.
    pub fn index_keeping(&self, bytes: u64) -> Option<u64> {
        self.0.shared.index.lock().index_keeping(bytes)
    }

    /// The size of the entries that the log holds in a range.
    pub fn entry_bytes(&self, range: Range<u64>) -> u64 {
        let index = self.0.shared.index.lock();
        index.bytes_from(range.start).saturating_sub(index.bytes_from(range.end))
    }

    /// The size of the segments in use, zeros included.
    pub fn disk_bytes(&self) -> u64 {
        let index = self.0.shared.index.lock();
        index.segments.values().map(|segment| segment.size_bytes as u64).sum()
    }

    /// The last stored commit point; 0 if there is none.
    pub(crate) fn committed_index(&self) -> u64 {
        self.0.shared.index.lock().committed.map_or(0, |id| id.index)
    }

    /// Checks that no segment in use has been deleted or replaced. It blocks.
    pub(crate) fn check_files(&self) -> Result<()> {
        let index = &self.0.shared.index;
        let segments: Vec<_> = index.lock().segments.values().cloned().collect();
        segments.iter().try_for_each(|segment| match segment.check_file() {
            // It was purged meanwhile. A segment leaves the index before its file is removed.
            Err(_) if !index.lock().segments.contains_key(&segment.number) => Ok(()),
            checked => checked,
        })
    }

    async fn read(&self, range: Range<u64>, bytes_max: u64) -> io::Result<Vec<Entry>> {
        let plan = self.0.shared.index.lock().plan(range, bytes_max);
        if plan.needs_disk() {
            return Ok(self.0.threads.blocking(|| plan.read()).await??);
        }
        Ok(plan.read()?)
    }

    /// Waits until the writer's queue is within its bound.
    async fn wait_for_capacity(&self) {
        loop {
            let taken = self.0.shared.taken.notified();
            {
                let queue = self.0.shared.queue.lock();
                if queue.bytes < self.0.limits.queue_bytes || queue.failure.is_some() {
                    return;
                }
            }
            taken.await;
        }
    }

    fn submit(
        &self,
        records: impl IntoIterator<Item = LogRecord>,
        bytes: usize,
        callback: IOFlushed<Types>,
    ) -> io::Result<()> {
        let mut queue = self.0.shared.queue.lock();
        if let Some(failure) = &queue.failure {
            return Err(io::Error::other(failure.clone()));
        }
        queue.records.extend(records);
        queue.callbacks.push(callback);
        queue.bytes += bytes;
        drop(queue);
        self.0.writer.iter().for_each(|writer| writer.wake());
        Ok(())
    }

    async fn write_durably(&self, record: LogRecord) -> io::Result<()> {
        let (sender, synced) = Types::oneshot();
        self.submit([record], 0, IOFlushed::signal(sender))?;
        synced.await.map_err(|_| io::Error::other("the log's writer has stopped"))?
    }
}

impl Drop for OpenLog {
    fn drop(&mut self) {
        self.shared.queue.lock().closed = true;
        self.writer.take().into_iter().for_each(Thread::join);
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, u64::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, self.0.limits.replication_bytes).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.shared.index.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (end, last_purged_log_id) = {
            let index = self.0.shared.index.lock();
            (index.span().end, index.purged())
        };
        let last = self.read(end.saturating_sub(1)..end, 0).await?.pop();
        let last_log_id = last.map(|entry| entry.log_id).or(last_purged_log_id);
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write_durably(LogRecord::Vote(*vote)).await
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.0.shared.queue.lock().committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        let pending = self.0.shared.queue.lock().committed;
        Ok(pending.or(self.0.shared.index.lock().committed))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        self.wait_for_capacity().await;
        let (mut records, mut total_bytes) = (Vec::new(), 0);
        let mut index = self.0.shared.index.lock();
        for entry in entries {
            let bytes = LogRecord::entry_bytes(&entry);
            if !index.push(entry.clone(), bytes) {
                let id = entry.log_id;
                return Err(io::Error::other(format!("entry {id} does not follow the log's last")));
            }
            records.push(LogRecord::Entry(entry));
            total_bytes += bytes;
        }
        drop(index);
        self.0.appended_bytes.fetch_add(total_bytes as u64, Ordering::Relaxed);
        self.submit(records, total_bytes, callback)
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        tracing::debug!(from = last.next_index(), "truncating the log");
        self.write_durably(LogRecord::Truncate { from: last.next_index() }).await
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.write_durably(purge(through)).await
    }
}

pub(crate) fn exists(dir: &Path) -> Result<bool> {
    Ok(dir.exists() && !segment::numbers(dir)?.is_empty())
}

/// Makes an empty log.
pub(crate) fn create(disk: &Disk, limits: &Limits, dir: &Path) -> Result<()> {
    disk.create_dir(dir)?;
    disk.settle(dir)?;
    Segment::create(disk, limits, dir, segment::FIRST).map(drop)
}

/// Makes a log that has a vote, and starts after a snapshot.
pub(crate) fn create_after(
    platform: &Platform,
    dir: &Path,
    vote: Vote,
    snapshot: LogId,
) -> Result<()> {
    create(&platform.disk, &platform.limits, dir)?;
    let (_, mut writer) = recover(platform, dir, None)?;
    writer.write(vec![LogRecord::Vote(vote), purge(snapshot)]).map(drop)
}

/// The entries that follow a snapshot, in a log that is not open and is left unchanged.
pub(crate) struct Replay {
    index: LogIndex,
    limits: Limits,
    next: u64,
}

impl Replay {
    pub fn open(dir: &Path, limits: Limits, snapshot: Option<LogId>) -> Result<Self> {
        let index = recovery::read(dir, false)?.index;
        check_continues(&index, dir, snapshot)?;
        Ok(Self { index, limits, next: snapshot.next_index() })
    }

    pub fn remaining_bytes(&self) -> u64 {
        self.index.bytes_from(self.next)
    }

    /// Empty at the end.
    pub fn next_batch(&mut self) -> Result<Vec<Entry>> {
        let entries = self.index.plan(self.next..u64::MAX, self.limits.replication_bytes).read()?;
        self.next = entries.last().map_or(self.next, |last| last.log_id.index + 1);
        Ok(entries)
    }
}

fn recover(
    platform: &Platform,
    dir: &Path,
    snapshot: Option<LogId>,
) -> Result<(Arc<WriterShared>, LogWriter)> {
    let recovered = recovery::read(dir, true)?;
    check_continues(&recovered.index, dir, snapshot)?;
    recovered.repair(&platform.disk, dir)?;
    let shared =
        Arc::new(WriterShared { index: recovered.index.into(), ..WriterShared::default() });
    let tail = (recovered.active, recovered.end);
    Ok((shared.clone(), LogWriter::new(platform.clone(), dir.to_owned(), shared, tail)))
}

/// Checks that a log and a snapshot make one history, with nothing lost between them.
fn check_continues(index: &LogIndex, dir: &Path, snapshot: Option<LogId>) -> Result<()> {
    if let Some(purged) = index.purged().filter(|purged| purged.index >= snapshot.next_index()) {
        let detail = format!(
            "it starts after entry {}, but the snapshot that reached there is missing",
            purged.index
        );
        return Err(Error::damaged(dir, detail));
    }
    if snapshot.is_some() && index.vote.is_none() {
        return Err(Error::damaged(dir, "it has no vote, though there is a snapshot"));
    }
    Ok(())
}

/// The writer fills in which segments this frees.
fn purge(through: LogId) -> LogRecord {
    LogRecord::Purge(Purge { through, keep_segment: segment::FIRST })
}
