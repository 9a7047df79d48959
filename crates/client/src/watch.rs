//! Watches that resume by themselves.
//!
//! Each response says up to which revision all events have been sent, so a broken stream is opened
//! again, on any node, from the revision after. The initial state has no such marks. It is gathered
//! whole before the caller sees any of it, and asked for again if the stream breaks meanwhile.

use std::{collections::VecDeque, sync::Arc};

use tokio::time::{Instant, timeout};
use tonic::Streaming;

use crate::{
    Client, Error, ErrorKind, Event, Outcome, Result,
    connection::Connection,
    limits,
    limits::WATCH_SILENCE_MAX,
    proto::{WatchRequest, WatchResponse},
    retry::{Effect, Retry},
    txn::bytes,
};

/// A watch that is yet to start.
#[derive(Clone, Debug)]
#[must_use = "call start or start_with_state"]
pub struct Watch {
    client: Client,
    request: WatchRequest,
}

/// The changes to a key or prefix, in revision order, with none missed or repeated.
pub struct Watcher {
    /// Its `from_revision` is the first that has not been received.
    watch: Watch,
    /// The cluster whose changes it has been sent.
    cluster_id: u64,
    feed: Option<Feed>,
    received: VecDeque<Event>,
}

/// A stream from one node.
struct Feed {
    connection: Arc<Connection>,
    responses: Streaming<WatchResponse>,
}

impl Client {
    /// A watch on one key.
    pub fn watch(&self, key: impl AsRef<[u8]>) -> Watch {
        let request = WatchRequest { key: bytes(key), db: self.db, ..Default::default() };
        Watch { client: self.clone(), request }
    }

    /// A watch on every key with a prefix.
    pub fn watch_prefix(&self, prefix: impl AsRef<[u8]>) -> Watch {
        let mut watch = self.watch(prefix);
        watch.request.prefix = true;
        watch
    }
}

impl Watch {
    /// Starts at this revision instead of now. The first is 1, and 0 means now.
    pub fn from_revision(mut self, revision: u64) -> Self {
        self.request.from_revision = revision;
        self
    }

    /// Starts the watch. No change made after this returns is missed.
    pub async fn start(self) -> Result<Watcher> {
        let (feed, first) = self.open().await?;
        Ok(Watcher::new(self, feed, first))
    }

    /// Returns the present keys, as put events in key order, and a watcher of all later changes.
    pub async fn start_with_state(mut self) -> Result<(Vec<Event>, Watcher)> {
        self.request.initial_state = true;
        let deadline = Instant::now() + self.client.timeout;
        'again: loop {
            let (mut feed, mut response) = self.open().await?;
            let mut state = Vec::new();
            while response.initial {
                state.append(&mut response.events);
                response = match self.next_of(&mut feed).await {
                    Ok(response) => response,
                    Err(error) if Instant::now() >= deadline => return Err(error),
                    Err(error) => {
                        self.leave(&feed, &error);
                        continue 'again;
                    }
                };
            }
            self.request.initial_state = false;
            return Ok((state, Watcher::new(self, feed, response)));
        }
    }

    /// Opens a stream, and reads its first response.
    async fn open(&self) -> Result<(Feed, WatchResponse)> {
        limits::check_key(&self.request.key)?;
        let mut retry = Retry::new(&self.client, Effect::Read);
        let gone = match retry.run(|attempt| Feed::open(attempt.connection, &self.request)).await {
            Err(error) if error.kind() == ErrorKind::HistoryGone => error,
            opened => return opened,
        };
        // Each node has a history of its own, which a restart or a snapshot cuts short.
        let router = &self.client.router;
        for target in router.targets() {
            if let Ok((connection, _)) =
                Connection::open(target.clone(), Arc::downgrade(router) as _).await
                && router.check(&connection).is_ok()
                && let Ok(Ok(opened)) =
                    timeout(WATCH_SILENCE_MAX, Feed::open(connection, &self.request)).await
            {
                return Ok(opened);
            }
        }
        Err(gone)
    }

    /// A feed's next response, unless the client has left its cluster.
    async fn next_of(&self, feed: &mut Feed) -> Result<WatchResponse> {
        let response = feed.next().await?;
        self.client.router.check(&feed.connection).map(|()| response)
    }

    fn leave(&self, feed: &Feed, error: &Error) {
        if error.kind() == ErrorKind::Unavailable {
            self.client.router.abandon(&feed.connection);
        }
    }
}

impl Watcher {
    fn new(watch: Watch, feed: Feed, first: WatchResponse) -> Self {
        let cluster_id = feed.connection.cluster_id;
        let mut watcher = Self { watch, cluster_id, feed: Some(feed), received: VecDeque::new() };
        watcher.receive(first);
        watcher
    }

    /// Waits for the next event. Dropping the future loses none.
    ///
    /// It fails with [`ErrorKind::HistoryGone`] rather than skip an event, and with
    /// [`ErrorKind::Unavailable`] if no node has served it for the client's timeout. Calling it
    /// again then tries again from the same place.
    pub async fn next(&mut self) -> Result<Event> {
        loop {
            if let Some(event) = self.received.pop_front() {
                return Ok(event);
            }
            self.fetch().await?;
        }
    }

    /// As [`next`](Self::next), but returns every event that has arrived, at least one.
    pub async fn next_batch(&mut self) -> Result<Vec<Event>> {
        while self.received.is_empty() {
            self.fetch().await?;
        }
        Ok(self.received.drain(..).collect())
    }

    /// The revision from which another watch would go on where this one is.
    pub fn resume_revision(&self) -> u64 {
        self.received.front().map_or(self.watch.request.from_revision, |event| event.revision)
    }

    async fn fetch(&mut self) -> Result<()> {
        if let Some(feed) = &mut self.feed {
            match self.watch.next_of(feed).await {
                Ok(response) => self.receive(response),
                Err(error) => {
                    self.watch.leave(feed, &error);
                    self.feed = None;
                }
            }
        } else {
            let (feed, first) = self.watch.open().await?;
            if feed.connection.cluster_id != self.cluster_id {
                let message =
                    "the cluster was replaced by a restored one, which has another history";
                return Err(Error::not_applied(ErrorKind::HistoryGone, message));
            }
            self.feed = Some(feed);
            self.receive(first);
        }
        Ok(())
    }

    fn receive(&mut self, response: WatchResponse) {
        let last = response.events.last().map_or(0, |event| event.revision).max(response.revision);
        let from = &mut self.watch.request.from_revision;
        *from = (last + 1).max(*from);
        self.received.extend(response.events);
    }
}

impl Feed {
    async fn open(
        connection: Arc<Connection>,
        request: &WatchRequest,
    ) -> Result<(Self, WatchResponse)> {
        let response = connection.watch().watch(connection.request(request.clone())).await;
        let mut feed = Self { responses: connection.reply(response)?, connection };
        let first = feed.next().await?;
        Ok((feed, first))
    }

    async fn next(&mut self) -> Result<WatchResponse> {
        let target = &self.connection.target;
        let message = timeout(WATCH_SILENCE_MAX, self.responses.message()).await;
        (message.map_or_else(|_| Err(target.silent()), |message| target.message(message)))
            .map_err(|error| error.with_outcome(Outcome::NotApplied))
    }
}
