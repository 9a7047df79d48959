//! Exactly once: a session keeps the reply to each request until its owner says that it is done.
//!
//! Sessions have no lease, so an outage costs them nothing. They are evicted only for room, and a
//! request in an evicted session is refused, never run afresh.

use std::cmp::Reverse;

use bytes::Bytes;
use nxkv_proto::state::Session;
use prost::Message;

use crate::{
    command::{Outcome, Outcomes, Refusal, RequestId},
    draft::{Draft, decode},
    layout::{self, REPLIES, SESSIONS},
    limits::{SESSION_BYTES_MAX, SESSIONS_MAX},
};

/// What a kept reply counts against the limit.
fn size(reply: &[u8]) -> u64 {
    reply.len() as u64 + 128
}

impl Draft<'_> {
    /// The counter makes a repeated open harmless, as it opens another session and cannot bring back an
    /// evicted one. The random number keeps an id from meaning anything to another cluster.
    pub fn open_session(&mut self, nonce: u64) -> u64 {
        loop {
            self.work.meta.sessions_opened += 1;
            let id = nonce.wrapping_add(self.work.meta.sessions_opened);
            if id != 0 && self.raw(&layout::session(id)).is_none() {
                let session = Session { used_ms: self.now_ms(), ..Session::default() };
                self.store(&layout::session(id), &session);
                self.work.meta.sessions += 1;
                return id;
            }
        }
    }

    /// Runs `request` unless it has run under this id before, and returns its first outcomes.
    pub fn once(
        &mut self,
        id: RequestId,
        request: impl FnOnce(&mut Self) -> Vec<Outcome>,
    ) -> Result<Vec<Outcome>, Refusal> {
        let stored = layout::session(id.session);
        let mut session: Session = self.fetch(&stored).ok_or(Refusal::SessionExpired)?;
        if id.sequence < session.done_below.max(id.done_below) {
            return Err(Refusal::StaleRequest);
        }
        let kept = layout::reply(id.session, id.sequence);
        if let Some(first) = self.fetch::<Outcomes>(&kept) {
            return Ok(first.outcomes);
        }

        let outcomes = Outcomes { outcomes: request(self) };

        if id.done_below > session.done_below {
            let [from, to] =
                [session.done_below, id.done_below].map(|n| layout::reply(id.session, n));
            let freed = self.forget(self.range(&from, &to).collect());
            session.reply_bytes = session.reply_bytes.saturating_sub(freed);
            session.done_below = id.done_below;
        }
        let reply = Bytes::from(outcomes.encode_to_vec());
        session.reply_bytes += size(&reply);
        session.used_ms = self.now_ms();
        self.work.meta.reply_bytes += size(&reply);
        self.write(&kept, Some(reply));
        self.store(&stored, &session);
        Ok(outcomes.outcomes)
    }

    /// Makes room, for many at once so that the table is seldom read through: the least recently used
    /// go if there are too many, and the largest if they keep too much.
    pub fn evict_sessions(&mut self) {
        if self.work.meta.sessions > SESSIONS_MAX {
            for id in self.sessions_by(|session| session.used_ms).take(SESSIONS_MAX as usize / 8) {
                self.evict(id);
            }
        }
        if self.work.meta.reply_bytes > SESSION_BYTES_MAX {
            for id in self.sessions_by(|session| Reverse(session.reply_bytes)) {
                self.evict(id);
                if self.work.meta.reply_bytes <= SESSION_BYTES_MAX / 8 * 7 {
                    break;
                }
            }
        }
    }

    fn sessions_by<K: Ord>(&self, order: impl Fn(Session) -> K) -> std::vec::IntoIter<u64> {
        let mut sessions = self.all(&[SESSIONS]);
        sessions.sort_by_cached_key(|(_, session)| order(decode(session.clone())));
        let ids: Vec<_> = sessions.iter().map(|(stored, _)| layout::last_number(stored)).collect();
        ids.into_iter()
    }

    fn evict(&mut self, id: u64) {
        self.forget(self.all(&layout::join(&[&[REPLIES], &id.to_be_bytes()])));
        self.erase(&layout::session(id));
        self.work.meta.sessions -= 1;
    }

    fn forget(&mut self, replies: Vec<(Bytes, Bytes)>) -> u64 {
        let freed = replies.iter().map(|(_, reply)| size(reply)).sum();
        self.work.meta.reply_bytes -= freed;
        replies.into_iter().for_each(|(stored, _)| self.erase(&stored));
        freed
    }
}
