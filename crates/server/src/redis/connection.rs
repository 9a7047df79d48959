//! One client's requests, from its socket to their replies.
//!
//! Whatever has arrived forms a batch, and one batch is in flight at a time, so a retry inside the node
//! cannot reorder a pipeline. Within a batch, neighbours of one kind go together: transactions share a
//! commit, and so do programs.

use std::{collections::VecDeque, io, pin::pin};

use futures::future::poll_immediate;
use nxkv_machine::CheckedTxn;
use nxkv_redis::{
    Glob, Lock, Parser, Program, Protocol, ProtocolError, Reading, Session, Value, Work,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::{spawn_blocking, unconstrained},
    time::Instant,
};

use super::{
    Front, failure,
    programs::Verdict,
    socket::{Filled, Socket},
};
use crate::{
    budget,
    error::{Error, Reason},
    limits::{BATCH_BYTES, REDIS_BATCH_COMMANDS, REDIS_BYTES_FREE, WAIT},
    node::{Attempt, Claim, Node, Order},
};

pub struct Connection<S> {
    front: Front,
    node: Node,
    socket: Socket<S>,
    parser: Parser,
    session: Session,
    /// The batch's work that has not been begun.
    work: VecDeque<Work>,
    /// The name and protocol of each of the batch's commands that has not been answered.
    unanswered: VecDeque<(&'static str, Protocol)>,
    began: Instant,
    /// Once a command has waited out its limit, so has all that came behind it. That fails with this
    /// error, until the client has sent nothing more for a moment.
    outage: Option<Error>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    pub(super) fn new(front: Front, socket: Socket<S>, session: Session) -> Self {
        Self {
            node: front.host.node.clone(),
            front,
            socket,
            parser: Parser::default(),
            session,
            work: VecDeque::new(),
            unanswered: VecDeque::new(),
            began: Instant::now(),
            outage: None,
        }
    }

    pub async fn serve(mut self) -> io::Result<()> {
        let stopping = self.node.stopping().child_token();
        let mut stopped = pin!(stopping.cancelled());
        let farewell = loop {
            let gathered = self.gather();
            self.socket.other_bytes = self.session.held_bytes() + self.parser.held_bytes();
            self.answer_batch().await?;
            match gathered {
                Err(error) => break Some(Value::err(format!("Protocol error: {error}"))),
                _ if self.session.is_closed() || stopping.is_cancelled() => break None,
                Ok(Gathered::Some) => continue,
                Ok(Gathered::All) => {}
            }
            let mut fill = pin!(self.socket.fill());
            // Unconstrained, or tokio's fairness could make a socket with input look empty.
            let filled = match poll_immediate(unconstrained(&mut fill)).await {
                Some(filled) => filled?,
                None => {
                    self.outage = None;
                    tokio::select! {
                        biased;
                        filled = fill => filled?,
                        () = &mut stopped => Filled::End,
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

    /// Makes a batch of what is in the input.
    fn gather(&mut self) -> Result<Gathered, ProtocolError> {
        let (mut weight, input_bytes) = (0, self.socket.input.len());
        while weight < REDIS_BATCH_COMMANDS
            && input_bytes - self.socket.input.len() < BATCH_BYTES
            && !self.session.is_unsettled()
            && !self.session.is_closed()
        {
            let request =
                self.parser.next(&mut self.socket.input, self.session.is_authenticated())?;
            let Some(request) = request else { return Ok(Gathered::All) };
            let action = self.session.accept(request);
            weight += action.weight;
            self.unanswered.push_back((action.command, self.session.protocol()));
            self.work.push_back(action.work);
        }
        Ok(Gathered::Some)
    }

    async fn answer_batch(&mut self) -> io::Result<()> {
        self.began = Instant::now();
        self.note_lateness();
        // Otherwise a pipeline of SET NX and release scripts would need a commit for each command.
        if self.work.len() > 1 && self.work.iter().any(|work| matches!(work, Work::Program(_))) {
            self.work = self.work.drain(..).map(Work::fold).collect();
        }
        while let Some(work) = self.work.pop_front() {
            match (work, &self.outage) {
                (Work::Reply(value), _) => self.reply(value),
                (_, Some(outage)) => self.reply(failure(outage)),
                (Work::Txn(txn, reading), _) => self.transactions(txn, reading).await?,
                (Work::Program(program), _) => self.programs(program).await?,
                (Work::Keys { db, glob }, _) => {
                    let keys = keys(&self.node, db, glob).await;
                    self.conclude(keys);
                }
                (Work::Lock(lock), _) => self.lock(lock).await?,
            }
            self.flush_if_full().await?;
            self.note_lateness();
        }
        self.socket.flush().await
    }

    /// A command's wait limit counts from its arrival, or from the reply to the one before it. If this
    /// node has been stalled for longer, the client may have given up on all that it has sent.
    fn note_lateness(&mut self) {
        if self.outage.is_none() && self.node.arrival().elapsed() >= WAIT {
            self.outage = Some(Error::late());
        }
    }

    /// Runs a transaction and those that follow it.
    async fn transactions(&mut self, txn: CheckedTxn, reading: Reading) -> io::Result<()> {
        // A reply that is known already, such as MULTI's, only needs to keep its place.
        let (mut txns, mut places) = (vec![txn], vec![Ok(reading)]);
        loop {
            match self.work.pop_front() {
                Some(Work::Txn(txn, reading)) => {
                    txns.push(txn);
                    places.push(Ok(reading));
                }
                Some(Work::Reply(value)) => places.push(Err(value)),
                Some(other) => break self.work.push_front(other),
                None => break,
            }
        }
        let node = self.node.clone();
        let mut outcomes = node.execute(txns, Order::AsGiven, node.arrival() + WAIT);
        for place in places {
            match place {
                Err(known) => self.reply(known),
                Ok(reading) => {
                    if outcomes.is_between_rounds() {
                        outcomes.deadline = node.arrival() + WAIT;
                    }
                    let (_, outcome) =
                        outcomes.next().await.expect("one result for each transaction");
                    self.conclude(outcome.map(|outcome| reading.reply(&outcome)));
                }
            }
            self.flush_if_full().await?;
        }
        Ok(())
    }

    /// Runs a program and those that follow it. Any that do not fit in its round go back in the batch.
    async fn programs(&mut self, program: Program) -> io::Result<()> {
        let (mut programs, arrival) = (vec![program], self.node.arrival());
        while let Some(Work::Program(next)) =
            self.work.pop_front_if(|work| matches!(work, Work::Program(_)))
        {
            programs.push(next);
        }
        let mut answer = self.front.quick.run(programs, arrival).await?;
        if let Verdict::TooSlow = answer.verdict {
            self.socket.flush().await?;
            answer = self.front.slow.run(answer.programs, arrival).await?;
        }
        let unanswered = self.unanswered.len();
        match answer.verdict {
            Verdict::Replies(replies) => replies.into_iter().for_each(|reply| self.reply(reply)),
            Verdict::Failed(count, error) => {
                (0..count).for_each(|_| self.conclude(Err(error.clone())))
            }
            Verdict::TooSlow => unreachable!("the slow lane turns nothing away"),
        }
        let rest = answer.programs.into_iter().skip(unanswered - self.unanswered.len());
        rest.rev().for_each(|program| self.work.push_front(Work::Program(program)));
        Ok(())
    }

    async fn lock(&mut self, Lock { db, key, owner, ttl_ms, wait }: Lock) -> io::Result<()> {
        self.socket.flush().await?;
        let claim = Claim { db, key, owner, ttl_ms };
        // A client that has closed its sending side may have gone, or may be waiting for this reply.
        let gone = async {
            self.socket.hung_up().await;
            self.outage = Some(Error::unavailable("the client hung up during a wait for a lock"));
        };
        let attempt = self.node.acquire(claim, wait, self.node.arrival() + WAIT, gone).await;
        self.conclude(attempt.map(|attempt| match attempt {
            Attempt::Granted { token } => Value::Integer(token as i64),
            Attempt::Busy { .. } => Value::Null,
        }));
        // The lock's time is running.
        self.socket.flush().await
    }

    fn conclude(&mut self, result: Result<Value, Error>) {
        let reply = result.unwrap_or_else(|error| {
            if error.reason == Reason::Unavailable {
                self.outage = Some(Error::unavailable("a request before it could not be served"));
            }
            failure(&error)
        });
        self.reply(reply);
    }

    /// Answers the oldest unanswered command.
    fn reply(&mut self, mut value: Value) {
        let (command, mut protocol) = self.unanswered.pop_front().expect("a command is unanswered");
        if self.unanswered.is_empty() {
            value = self.session.settle(value);
            protocol = self.session.protocol();
        }
        value.encode(protocol, &mut self.socket.output);
        self.node.metrics().request("redis", command, self.began.elapsed());
    }

    async fn flush_if_full(&mut self) -> io::Result<()> {
        if self.socket.output.len() >= REDIS_BYTES_FREE / 4 {
            self.socket.flush().await
        } else {
            Ok(())
        }
    }
}

/// How much of the input a batch took.
enum Gathered {
    /// Every whole request.
    All,
    Some,
}

async fn keys(node: &Node, db: u32, glob: Box<Glob>) -> Result<Value, Error> {
    let listing = node.list(db, glob.prefix(), true, false, Node::deadline()).await?;
    let matching = spawn_blocking(move || {
        let keys = listing.items.into_iter().map(|item| item.key);
        Value::Array(keys.filter(|key| glob.matches(key)).map(Value::Bulk).collect())
    });
    matching.await.map_err(|_| Error::stopping())
}
