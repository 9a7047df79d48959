//! One client's requests, from its socket to their replies.
//!
//! Whatever has arrived forms a batch, and one batch is in flight at a time, so a retry inside the node
//! cannot reorder a pipeline. Within a batch, neighbours of one kind go together:
//!
//! ```text
//! SET a 1, PING, INCR n,    KEYS *,      EVALSHA .., EVALSHA ..
//! \---- one commit ----/    a listing    \---- one round ----/
//! ```

mod scripts;
mod transactions;
mod waits;

use std::{collections::VecDeque, io, mem, pin::pin, time::Duration};

use futures::future::poll_immediate;
use nxkv_machine::command::Outcome;
use nxkv_redis::{Dispatch, Parser, ProtocolError, RedisSession, ReplySlot, Value};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::unconstrained,
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use self::scripts::is_script;
use super::{
    RedisServer,
    clients::OpenClient,
    failure,
    feed::MessageFeed,
    keys::list_keys,
    login::Login,
    socket::{Filled, Socket},
};
use crate::{
    budget,
    error::{Error, Reason},
    limits::{BATCH_BYTES, REDIS_BATCH_COMMANDS, REDIS_BYTES_FREE, REDIS_IO_BYTES, WAIT},
    node::{Contact, Node},
};

/// One client's connection.
pub struct RedisConnection<S> {
    server: RedisServer,
    node: Node,
    socket: Socket<S>,
    parser: Parser,
    session: RedisSession,
    login: Login,
    client: OpenClient,
    feed: MessageFeed,
    /// The requests of the batch that have not been begun, oldest first.
    batch: VecDeque<(ReplySlot, Dispatch)>,
    /// Set when a command has waited out its limit. The commands behind it have waited as long, and their
    /// client may have given up, so they fail with this error. It is cleared once the input runs dry.
    outage: Option<Error>,
    /// How long the next request may have lain in the socket while the connection waited for turns, or
    /// delivered messages. It counts until the client is sent a reply.
    held_back: Duration,
    /// Cancelled when the client should go to another node.
    closing: CancellationToken,
}

impl<S: AsyncRead + AsyncWrite + Unpin> RedisConnection<S> {
    pub(super) fn new(
        server: RedisServer,
        socket: Socket<S>,
        session: RedisSession,
        login: Login,
        mut client: OpenClient,
        closing: CancellationToken,
    ) -> Self {
        client.publish(&session);
        Self {
            node: server.host.node.clone(),
            server,
            socket,
            parser: Parser::default(),
            session,
            login,
            client,
            feed: MessageFeed::default(),
            batch: VecDeque::new(),
            outage: None,
            held_back: Duration::ZERO,
            closing,
        }
    }

    pub async fn serve(mut self) -> io::Result<()> {
        let mut closed = pin!(self.closing.clone().cancelled_owned());
        let farewell = loop {
            let gathered = self.gather();
            self.socket.release_input();
            self.socket.other_bytes = self.session.held_bytes() + self.parser.held_bytes();
            self.answer_batch().await?;
            match gathered {
                Err(error) => break Some(Value::err(format!("Protocol error: {error}"))),
                _ if self.session.is_closed() => break None,
                Ok(Gathered::Some) => continue,
                // In an outage all that has arrived is answered first, which takes no time.
                _ if self.outage.is_some() || self.socket.has_read_ahead() => {}
                _ if self.closing.is_cancelled() => break None,
                Ok(Gathered::All) => {}
            }
            self.pace_input().await;
            let mut fill = pin!(self.socket.fill());
            // Unconstrained, or tokio's fairness could make a socket with input look empty.
            let filled = match poll_immediate(unconstrained(&mut fill)).await {
                Some(filled) => filled?,
                None => {
                    (self.outage, self.held_back) = (None, Duration::ZERO);
                    tokio::select! {
                        biased;
                        filled = fill => filled?,
                        () = &mut closed => Filled::End,
                        () = self.feed.ready() => Filled::More,
                    }
                }
            };
            match filled {
                Filled::More => {}
                Filled::End => break None,
                Filled::NoRoom => break Some(Value::err(budget::EXHAUSTED)),
            }
        };
        if let Some(error) = farewell {
            error.encode(self.session.protocol(), &mut self.socket.output);
        }
        self.socket.close().await
    }

    /// A large request is read in turns with other bulk work.
    async fn pace_input(&mut self) {
        if self.socket.input.len() >= REDIS_BYTES_FREE / 2 {
            let began = Instant::now();
            self.node.turns().take(REDIS_IO_BYTES).await;
            self.held_back += began.elapsed();
            self.socket.expect(self.parser.announced_bytes());
        }
    }

    /// When the wait limit of the oldest unanswered request began.
    fn arrival(&self) -> Instant {
        self.node.arrival() - self.held_back
    }

    /// Makes a batch of what is in the input.
    fn gather(&mut self) -> Result<Gathered, ProtocolError> {
        let (mut weight, input_bytes) = (0, self.socket.input.len());
        while weight < REDIS_BATCH_COMMANDS
            && input_bytes - self.socket.input.len() < BATCH_BYTES
            && !self.session.has_pending_change()
            && !self.session.is_closed()
        {
            let request =
                self.parser.next(&mut self.socket.input, self.session.is_authenticated())?;
            let Some(request) = request else { return Ok(Gathered::All) };
            let (slot, dispatch) = self.session.accept(request);
            weight += slot.weight;
            self.batch.push_back((slot, dispatch));
        }
        Ok(Gathered::Some)
    }

    async fn answer_batch(&mut self) -> io::Result<()> {
        self.client.begin_batch();
        if self.feed.is_subscribed() {
            self.deliver_messages().await?;
        }
        self.note_lateness();
        if self.batch.len() > 1 && self.batch.iter().any(is_script) {
            let by = self.session.principal();
            let fold = |(slot, dispatch): (_, Dispatch)| (slot, dispatch.fold_into_script_job(by));
            self.batch = self.batch.drain(..).map(fold).collect();
        }
        let mut has_waited = false;
        while let Some((slot, dispatch)) = self.batch.pop_front() {
            // A new wait limit begins only once the client has been sent the outcome of the last.
            let may_wait = self.outage.is_none() && !matches!(dispatch, Dispatch::Reply(_));
            if may_wait && mem::replace(&mut has_waited, true) {
                self.flush().await?;
            }
            match (dispatch, &self.outage) {
                (Dispatch::Reply(value), _) => self.reply(slot, value, None),
                (Dispatch::Reset(value), _) => {
                    self.feed.clear(&mut self.socket);
                    self.reply(slot, value, None);
                    self.login.follow(&self.session, self.node.access());
                }
                (Dispatch::LogIn(words), _) => self.log_in(slot, &words).await,
                (_, Some(outage)) => self.reply(slot, failure(outage), None),
                (Dispatch::Txn(planned), _) => self.transactions(slot, planned).await?,
                (Dispatch::Script(job), _) => self.scripts(slot, job).await?,
                (Dispatch::Keys(listing), _) => {
                    match list_keys(&self.node, self.session.principal(), listing).await {
                        Ok(keys) => self.reply(slot, keys, None),
                        Err(error) => self.fail(slot, &error),
                    }
                }
                (Dispatch::Subscriptions(change), _) => self.subscriptions(slot, change).await?,
                (Dispatch::Pop(pop), _) => self.pop(slot, *pop).await?,
                (Dispatch::Lock(lock), _) => self.lock(slot, lock).await?,
            }
            self.flush_if_full().await?;
            self.note_lateness();
        }
        self.client.publish(&self.session);
        self.flush().await
    }

    /// What was published through this node before a request comes before its reply.
    async fn deliver_messages(&mut self) -> io::Result<()> {
        let began = Instant::now();
        if !self.batch.is_empty() {
            self.node.pubsub().catch_up().await;
        }
        self.feed.deliver(&mut self.socket).await?;
        self.socket.flush().await?;
        self.held_back += began.elapsed();
        Ok(())
    }

    /// A command's wait limit counts from its arrival, or from the reply to the one before it. If this
    /// node has been stalled for longer, the client may have given up on all that it has sent.
    fn note_lateness(&mut self) {
        let arrival = match self.batch.front() {
            // These write nothing, so a subscriber that is slow to read may still send them.
            None | Some((_, Dispatch::Reply(_) | Dispatch::Subscriptions(_))) => {
                self.node.arrival()
            }
            Some(_) => self.arrival(),
        };
        if self.outage.is_none() && arrival.elapsed() >= WAIT {
            self.outage = Some(Error::late());
        }
    }

    fn begin_outage(&mut self) {
        self.outage = Some(Error::unavailable("a request before it could not be served"));
    }

    fn fail(&mut self, slot: ReplySlot, error: &Error) {
        if error.reason == Reason::Unavailable {
            self.begin_outage();
            if *self.node.contact().borrow() > Contact::InTouch {
                self.closing.cancel();
            }
        }
        self.reply(slot, failure(error), None);
    }

    /// Answers the oldest unanswered request. `outcome` is that of its transaction, if it had one.
    fn reply(&mut self, slot: ReplySlot, result: Value, outcome: Option<&Outcome>) {
        self.client.answered(&slot, &self.session);
        let (reply, protocol) = self.session.settle(slot, result, outcome);
        reply.encode(protocol, &mut self.socket.output);
        self.feed.protocol = protocol;
    }

    async fn flush(&mut self) -> io::Result<()> {
        if !self.socket.output.is_empty() {
            self.socket.flush().await?;
            self.held_back = Duration::ZERO;
        }
        Ok(())
    }

    async fn flush_if_full(&mut self) -> io::Result<()> {
        if self.socket.output.len() >= REDIS_IO_BYTES { self.flush().await } else { Ok(()) }
    }
}

/// How much of the input a batch took.
enum Gathered {
    /// Every whole request.
    All,
    Some,
}
