//! Exactly once: a session keeps the reply to each request until its owner says that it is done.
//!
//! A request's id is a session, a sequence number, and `done_below`. Say that request 8 comes with
//! `done_below` 7. If a reply to 8 is kept, that is the answer. If not, it runs, its reply is kept, and
//! those below 7 are dropped. A late copy of 6 is then refused, as nobody can tell whether it ran.
//!
//! Sessions have no lease, so an outage costs them nothing. They are evicted only for room, and a
//! request in an evicted session is refused, never run afresh.

use std::cmp::Reverse;

use bytes::Bytes;
use nxkv_proto::state::{Meta, Session};
use prost::Message;

use crate::{
    command::{Outcomes, Refusal, RequestId},
    limits::SESSION_BYTES_MAX,
    storage::{
        Counts, decode,
        layout::{self, REPLIES, SESSIONS},
        overlay::Overlay,
    },
};

/// The table of sessions and their kept replies.
pub struct SessionTable<'a> {
    store: Overlay<'a>,
    now_ms: u64,
    opened: &'a mut u64,
    count: &'a mut u32,
    reply_bytes: &'a mut u64,
}

/// Whether a request has run before.
pub enum Seen {
    Before(Outcomes),
    /// Run it, and give the session back to [`SessionTable::keep`].
    Never(Session),
}

/// What a kept reply counts against the limit.
pub fn size(reply: &[u8]) -> u64 {
    reply.len() as u64 + 128
}

impl<'a> SessionTable<'a> {
    pub fn new(store: Overlay<'a>, meta: &'a mut Meta) -> Self {
        let Meta { now_ms, sessions_opened: opened, sessions: count, reply_bytes, .. } = meta;
        Self { store, now_ms: *now_ms, opened, count, reply_bytes }
    }

    /// The counter makes a repeated open harmless, as it opens another session and cannot bring back an
    /// evicted one. The random number keeps an id from meaning anything to another cluster.
    pub fn open(&mut self, nonce: u64, user: u64) -> u64 {
        loop {
            *self.opened += 1;
            let id = nonce.wrapping_add(*self.opened);
            if id != 0 && self.store.get(&layout::session(id)).is_none() {
                let session = Session { used_ms: self.now_ms, user, ..Session::default() };
                self.store.store(&layout::session(id), &session);
                *self.count += 1;
                return id;
            }
        }
    }

    /// Another user's session is as good as unknown: its kept replies hold that user's values.
    pub fn look_up(&self, id: RequestId, user: u64) -> Result<Seen, Refusal> {
        let session = self.store.fetch::<Session>(&layout::session(id.session));
        let session = session.filter(|it| it.user == user).ok_or(Refusal::SessionExpired)?;
        if id.sequence < session.done_below.max(id.done_below) {
            return Err(Refusal::StaleRequest);
        }
        let kept = self.store.fetch(&layout::reply(id.session, id.sequence));
        Ok(kept.map_or(Seen::Never(session), Seen::Before))
    }

    /// Keeps the outcomes of a request that has just run, and drops those that its caller is done with.
    pub fn keep(&mut self, id: RequestId, mut session: Session, outcomes: &Outcomes) {
        if id.done_below > session.done_below {
            let [from, to] =
                [session.done_below, id.done_below].map(|n| layout::reply(id.session, n));
            let freed = self.forget(self.store.range(&from, &to).collect());
            // A caller who used a node's own session inside that node's batch has changed it meanwhile.
            session.reply_bytes = session.reply_bytes.saturating_sub(freed);
            session.done_below = id.done_below;
        }
        let reply = Bytes::from(outcomes.encode_to_vec());
        session.reply_bytes += size(&reply);
        session.used_ms = self.now_ms;
        *self.reply_bytes += size(&reply);
        self.store.write(&layout::reply(id.session, id.sequence), Some(reply));
        self.store.store(&layout::session(id.session), &session);
    }

    /// Makes room, for many at once so that the table is seldom read through: the least recently used
    /// go if there are too many, and the largest if they keep too much.
    pub fn evict_excess(&mut self, sessions_max: u32) {
        if *self.count > sessions_max {
            for id in self.ids_by(|session| session.used_ms).take(sessions_max as usize / 8) {
                self.evict(id);
            }
        }
        if *self.reply_bytes > SESSION_BYTES_MAX {
            for id in self.ids_by(|session| Reverse(session.reply_bytes)) {
                self.evict(id);
                if *self.reply_bytes <= SESSION_BYTES_MAX / 8 * 7 {
                    break;
                }
            }
        }
    }

    fn ids_by<K: Ord>(&self, order: impl Fn(Session) -> K) -> std::vec::IntoIter<u64> {
        let mut sessions = self.store.all(&[SESSIONS]);
        sessions.sort_by_cached_key(|(_, session)| order(decode(session.clone())));
        let ids: Vec<_> = sessions.iter().map(|(stored, _)| layout::last_number(stored)).collect();
        ids.into_iter()
    }

    fn evict(&mut self, id: u64) {
        self.forget(self.store.all(&layout::join(&[&[REPLIES], &id.to_be_bytes()])));
        self.store.erase(&layout::session(id));
        Counts::Exact.lower(self.count, 1);
    }

    fn forget(&mut self, replies: Vec<(Bytes, Bytes)>) -> u64 {
        let freed = replies.iter().map(|(_, reply)| size(reply)).sum();
        Counts::Exact.lower(self.reply_bytes, freed);
        replies.into_iter().for_each(|(stored, _)| self.store.erase(&stored));
        freed
    }
}
