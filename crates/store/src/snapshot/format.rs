//! The snapshot file, which is also the backup file.
//!
//! ```text
//! file:    "NXKVSNAP" | version: u32 | position block | records or packed block... | end block
//! block:   kind: u8 | body length: u32 | crc32 of body: u32 | crc32 of these three: u32 | body
//! records: (key length: varint | value length: varint | key | value)..., in key order
//! packed:  the same as one Zstandard frame, from version 2 and where that is shorter
//! end:     record count: u64 | xxh3 of all earlier bodies: u64
//! ```
//!
//! The version is the feature level of the records, so a release refuses those that it would misread.
//!
//! The checksums catch a changed byte before its block is used. The end block catches whole blocks
//! that are missing, repeated or out of order.

use std::{
    io::{BufReader, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::{Buf, BufMut, Bytes};
use nxkv_machine::level::{LEVEL_2, LEVEL_MAX};
use nxkv_proto::raft as pb;
use prost::{
    Message,
    encoding::{decode_varint, encode_varint},
};
use xxhash_rust::xxh3::Xxh3Default;
use zstd::bulk::{Compressor, Decompressor};

use crate::{
    SnapshotMeta, codec,
    disk::{File, Staged},
    error::{Context, Error, Result},
};

const MAGIC: &[u8; 8] = b"NXKVSNAP";

const BLOCK_HEADER_BYTES: usize = 13;
/// A block ends with the record that takes it past this size.
const BLOCK_BYTES: usize = 256 << 10;
/// A longer body is not packed, which bounds what a short block can unpack to.
const UNPACKED_BYTES_MAX: usize = 8 << 20;
/// The quickest level that codes single bytes too, as random digits need.
const ZSTD_LEVEL: i32 = 1;

const POSITION: u8 = 1;
const RECORDS: u8 = 2;
const END: u8 = 3;
const PACKED: u8 = 4;

/// Writes a snapshot from records that are given in key order.
pub(crate) struct SnapshotWriter {
    staged: Staged,
    /// Room for a header, then the body so far.
    block: Vec<u8>,
    /// Version 1 has none.
    packer: Option<Compressor<'static>>,
    last_key: Vec<u8>,
    count: u64,
    digest: Xxh3Default,
}

impl SnapshotWriter {
    pub fn new(mut staged: Staged, meta: &SnapshotMeta, level: u32) -> Result<Self> {
        staged.append(&[MAGIC.as_slice(), &level.to_le_bytes()].concat())?;
        let block = vec![0; BLOCK_HEADER_BYTES];
        let packer = (level >= LEVEL_2).then(|| Compressor::new(ZSTD_LEVEL)).transpose();
        let packer = packer.cannot("compress", &staged.file.path)?;
        let mut writer = Self {
            staged,
            block,
            packer,
            last_key: Vec::new(),
            count: 0,
            digest: Xxh3Default::new(),
        };
        writer.block.extend(codec::encode_position(meta).encode_to_vec());
        writer.end_block(POSITION)?;
        Ok(writer)
    }

    /// Keys must rise, or the file would not load.
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        assert!(self.count == 0 || self.last_key.as_slice() < key, "a snapshot's keys must rise");
        key.clone_into(&mut self.last_key);
        encode_varint(key.len() as u64, &mut self.block);
        encode_varint(value.len() as u64, &mut self.block);
        self.block.extend_from_slice(key);
        self.block.extend_from_slice(value);
        self.count += 1;
        if self.block.len() >= BLOCK_BYTES { self.end_records() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<Staged> {
        if self.block.len() > BLOCK_HEADER_BYTES {
            self.end_records()?;
        }
        self.block.put_u64_le(self.count);
        self.block.put_u64_le(self.digest.digest());
        self.end_block(END)?;
        Ok(self.staged)
    }

    fn end_records(&mut self) -> Result<()> {
        let body = &self.block[BLOCK_HEADER_BYTES..];
        if let Some(packer) = self.packer.as_mut().filter(|_| body.len() <= UNPACKED_BYTES_MAX) {
            let packed = packer.compress(body).cannot("compress", &self.staged.file.path)?;
            if packed.len() < body.len() {
                self.block.truncate(BLOCK_HEADER_BYTES);
                self.block.extend_from_slice(&packed);
                return self.end_block(PACKED);
            }
        }
        self.end_block(RECORDS)
    }

    fn end_block(&mut self, kind: u8) -> Result<()> {
        let (header, body) = self.block.split_at_mut(BLOCK_HEADER_BYTES);
        let (fields, crc) = header.split_at_mut(BLOCK_HEADER_BYTES - 4);
        let mut rest = &mut *fields;
        rest.put_u8(kind);
        rest.put_u32_le(body.len() as u32);
        rest.put_u32_le(crc32fast::hash(body));
        crc.copy_from_slice(&crc32fast::hash(fields).to_le_bytes());
        self.digest.update(body);
        self.staged.append(&self.block)?;
        self.block.truncate(BLOCK_HEADER_BYTES);
        Ok(())
    }
}

/// Reads and checks a snapshot. It is known to be whole only once `next` has returned `None`.
pub(crate) struct SnapshotReader {
    pub meta: SnapshotMeta,
    pub level: u32,
    /// Only for showing progress, and 0 for a pipe.
    pub size_bytes: u64,
    pub read_bytes: u64,
    path: PathBuf,
    input: BufReader<Box<dyn Read + Send>>,
    unpacker: Decompressor<'static>,
    records: Bytes,
    last_key: Option<Bytes>,
    count: u64,
    digest: Xxh3Default,
}

impl SnapshotReader {
    pub fn new(file: Arc<File>) -> Result<Self> {
        Self::over(file.clone().stream(), &file.path, file.size_bytes()?)
    }

    /// Reads `input` once, in order, so it may be a pipe. `path` names it in errors.
    pub fn over(input: impl Read + Send + 'static, path: &Path, size_bytes: u64) -> Result<Self> {
        let mut reader = Self {
            meta: SnapshotMeta::default(),
            level: 0,
            size_bytes,
            read_bytes: 0,
            path: path.to_owned(),
            input: BufReader::new(Box::new(input)),
            unpacker: Decompressor::new().cannot("read", path)?,
            records: Bytes::new(),
            last_key: None,
            count: 0,
            digest: Xxh3Default::new(),
        };
        if !MAGIC.starts_with(&reader.take_up_to(MAGIC.len())?) {
            return Err(Error::NotSnapshot { path: reader.path });
        }
        match reader.take(4)?.get_u32_le() {
            level @ 1..=LEVEL_MAX => reader.level = level,
            0 => return Err(reader.damaged("it names no format version")),
            found => return Err(Error::Newer { path: reader.path, found, known: LEVEL_MAX }),
        }
        let (kind, body) = reader.block()?;
        let position = pb::Position::decode(body).ok().filter(|_| kind == POSITION);
        reader.meta = position
            .and_then(|position| codec::decode_position(position).ok())
            .ok_or_else(|| reader.damaged("it does not start with a log position"))?;
        Ok(reader)
    }

    pub fn open(path: &Path) -> Result<Self> {
        Self::new(Arc::new(File::open(path, false)?))
    }

    /// The next record. It shares its block's memory, so copy what is to be kept.
    pub fn next(&mut self) -> Result<Option<(Bytes, Bytes)>> {
        while self.records.is_empty() {
            match self.block()? {
                (RECORDS, body) => self.records = body,
                (PACKED, body) if self.level >= LEVEL_2 => self.records = self.unpack(&body)?,
                (END, body) => return self.check_end(&body, Some(self.count)).map(|()| None),
                _ => return Err(self.damaged("a block is out of place")),
            }
        }
        let record = split_record(&mut self.records);
        let (key, value) = record
            .filter(|(key, _)| self.last_key.as_ref().is_none_or(|last| last < key))
            .ok_or_else(|| self.damaged("a record is out of place"))?;
        self.last_key = Some(key.clone());
        self.count += 1;
        Ok(Some((key, value)))
    }

    /// Checks the next block without reading its records, and tells whether more follow. Do not mix it
    /// with [`Self::next`].
    pub fn skim(&mut self) -> Result<bool> {
        match self.block()? {
            (END, body) => self.check_end(&body, None).map(|()| false),
            _ => Ok(true),
        }
    }

    fn unpack(&mut self, body: &[u8]) -> Result<Bytes> {
        let length = zstd::zstd_safe::get_frame_content_size(body).ok().flatten();
        let length = length.filter(|&length| length <= UNPACKED_BYTES_MAX as u64);
        let records = length.and_then(|it| self.unpacker.decompress(body, it as usize).ok());
        records.map(Bytes::from).ok_or_else(|| self.damaged("a block does not decompress"))
    }

    fn check_end(&mut self, body: &[u8], count: Option<u64>) -> Result<()> {
        let has_count = count.is_none_or(|count| body.starts_with(&count.to_le_bytes()));
        if !has_count || body.get(8..) != Some(&self.digest.digest().to_le_bytes()) {
            return Err(self.damaged("its records do not match the digest at its end"));
        }
        if !self.take_up_to(1)?.is_empty() {
            return Err(self.damaged("more bytes follow its end"));
        }
        Ok(())
    }

    fn block(&mut self) -> Result<(u8, Bytes)> {
        let start = self.read_bytes;
        let altered = |reader: &Self| {
            reader.damaged(&format!("the block at byte {start} does not match its checksum"))
        };
        let mut header = self.take(BLOCK_HEADER_BYTES)?;
        let header_crc = crc32fast::hash(&header[..BLOCK_HEADER_BYTES - 4]);
        let (kind, length, body_crc) = (header.get_u8(), header.get_u32_le(), header.get_u32_le());
        if header.get_u32_le() != header_crc {
            return Err(altered(self));
        }
        let body = self.take(length as usize)?;
        if crc32fast::hash(&body) != body_crc {
            return Err(altered(self));
        }
        if kind != END {
            self.digest.update(&body);
        }
        Ok((kind, body))
    }

    fn take(&mut self, length: usize) -> Result<Bytes> {
        let bytes = self.take_up_to(length)?;
        if bytes.len() < length {
            return Err(self.damaged(&format!("it is truncated, at {} bytes", self.read_bytes)));
        }
        Ok(bytes)
    }

    /// Gives fewer bytes only at the end of the input.
    fn take_up_to(&mut self, length: usize) -> Result<Bytes> {
        // The length is the file's own claim, so a large one gets memory only as its bytes arrive.
        let mut bytes = Vec::with_capacity(length.min(8 * BLOCK_BYTES));
        let mut part = self.input.by_ref().take(length as u64);
        self.read_bytes += part.read_to_end(&mut bytes).cannot("read", &self.path)? as u64;
        Ok(bytes.into())
    }

    fn damaged(&self, detail: &str) -> Error {
        Error::damaged(&self.path, detail)
    }
}

fn split_record(records: &mut Bytes) -> Option<(Bytes, Bytes)> {
    let key_bytes = decode_varint(records).ok()? as usize;
    let value_bytes = decode_varint(records).ok()? as usize;
    (key_bytes.checked_add(value_bytes)? <= records.len())
        .then(|| (records.split_to(key_bytes), records.split_to(value_bytes)))
}
