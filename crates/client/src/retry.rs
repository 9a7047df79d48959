//! When to try again, and what to say on giving up.
//!
//! | An attempt ends with | Then |
//! |---|---|
//! | a reply | that is the call's result, whatever came before |
//! | no connection, no answer, or `Unavailable` | choose a node anew and try again |
//! | anything from a cluster that the client has left meanwhile | the same, with the attempt in doubt |
//! | `Overloaded` | pause and try again, unless a lock call has been turned away |
//! | `SessionExpired`, and no earlier attempt is in doubt | try again in a new session |
//! | any other failure, or the deadline | give up |
//!
//! An attempt whose outcome is unknown may still be applied later. So from then on the call's
//! outcome is unknown too, even if every later attempt is plainly refused.

use std::{ops::Deref, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};
use tonic::Request;

use crate::{
    Client, Error, ErrorKind, Outcome, Result,
    connection::Connection,
    limits::{
        ANSWER_MARGIN, ATTEMPT_TIMEOUT, DURATION_MAX, RETRY_PAUSE_MAX, RETRY_PAUSE_MIN,
        RETRY_TIME_MIN,
    },
};

/// What sending a call does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Nothing.
    Read,
    /// The same however often it is sent.
    Idempotent,
    /// A write with a request id, under which every attempt gets the first one's reply.
    Identified,
    /// Something that must not be repeated while an attempt is in doubt.
    Once,
}

/// The attempts of one call.
pub struct Retry<'a> {
    client: &'a Client,
    effect: Effect,
    deadline: Instant,
    /// No attempt times out before this.
    patient_until: Option<Instant>,
    /// The deadline only stops further attempts.
    attempts_end_themselves: bool,
    in_doubt: bool,
    pause: Duration,
}

/// One try on one connection.
pub struct Attempt {
    pub connection: Arc<Connection>,
    /// How long the node has to answer.
    timeout: Duration,
    /// Whether an earlier attempt may have been applied.
    pub in_doubt: bool,
}

impl<'a> Retry<'a> {
    pub fn new(client: &'a Client, effect: Effect) -> Self {
        Self::until(client, effect, Instant::now() + client.timeout)
    }

    pub fn until(client: &'a Client, effect: Effect, deadline: Instant) -> Self {
        Self {
            client,
            effect,
            deadline,
            patient_until: None,
            attempts_end_themselves: false,
            in_doubt: false,
            pause: Duration::ZERO,
        }
    }

    /// For a call that a healthy node may hold until `until`.
    pub fn patient_until(self, until: Instant) -> Self {
        Self { patient_until: Some(until), ..self }
    }

    /// For a call that a healthy node may hold until its deadline.
    pub fn patient(self) -> Self {
        Self { patient_until: Some(self.deadline), ..self }
    }

    /// For a call that has its own way to tell when an attempt is stuck.
    pub fn without_attempt_timeout(self) -> Self {
        Self { attempts_end_themselves: true, ..self.patient() }
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Whether an attempt so far may have been applied.
    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt
    }

    pub async fn run<T, F>(&mut self, mut send: impl FnMut(Attempt) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut earlier: Option<Error> = None;
        loop {
            let error = match timeout_at(self.deadline, self.client.router.connection()).await {
                Ok(Ok(connection)) => match self.attempt(connection, &mut send).await {
                    Ok(reply) => return Ok(reply),
                    Err(error) => error,
                },
                Ok(Err(error)) => error,
                Err(_) => earlier.take().unwrap_or_else(|| {
                    let addresses = self.client.router.addresses();
                    Error::unavailable(Outcome::NotApplied, format!("no answer from {addresses}"))
                }),
            };
            // Only the state machine refuses like this, so it is the write's one real reply.
            if self.effect == Effect::Identified
                && matches!(
                    error.kind(),
                    ErrorKind::NotANumber | ErrorKind::WrongType | ErrorKind::Full
                )
            {
                return Err(error);
            }
            // An expired session proves that this attempt had no effect, and nothing about earlier ones.
            self.in_doubt |= self.effect != Effect::Read
                && error.outcome() == Outcome::Unknown
                && error.kind() != ErrorKind::SessionExpired;
            let is_transient =
                matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Overloaded);
            let may_repeat = !(self.in_doubt && self.effect == Effect::Once);
            if !(is_transient && may_repeat && self.pause().await) {
                let outcome = if self.in_doubt { Outcome::Unknown } else { Outcome::NotApplied };
                return Err(error.with_outcome(outcome));
            }
            earlier = Some(error);
        }
    }

    async fn attempt<T, F>(
        &self,
        connection: Arc<Connection>,
        send: &mut impl FnMut(Attempt) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let now = Instant::now();
        let end = (self.patient_until.unwrap_or(now).max(now) + ATTEMPT_TIMEOUT).min(self.deadline);
        let attempt =
            Attempt { connection: connection.clone(), timeout: end - now, in_doubt: self.in_doubt };
        let end = if self.attempts_end_themselves { now + DURATION_MAX } else { end };
        let router = &self.client.router;
        let in_doubt = |error: Error| error.with_outcome(Outcome::Unknown);
        let sent = async {
            router.check(&connection)?;
            let result = match self.patient_until {
                None => send(attempt).await,
                // Its node may hold it for long, while the cluster that counts could answer.
                Some(_) => tokio::select! {
                    result = send(attempt) => result,
                    left = router.left(&connection) => Err(left),
                },
            };
            router.check(&connection).map_err(in_doubt)?;
            result
        };
        let result = timeout_at(end, sent).await;
        let result = result.unwrap_or_else(|_| Err(connection.target.silent()));
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
            router.abandon(&connection);
        }
        result
    }

    /// Waits before the next attempt, unless there is no time for one. The first retry is at once.
    pub async fn pause(&mut self) -> bool {
        let pause = self.pause.mul_f64(rand::random_range(0.5..=1.0));
        self.pause = (self.pause * 2).clamp(RETRY_PAUSE_MIN, RETRY_PAUSE_MAX);
        let time_min = RETRY_TIME_MIN.min(self.client.timeout / 4);
        if Instant::now() + pause + time_min >= self.deadline {
            return false;
        }
        if !pause.is_zero() {
            sleep(pause).await;
        }
        true
    }
}

impl Attempt {
    /// How long the node may hold the call.
    pub fn hold(&self) -> Duration {
        self.timeout - ANSWER_MARGIN.min(self.timeout / 4)
    }

    /// A request that tells the node when the attempt times out.
    pub fn timed<T>(&self, message: T) -> Request<T> {
        let mut request = self.request(message);
        request.set_timeout(self.timeout);
        request
    }
}

impl Deref for Attempt {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}
