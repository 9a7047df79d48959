//! A watch's responses as bytes, in which all watchers share one copy of a large event.
//!
//! tonic would encode each message into a buffer of its stream, and keep that. But protobuf fields can
//! be joined as they are, so a response here is a list of pieces:
//!
//! ```text
//! | gRPC's prefix, small events | a large event | small events, the revision |
//!   this watcher's                shared          this watcher's
//! ```
//!
//! A shared event counts against the memory budget once, until the last watcher's socket has taken it.

use std::{
    collections::HashMap,
    mem,
    sync::{Arc, Weak},
};

use bytes::{BufMut, Bytes};
use nxkv_proto::v1::{Event, WatchResponse};
use parking_lot::Mutex;
use prost::{Message, encoding::message};

use super::admission::held_until_sent;
use crate::{
    budget::{MemoryBudget, MemoryPermit},
    limits::CALL_BYTES_FREE,
};

const EVENTS_TAG: u32 = 1;
/// A flag for compression, and the message's length.
pub const PREFIX_BYTES: usize = 5;

/// The large events that are on their way to some watcher, by revision.
#[derive(Clone)]
pub struct SharedEvents {
    budget: MemoryBudget,
    sending: Arc<Mutex<HashMap<u64, Weak<SharedEvent>>>>,
}

struct SharedEvent {
    /// The event, encoded as one field of a response.
    field: Vec<u8>,
    revision: u64,
    listed_in: SharedEvents,
    _permit: MemoryPermit,
}

struct SharedPiece(Arc<SharedEvent>);

/// One response.
pub struct Frames {
    /// The first has the whole prefix. The last is the watcher's own, and is not empty.
    pub pieces: Vec<Bytes>,
    pub bytes: usize,
    /// The part of `bytes` that it shares with no other watcher.
    pub own_bytes: usize,
}

fn prefix(message_bytes: usize) -> Vec<u8> {
    let mut prefix = vec![0];
    prefix.put_u32(message_bytes as u32);
    prefix
}

impl Frames {
    /// A response that shares nothing.
    pub fn whole(response: &WatchResponse) -> Self {
        let mut piece = prefix(response.encoded_len());
        piece.reserve_exact(response.encoded_len());
        response.encode(&mut piece).expect("a vector grows");
        Self { bytes: piece.len(), own_bytes: piece.len(), pieces: vec![piece.into()] }
    }

    /// The pieces, which keep `held` until they are all in the socket.
    pub fn holding(mut self, held: impl Send + 'static) -> Vec<Bytes> {
        let last = self.pieces.pop().map(|last| held_until_sent(last, held));
        self.pieces.extend(last);
        self.pieces
    }
}

impl SharedEvents {
    pub fn new(budget: MemoryBudget) -> Self {
        Self { budget, sending: Arc::default() }
    }

    /// The response with these events, which have their own revisions, up to `revision`. `None` if
    /// there is no memory for a large one.
    pub fn frames(&self, events: &[Event], revision: u64) -> Option<Frames> {
        let field_bytes = |event| message::encoded_len(EVENTS_TAG, event);
        let end = WatchResponse { revision, ..WatchResponse::default() };
        let message_bytes = events.iter().map(field_bytes).sum::<usize>() + end.encoded_len();
        let (mut pieces, mut own, mut shared_bytes) = (Vec::new(), prefix(message_bytes), 0);
        let mut finish = |own: &mut Vec<u8>, shared: Option<Bytes>| {
            let own = Bytes::from(mem::take(own).into_boxed_slice());
            pieces.extend([own].into_iter().chain(shared).filter(|piece| !piece.is_empty()));
        };
        for event in events {
            if field_bytes(event) <= CALL_BYTES_FREE {
                message::encode(EVENTS_TAG, event, &mut own);
            } else {
                shared_bytes += field_bytes(event);
                finish(&mut own, Some(Bytes::from_owner(SharedPiece(self.share(event)?))));
            }
        }
        end.encode(&mut own).expect("a vector grows");
        finish(&mut own, None);
        let bytes = PREFIX_BYTES + message_bytes;
        Some(Frames { pieces, bytes, own_bytes: bytes - shared_bytes })
    }

    fn share(&self, event: &Event) -> Option<Arc<SharedEvent>> {
        let mut sending = self.sending.lock();
        if let Some(shared) = sending.get(&event.revision).and_then(Weak::upgrade) {
            return Some(shared);
        }
        let (bytes, mut permit) = (message::encoded_len(EVENTS_TAG, event), self.budget.permit(0));
        if !permit.hold_reply(bytes) {
            return None;
        }
        let mut field = Vec::with_capacity(bytes);
        message::encode(EVENTS_TAG, event, &mut field);
        let (revision, listed_in) = (event.revision, self.clone());
        let shared = Arc::new(SharedEvent { field, revision, listed_in, _permit: permit });
        sending.insert(revision, Arc::downgrade(&shared));
        Some(shared)
    }
}

impl Drop for SharedEvent {
    fn drop(&mut self) {
        let mut sending = self.listed_in.sending.lock();
        // Another thread may have encoded it anew already.
        if sending.get(&self.revision).is_some_and(|listed| listed.strong_count() == 0) {
            sending.remove(&self.revision);
        }
    }
}

impl AsRef<[u8]> for SharedPiece {
    fn as_ref(&self) -> &[u8] {
        &self.0.field
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::{CLIENT_BYTES_MAX, MIB};

    fn event(revision: u64, value_bytes: usize) -> Event {
        Event { key: "k".into(), value: vec![7; value_bytes].into(), revision, ..Event::default() }
    }

    #[test]
    fn the_pieces_join_up_to_the_ordinary_encoding() {
        let shared = SharedEvents::new(MemoryBudget::new());
        for sizes in [&[][..], &[1], &[MIB], &[1, MIB, MIB, 2, 3, MIB]] {
            let events: Vec<_> = (1..).zip(sizes).map(|(at, &bytes)| event(at, bytes)).collect();
            let frames = shared.frames(&events, 9).unwrap();
            let whole = Frames::whole(&WatchResponse { events, revision: 9, initial: false });
            assert!(frames.pieces.concat() == whole.pieces[0], "{sizes:?}");
            assert!(frames.bytes == whole.bytes && frames.own_bytes < 100);
        }
    }

    #[test]
    fn a_large_event_counts_once_and_only_while_it_is_unsent() {
        let shared = SharedEvents::new(MemoryBudget::new());
        let (first, count) = ([event(1, MIB)], CLIENT_BYTES_MAX / MIB);
        let same: Vec<_> = (0..2 * count).map(|_| shared.frames(&first, 1).unwrap()).collect();
        let others: Vec<_> =
            (2..).map_while(|at| shared.frames(&[event(at, MIB)], at)).take(count).collect();
        assert!((count / 2..count).contains(&others.len()), "{}", others.len());

        drop((same, others));
        assert!(shared.sending.lock().is_empty() && !shared.budget.is_short());
    }
}
