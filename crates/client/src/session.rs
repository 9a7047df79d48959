//! Request ids, which make it safe to send a write again.
//!
//! The cluster keeps a write's reply until the session's `done_below` passes its sequence. That is
//! the lowest [`HeldSequence`] that some caller still has, so a call that is given up, or whose future
//! is dropped, holds nothing back.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

use crate::{
    Client, Error, ErrorKind, Result,
    affinity::NO_CLUSTER,
    proto::{OpenSessionRequest, RequestId},
    retry::{Attempt, Effect, Retry},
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

/// One write's number in its session. While it is held, the write may be sent any number of times.
struct HeldSequence {
    session: Arc<Session>,
    sequence: u64,
}

impl Sessions {
    /// Has the next write open a new session, unless one has already replaced that of this write.
    fn expire(&self, held: &HeldSequence) {
        let mut current = self.0.lock();
        if current.get().is_some_and(|session| Arc::ptr_eq(session, &held.session)) {
            *current = Arc::default();
        }
    }
}

impl Client {
    /// Sends a write under one request id until it is answered.
    pub(crate) async fn exactly_once<T, F>(
        &self,
        mut send: impl FnMut(Attempt, RequestId) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut retry = Retry::new(self, Effect::Identified);
        loop {
            let held = self.next_sequence(retry.deadline()).await?;
            let sent = retry.run(|attempt| {
                let sent = held.id_in(attempt.cluster_id).map(|id| send(attempt, id));
                async { sent?.await }
            });
            match sent.await {
                Err(error) if error.kind() == ErrorKind::SessionExpired => {
                    self.sessions.expire(&held);
                    if retry.is_in_doubt() || !retry.pause().await {
                        return Err(error);
                    }
                }
                result => return result,
            }
        }
    }

    async fn next_sequence(&self, deadline: Instant) -> Result<HeldSequence> {
        let current = self.sessions.0.lock().clone();
        let session = match current.get() {
            Some(session) => session,
            None => Box::pin(self.open_session(&current, deadline)).await?,
        };
        let mut sequences = session.sequences.lock();
        sequences.last += 1;
        let sequence = sequences.last;
        sequences.held.insert(sequence);
        Ok(HeldSequence { session: session.clone(), sequence })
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

impl HeldSequence {
    /// The id to send to a node of this cluster. A restored cluster keeps no session, so there the
    /// id would mean nothing.
    fn id_in(&self, cluster_id: u64) -> Result<RequestId> {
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

impl Drop for HeldSequence {
    fn drop(&mut self) {
        self.session.sequences.lock().held.remove(&self.sequence);
    }
}
