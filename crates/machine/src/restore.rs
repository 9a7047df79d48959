//! What a restore changes.

use bytes::Bytes;
use nxkv_proto::state::Meta;
use prost::Message;

use crate::{
    command::User,
    storage::{
        decode,
        layout::{AWAITED, META, POSITIONS, QUEUES, REPLIES, SESSIONS, USERS, WAITERS},
    },
};

/// A record of a backup as the restored cluster holds it; `None` if it is dropped.
///
/// Sessions and waiters belong to the old cluster. Revisions go on from the wall clock's microseconds:
/// no cluster makes a change every microsecond, so that is past every token that the old one, or an
/// earlier restore, has handed out. It stays below 2^53 until the year 2255.
///
/// Users stay, but not their replaced tokens, whose time may have run out long ago.
pub fn restored(key: &[u8], value: Bytes, unix_us: u64) -> Option<Bytes> {
    match *key.first()? {
        SESSIONS | REPLIES | QUEUES | WAITERS | POSITIONS | AWAITED => None,
        USERS => Some(User { old_tokens: Vec::new(), ..decode(value) }.encode_to_vec().into()),
        META => {
            let old: Meta = decode(value);
            let new = Meta {
                revision: old.revision.max(unix_us),
                sessions: 0,
                reply_bytes: 0,
                waiters: 0,
                leases: Vec::new(),
                reservations: Vec::new(),
                last_node_id: 0,
                old_token_until_ms: None,
                ..old
            };
            Some(new.encode_to_vec().into())
        }
        _ => Some(value),
    }
}
