//! Leader election: a lock whose owner names the leader, and a watch on it.

use std::{ops::Deref, time::Duration};

use bytes::Bytes;

use crate::{
    Client, Error, ErrorKind, Event, EventKind, LockGuard, Result, ValueType, Watcher, lock,
    txn::bytes,
};

/// An election among the processes that use one name. Candidates lead in the order they came.
#[derive(Clone, Debug)]
pub struct Election {
    client: Client,
    key: Bytes,
}

/// Who leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    /// As given to [`Election::campaign`].
    pub name: String,
    /// The fencing token, which rises with each leader.
    pub token: u64,
}

/// The lead, which is a [`LockGuard`]: stop leading when [`lost`](LockGuard::lost) completes.
#[derive(Debug)]
#[must_use = "dropping it resigns"]
pub struct Leadership(LockGuard);

/// Follows who leads.
pub struct Observer {
    election: Election,
    watcher: Option<Watcher>,
    /// `None` before the first report, and after the key has held a collection.
    reported: Option<Option<Leader>>,
}

impl Client {
    /// The election held on the key `name`.
    pub fn election(&self, name: impl AsRef<[u8]>) -> Election {
        Election { client: self.clone(), key: bytes(name) }
    }
}

impl Election {
    /// Waits to be elected under `name`, such as an address. A leader that dies is replaced within
    /// `ttl`.
    pub async fn campaign(&self, name: impl Into<String>, ttl: Duration) -> Result<Leadership> {
        self.client.lock(&self.key, ttl).label(name).acquire().await.map(Leadership)
    }

    /// Who leads now.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        Ok(self.client.get(&self.key).await?.map(|item| Leader::new(&item.value, item.token)))
    }

    /// Follows who leads from now on.
    pub fn observe(&self) -> Observer {
        Observer { election: self.clone(), watcher: None, reported: None }
    }
}

impl Leader {
    fn new(owner: &[u8], token: u64) -> Self {
        Self { name: String::from_utf8_lossy(lock::label(owner)).into_owned(), token }
    }

    fn after(events: &[Event]) -> Result<Option<Self>> {
        match events.last().filter(|event| event.kind() == EventKind::Put) {
            Some(put) if put.r#type() != ValueType::String => {
                let message = "the election's key holds a collection, not a string";
                Err(Error::not_applied(ErrorKind::WrongType, message))
            }
            put => Ok(put.map(|put| Self::new(&put.value, put.token))),
        }
    }
}

impl Leadership {
    /// Hands the lead to the next candidate. False if it had been lost.
    pub async fn resign(self) -> Result<bool> {
        self.0.release().await
    }
}

impl Deref for Leadership {
    type Target = LockGuard;

    fn deref(&self) -> &LockGuard {
        &self.0
    }
}

impl Observer {
    /// Returns who leads: at once the first time, and then when that has changed. Of changes that
    /// arrive together, only the last is reported. After an error it can be called again.
    pub async fn next(&mut self) -> Result<Option<Leader>> {
        loop {
            let events = match &mut self.watcher {
                Some(watcher) => match watcher.next_batch().await {
                    Err(error) if error.kind() == ErrorKind::HistoryGone => {
                        self.watcher = None;
                        continue;
                    }
                    events => events?,
                },
                None => {
                    let Election { client, key } = &self.election;
                    let (state, watcher) = client.watch(key).start_with_state().await?;
                    self.watcher = Some(watcher);
                    state
                }
            };
            let leader = Leader::after(&events).inspect_err(|_| self.reported = None)?;
            if self.reported.as_ref() != Some(&leader) {
                self.reported = Some(leader.clone());
                return Ok(leader);
            }
        }
    }
}
