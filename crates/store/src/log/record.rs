//! One fact in the log. Replaying the records in order gives back the vote and the entries.
//!
//! ```text
//! crc32 of the rest: u32 | body length: u32 | kind: u8 | body
//! ```
//!
//! Each has its own checksum, so that an entry read back long after startup is still checked.

use bytes::{Buf, BufMut, Bytes};
use nxkv_proto::raft as pb;
use prost::Message;

use crate::{Entry, LogId, Vote, codec};

const HEADER_BYTES: usize = 9;

const ENTRY: u8 = 1;
const VOTE: u8 = 2;
const TRUNCATE: u8 = 3;
const PURGE: u8 = 4;
const SEAL: u8 = 5;
const MARK: u8 = 6;
const COMMIT: u8 = 7;

/// One change to the log. A frame holds any number.
pub(super) enum LogRecord {
    Entry(Entry),
    Vote(Vote),
    /// Entries from this index on are void.
    Truncate {
        from: u64,
    },
    Purge(Purge),
    /// The entries up to this one, all of which come before this record, are committed.
    Commit(LogId),
    /// The segment ends here, and the next one exists.
    Seal,
    /// Says only that the frames before it were synced.
    Mark,
}

/// The point up to which entries have been dropped.
#[derive(Clone, Copy)]
pub(super) struct Purge {
    pub through: LogId,
    /// The oldest segment that is still needed. It tells a removed segment from a lost one.
    pub keep_segment: u32,
}

impl LogRecord {
    /// How many bytes `encode` writes for this entry.
    pub fn entry_bytes(entry: &Entry) -> usize {
        HEADER_BYTES + codec::encode_entry(entry).encoded_len()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        fn put(message: impl Message, out: &mut Vec<u8>) {
            message.encode(out).expect("a Vec grows as needed");
        }

        let start = out.len();
        out.put_bytes(0, HEADER_BYTES);
        let kind = match self {
            Self::Entry(entry) => {
                put(codec::encode_entry(entry), out);
                ENTRY
            }
            Self::Vote(vote) => {
                put(codec::encode_vote(vote), out);
                VOTE
            }
            Self::Truncate { from } => {
                out.put_u64_le(*from);
                TRUNCATE
            }
            Self::Purge(purge) => {
                out.put_u32_le(purge.keep_segment);
                put(codec::encode_log_id(&purge.through), out);
                PURGE
            }
            Self::Commit(id) => {
                put(codec::encode_log_id(id), out);
                COMMIT
            }
            Self::Seal => SEAL,
            Self::Mark => MARK,
        };
        let record = &mut out[start..];
        let length = (record.len() - HEADER_BYTES) as u32;
        record[4..8].copy_from_slice(&length.to_le_bytes());
        record[8] = kind;
        let crc = crc32fast::hash(&record[4..]);
        record[..4].copy_from_slice(&crc.to_le_bytes());
    }

    /// Takes one record off the front of `bytes`. `None` if no whole, intact one is there.
    pub fn decode(bytes: &mut Bytes) -> Option<Self> {
        let mut header = bytes.get(..HEADER_BYTES)?;
        let (crc, length, kind) = (header.get_u32_le(), header.get_u32_le(), header.get_u8());
        let end = HEADER_BYTES + length as usize;
        if crc32fast::hash(bytes.get(4..end)?) != crc {
            return None;
        }
        let mut body = bytes.split_to(end).split_off(HEADER_BYTES);
        Some(match kind {
            ENTRY => Self::Entry(codec::decode_entry(pb::LogEntry::decode(body).ok()?).ok()?),
            VOTE => Self::Vote(codec::decode_vote(pb::Vote::decode(body).ok()?)),
            TRUNCATE => Self::Truncate { from: body.try_get_u64_le().ok()? },
            PURGE => Self::Purge(Purge {
                keep_segment: body.try_get_u32_le().ok()?,
                through: codec::decode_log_id(pb::LogId::decode(body).ok()?),
            }),
            COMMIT => Self::Commit(codec::decode_log_id(pb::LogId::decode(body).ok()?)),
            SEAL => Self::Seal,
            MARK => Self::Mark,
            _ => return None,
        })
    }
}
