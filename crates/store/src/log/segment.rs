//! One file of the log: a header, then frames, then zeros.
//!
//! ```text
//! header: "NXKV.LOG" | version: u32 | number: u32 | size: u32 | salt: u64 | crc32: u32
//! frame:  length: u32 | check: u64 | records
//! ```
//!
//! A frame is one write and one sync. The file is filled with zeros beforehand, so that the sync
//! has no size or extent to commit. Only a segment's last frame runs past that size.
//!
//! A frame's check hashes its length and its offset with the segment's random salt. So bytes that
//! merely look like a frame, such as a stored value that holds a copy of the log, never pass.

use std::{
    hash::{BuildHasher, RandomState},
    path::{Path, PathBuf},
};

use bytes::{Buf, BufMut};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    disk::{self, Disk, File},
    error::{Error, Result},
    limits::{Limits, WRITE_BYTES_MAX},
    presence::{Sample, check_named},
};

pub(super) const FIRST: u32 = 1;
pub(super) const HEADER_BYTES: usize = 32;
pub(super) const FRAME_HEADER_BYTES: usize = 12;

const MAGIC: &[u8; 8] = b"NXKV.LOG";
const VERSION: u32 = 1;

/// One file of the log.
pub(super) struct Segment {
    pub number: u32,
    pub file: File,
    /// How much was filled with zeros.
    pub size_bytes: usize,
    salt: u64,
    /// The header of the last frame, or of the segment while it has none.
    latest: Mutex<Sample>,
}

impl Segment {
    /// Makes an empty segment, durably.
    pub fn create(disk: &Disk, limits: &Limits, dir: &Path, number: u32) -> Result<Self> {
        let doubled = limits.segment_bytes_min << (number - FIRST).min(10);
        let size_bytes = doubled.min(limits.segment_bytes_max);
        let mut header = MAGIC.to_vec();
        header.put_u32_le(VERSION);
        header.put_u32_le(number);
        header.put_u32_le(size_bytes as u32);
        header.put_u64_le(RandomState::new().hash_one(number));
        header.put_u32_le(crc32fast::hash(&header));

        let path = path(dir, number);
        let mut staged = disk.stage(&path)?;
        staged.append(&header)?;
        let zeros = vec![0; WRITE_BYTES_MAX.min(size_bytes)];
        for offset in (HEADER_BYTES..size_bytes).step_by(zeros.len()) {
            staged.append(&zeros[..zeros.len().min(size_bytes - offset)])?;
        }
        staged.commit(&path)?;
        Self::open(dir, number, true)
    }

    pub fn open(dir: &Path, number: u32, writable: bool) -> Result<Self> {
        let path = path(dir, number);
        let file = File::open(&path, writable)?;
        let file_bytes = file.size_bytes()? as usize;
        let header = file.read(0, HEADER_BYTES.min(file_bytes))?;
        let checked = header.split_last_chunk().filter(|(fields, crc)| {
            header.len() == HEADER_BYTES && crc32fast::hash(fields) == u32::from_le_bytes(**crc)
        });
        let Some(mut fields) = checked.and_then(|(fields, _)| fields.strip_prefix(MAGIC)) else {
            return Err(Error::damaged(&path, "its header does not match its checksum"));
        };
        let version = fields.get_u32_le();
        if version != VERSION {
            return Err(Error::Newer { path, found: version, known: VERSION });
        }
        if fields.get_u32_le() != number {
            return Err(Error::damaged(&path, "it is another segment under this one's name"));
        }
        let size_bytes = fields.get_u32_le() as usize;
        if file_bytes < size_bytes {
            let detail = format!("it is cut short, to {file_bytes} of {size_bytes} bytes");
            return Err(Error::damaged(&path, detail));
        }
        let salt = fields.get_u64_le();
        let latest = Mutex::new(Sample { offset: 0, bytes: header });
        Ok(Self { number, file, size_bytes, salt, latest })
    }

    /// Takes note of a frame that is in the file.
    pub fn note_frame(&self, offset: usize, frame: &[u8]) {
        let mut latest = self.latest.lock();
        latest.offset = offset as u64;
        frame[..FRAME_HEADER_BYTES].clone_into(&mut latest.bytes);
    }

    /// Checks that the segment's name leads to this file, and that its last frame is still there.
    pub fn check_file(&self) -> Result<()> {
        check_named(&self.file, &self.file.path)?;
        let latest = self.latest.lock().clone();
        latest.check(&self.file, &self.file.path)
    }

    /// Fills in the header of a frame that will be written at `offset`.
    pub fn finish_frame(&self, offset: usize, frame: &mut [u8]) {
        let length = u32::try_from(frame.len() - FRAME_HEADER_BYTES).expect("the queue is bounded");
        let mut header = &mut frame[..FRAME_HEADER_BYTES];
        header.put_u32_le(length);
        header.put_u64_le(self.check(offset, length));
    }

    /// The length of the records of the frame that starts at `offset` in the file, if one does.
    pub fn frame_at(&self, contents: &[u8], offset: usize) -> Option<usize> {
        let mut header = contents.get(offset..offset + FRAME_HEADER_BYTES)?;
        let length = header.get_u32_le();
        (length > 0 && header.get_u64_le() == self.check(offset, length)).then_some(length as usize)
    }

    fn check(&self, offset: usize, length: u32) -> u64 {
        let place = (offset as u64) << 32 | u64::from(length);
        xxh3_64_with_seed(&place.to_le_bytes(), self.salt)
    }
}

pub(super) fn path(dir: &Path, number: u32) -> PathBuf {
    dir.join(format!("{number:010}.log"))
}

/// The numbers of the segments in a directory, in order.
pub(super) fn numbers(dir: &Path) -> Result<Vec<u32>> {
    let number = |path: &PathBuf| path.file_name()?.to_str()?.strip_suffix(".log")?.parse().ok();
    Ok(disk::list(dir)?.iter().filter_map(number).collect())
}
