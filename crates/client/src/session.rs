//! Request ids, which make it safe to send a write again.
//!
//! The cluster keeps a write's reply until the session's `done_below` passes its sequence. That is
//! the lowest sequence that some caller still holds a [`Ticket`] for, so a call that is given up, or
//! whose future is dropped, holds nothing back.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

use crate::{
    Client, Error, ErrorKind, Result,
    affinity::NO_CLUSTER,
    proto::{OpenSessionRequest, RequestId},
    retry::{Effect, Retry},
};

/// A client's one session, opened by its first write and replaced if the cluster forgets it.
#[derive(Default)]
pub struct Sessions(Mutex<Arc<OnceCell<Arc<Session>>>>);

struct Session {
    id: u64,
    cluster_id: u64,
    sequences: Mutex<Sequences>,
}

#[derive(Default)]
struct Sequences {
    last: u64,
    held: BTreeSet<u64>,
}

/// The right to send one write, any number of times.
pub struct Ticket {
    session: Arc<Session>,
    sequence: u64,
}

impl Sessions {
    /// Has the next write open a new session, unless one has already replaced the ticket's.
    pub fn expire(&self, ticket: &Ticket) {
        let mut current = self.0.lock();
        if current.get().is_some_and(|session| Arc::ptr_eq(session, &ticket.session)) {
            *current = Arc::default();
        }
    }
}

impl Client {
    pub(crate) async fn ticket(&self, deadline: Instant) -> Result<Ticket> {
        let current = self.sessions.0.lock().clone();
        let session = match current.get() {
            Some(session) => session,
            None => Box::pin(self.open_session(&current, deadline)).await?,
        };
        let mut sequences = session.sequences.lock();
        sequences.last += 1;
        let sequence = sequences.last;
        sequences.held.insert(sequence);
        Ok(Ticket { session: session.clone(), sequence })
    }

    /// Callers take turns attempt by attempt, so each keeps its own deadline. A session that is
    /// opened and never used is no effect of the write, which is why this counts as a read.
    async fn open_session<'a>(
        &self,
        cell: &'a OnceCell<Arc<Session>>,
        deadline: Instant,
    ) -> Result<&'a Arc<Session>> {
        let mut retry = Retry::until(self, Effect::Read, deadline);
        let opened = retry.run(|attempt| {
            cell.get_or_try_init(|| async move {
                let response =
                    attempt.kv().open_session(attempt.timed(OpenSessionRequest {})).await;
                let id = attempt.reply(response)?.session;
                let cluster_id = attempt.cluster_id;
                Ok(Arc::new(Session { id, cluster_id, sequences: Mutex::default() }))
            })
        });
        opened.await
    }
}

impl Ticket {
    /// The id to send to a node of this cluster. A restored cluster numbers its sessions on from the
    /// backup, so there the same id could be another client's, and get that client's replies.
    pub fn id_in(&self, cluster_id: u64) -> Result<RequestId> {
        // A node that is in no cluster refuses the write by itself, and the session lives on.
        if ![self.session.cluster_id, NO_CLUSTER].contains(&cluster_id) {
            let message = "the client's cluster was replaced by a restored one during the write";
            return Err(Error::not_applied(ErrorKind::SessionExpired, message));
        }
        let done_below = self.session.sequences.lock().held.first().copied();
        Ok(RequestId {
            session: self.session.id,
            sequence: self.sequence,
            done_below: done_below.unwrap_or(self.sequence),
        })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.session.sequences.lock().held.remove(&self.sequence);
    }
}
