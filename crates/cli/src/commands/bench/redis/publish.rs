//! Publishers and subscribers of one channel.
//!
//! A publisher sends its next message when every subscriber has heard its last. So the rate is of
//! messages that reached them all, and no subscriber falls behind.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use anyhow::{Result, bail};
use tokio::{sync::Notify, task::JoinSet, time::timeout};

use super::connection::Connection;
use crate::{
    commands::bench::{
        keys::{Batch, Key, KeyNames, Value},
        worker::{Plan, Worker, expect, wrong_reply},
    },
    exit::{Exit, Failure},
};

pub const SUBSCRIBERS: usize = 10;

struct Channel {
    name: Key,
    /// The messages that some subscriber has yet to hear.
    under_way: RefCell<HashMap<Value, Delivery>>,
    /// Why a subscriber has stopped.
    failure: RefCell<Option<Failure>>,
}

struct Delivery {
    heard: [bool; SUBSCRIBERS],
    ended: Rc<Notify>,
}

pub struct Publisher {
    connection: Connection,
    channel: Rc<Channel>,
    /// Told when all have heard this publisher's message, or a subscriber has stopped.
    ended: Rc<Notify>,
}

/// The subscribers listen until their tasks are dropped.
pub async fn start(
    publishers: Vec<Connection>,
    subscribers: Vec<Connection>,
) -> Result<(Vec<Publisher>, JoinSet<()>)> {
    let name = KeyNames::random().key(0);
    let channel = Rc::new(Channel { name, under_way: RefCell::default(), failure: None.into() });
    let mut listening = JoinSet::new();
    for (subscriber, mut connection) in subscribers.into_iter().enumerate() {
        let reply = connection.call(&[b"SUBSCRIBE", &name]).await?;
        expect(
            reply == [&b"subscribe "[..], &name, b" :1"].concat(),
            "SUBSCRIBE was not confirmed",
        )?;
        listening.spawn_local(channel.clone().listen(subscriber, connection));
    }
    let publisher =
        |connection| Publisher { connection, channel: channel.clone(), ended: Rc::default() };
    Ok((publishers.into_iter().map(publisher).collect(), listening))
}

impl Channel {
    async fn listen(self: Rc<Self>, subscriber: usize, mut connection: Connection) {
        let heading = [&b"message "[..], &self.name, b" "].concat();
        let failure = loop {
            let message = match connection.message().await {
                Ok(reply) => reply.strip_prefix(&heading[..]),
                Err(failure) => break failure,
            };
            if message.and_then(|message| self.hear(subscriber, message)).is_none() {
                break wrong_reply("a message came twice, or was never published");
            }
        };
        self.failure.borrow_mut().get_or_insert(failure);
        self.under_way.borrow().values().for_each(|delivery| delivery.ended.notify_one());
    }

    /// `None` unless the subscriber was due this message.
    fn hear(&self, subscriber: usize, message: &[u8]) -> Option<()> {
        let mut under_way = self.under_way.borrow_mut();
        let delivery = under_way.get_mut(message).filter(|it| !it.heard[subscriber])?;
        delivery.heard[subscriber] = true;
        if delivery.heard == [true; SUBSCRIBERS] {
            under_way.remove(message)?.ended.notify_one();
        }
        Some(())
    }

    fn check(&self) -> Result<()> {
        match &*self.failure.borrow() {
            Some(Failure(exit, cause)) => bail!(Failure(*exit, cause.clone())),
            None => Ok(()),
        }
    }
}

impl Worker for Publisher {
    async fn operate(&mut self, plan: &Plan, batch: Batch) -> Result<()> {
        self.channel.check()?;
        let message = plan.keys.value(batch.start);
        let delivery = Delivery { heard: [false; SUBSCRIBERS], ended: self.ended.clone() };
        self.channel.under_way.borrow_mut().insert(message, delivery);
        let reply = self.connection.call(&[b"PUBLISH", &self.channel.name, &message]).await?;
        // Any count will do: it is of one node's subscribers, and behind a balancer ours may be elsewhere.
        expect(matches!(reply, [b':', b'0'..=b'9', ..]), "PUBLISH gave no count")?;
        if timeout(self.connection.timeout(), self.ended.notified()).await.is_err() {
            bail!(Failure(
                Exit::UNKNOWN,
                "a message did not reach every subscriber in time".to_owned()
            ));
        }
        self.channel.check()
    }

    async fn clean_up(&mut self, _: KeyNames, _: Batch) -> Result<()> {
        Ok(())
    }
}
