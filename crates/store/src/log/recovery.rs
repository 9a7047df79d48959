//! Reading the log at startup, and telling a torn tail from damage.
//!
//! A frame is written only once the one before it is synced. So a bad frame with any frame after it
//! was once whole, and may have been acknowledged: that is damage, and the node must not start. A
//! bad frame with none after it is taken for the write that the crash cut short, and is dropped.

use std::{ops::Range, path::Path, sync::Arc};

use bytes::Bytes;

use super::{
    index::{LogIndex, RecordLocation},
    record::LogRecord,
    segment::{self, FRAME_HEADER_BYTES, HEADER_BYTES, Segment},
};
use crate::{
    disk::Disk,
    error::{Error, Result},
    progress::ProgressLog,
};

/// What reading the segments at a start has found.
pub(super) struct Recovered {
    pub index: LogIndex,
    /// The segment in which the log ends, and where.
    pub active: Arc<Segment>,
    pub end: usize,
    /// How many bytes of a torn write follow.
    torn_bytes: usize,
    last_frame: Option<(Arc<Segment>, Range<usize>)>,
    /// Segments that were prepared but never used.
    spares: Vec<u32>,
}

/// Replays the log without changing it.
pub(super) fn read(dir: &Path, writable: bool) -> Result<Recovered> {
    let numbers = segment::numbers(dir)?;
    let missing = |number| Error::damaged(dir, format!("segment {number} is missing"));
    let first = *numbers.first().ok_or_else(|| Error::damaged(dir, "it holds no segments"))?;
    let mut index = LogIndex::default();
    let mut last_frame = None;
    let mut number = first;
    let mut progress = ProgressLog::new("reading the log");
    let (active, end, torn_bytes) = loop {
        if numbers.binary_search(&number).is_err() {
            return Err(missing(number));
        }
        progress.report((number - first).into(), numbers.len() as u64);
        let segment = Arc::new(Segment::open(dir, number, writable)?);
        index.segments.insert(number, segment.clone());
        let contents = contents(&segment)?;
        let (mut end, mut sealed) = (HEADER_BYTES, false);
        while !sealed && let Some((records, frame_end)) = frame(&segment, &contents, end) {
            sealed = matches!(records.last(), Some((LogRecord::Seal, _)));
            replay(&mut index, &segment, records)?;
            segment.note_frame(end, &contents[end..]);
            last_frame = Some((segment.clone(), end..frame_end));
            end = frame_end;
        }
        // Cached entries would keep the whole of `contents` alive.
        index.trim_cache(0);
        if !sealed {
            let torn_bytes = used_bytes(&contents[end..]);
            if has_frame(&segment, &contents, end + 1..end + torn_bytes) {
                return Err(damaged_at(&segment, end));
            }
            break (segment, end, torn_bytes);
        }
        number += 1;
    };

    let spares: Vec<_> = numbers.into_iter().filter(|&number| number > active.number).collect();
    for &number in &spares {
        let spare = Segment::open(dir, number, false)?;
        let contents = contents(&spare)?;
        if has_frame(&spare, &contents, HEADER_BYTES..used_bytes(&contents)) {
            return Err(damaged_at(&active, end));
        }
    }
    if index.keep_segment() < first {
        return Err(missing(first - 1));
    }
    Ok(Recovered { index, active, end, torn_bytes, last_frame, spares })
}

impl Recovered {
    /// Makes what was read durable, and the log ready for more.
    pub fn repair(&self, disk: &Disk, dir: &Path) -> Result<()> {
        disk.settle(dir)?;
        // The last frame may be only in the page cache. If its sync failed, the kernel has even
        // marked it clean, so syncing again is not enough.
        if let Some((segment, frame)) = &self.last_frame {
            let bytes = segment.file.read(frame.start as u64, frame.len())?;
            disk.write(&segment.file, frame.start as u64, &bytes)?;
            disk.sync(&segment.file)?;
        }
        if self.torn_bytes > 0 {
            let file = &self.active.file;
            tracing::warn!(path = ?file.path, bytes = self.torn_bytes, "dropping a torn log write");
            disk.write(file, self.end as u64, &vec![0; self.torn_bytes])?;
            disk.sync(file)?;
        }
        self.spares.iter().try_for_each(|&number| disk.remove(&segment::path(dir, number)))
    }
}

type FrameRecords = Vec<(LogRecord, Range<usize>)>;

/// The records of the frame at `offset` and where it ends, if all of it is intact.
fn frame(segment: &Segment, contents: &Bytes, offset: usize) -> Option<(FrameRecords, usize)> {
    let start = offset + FRAME_HEADER_BYTES;
    let end = start + segment.frame_at(contents, offset)?;
    let mut rest = contents.slice_ref(contents.get(start..end)?);
    let mut records = Vec::new();
    while !rest.is_empty() {
        let start = end - rest.len();
        records.push((LogRecord::decode(&mut rest)?, start..end - rest.len()));
    }
    Some((records, end))
}

fn replay(index: &mut LogIndex, segment: &Segment, records: FrameRecords) -> Result<()> {
    for (record, bytes) in records {
        if let LogRecord::Entry(entry) = &record
            && !index.push(entry.clone(), bytes.len())
        {
            let detail = format!("entry {} is out of order", entry.log_id.index);
            return Err(Error::damaged(&segment.file.path, detail));
        }
        index.written(
            &record,
            RecordLocation { segment: segment.number, offset: bytes.start as u32 },
        );
    }
    Ok(())
}

fn contents(segment: &Segment) -> Result<Bytes> {
    Ok(segment.file.read(0, segment.file.size_bytes()? as usize)?.into())
}

/// The length without trailing zeros.
fn used_bytes(bytes: &[u8]) -> usize {
    const ZEROS: [u8; 4096] = [0; 4096];
    let blank = bytes.rchunks_exact(ZEROS.len()).take_while(|page| **page == ZEROS).count();
    let rest = &bytes[..bytes.len() - blank * ZEROS.len()];
    rest.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
}

fn has_frame(segment: &Segment, contents: &[u8], mut offsets: Range<usize>) -> bool {
    offsets.any(|offset| segment.frame_at(contents, offset).is_some())
}

fn damaged_at(segment: &Segment, offset: usize) -> Error {
    let detail = format!("the frame at byte {offset} is unreadable, and later writes follow it");
    Error::damaged(&segment.file.path, detail)
}
