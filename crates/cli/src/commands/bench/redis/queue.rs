//! One list that producers LPUSH to and consumers BRPOP from.
//!
//! Each producer keeps step with one consumer: both send a command, and go on when both are answered.
//! The consumer may get any producer's element. There are as many pops as pushes, so the list never
//! holds more than an element a pair, and a run ends with it empty and nobody blocked.

use std::{cell::RefCell, collections::HashSet, iter, rc::Rc};

use anyhow::Result;

use super::connection::Connection;
use crate::commands::bench::{
    keys::{Batch, KeyNames, Value},
    worker::{Plan, Worker, expect},
};

pub struct Pair {
    producer: Connection,
    consumer: Connection,
    /// The elements of all producers that no consumer has got yet.
    undelivered: Rc<RefCell<HashSet<Value>>>,
}

pub fn pairs(connections: Vec<Connection>) -> Vec<Pair> {
    let (mut rest, undelivered) = (connections.into_iter(), Rc::default());
    let pair = || {
        let (producer, consumer) = (rest.next()?, rest.next()?);
        Some(Pair { producer, consumer, undelivered: Rc::clone(&undelivered) })
    };
    iter::from_fn(pair).collect()
}

impl Worker for Pair {
    async fn operate(&mut self, plan: &Plan, batch: Batch) -> Result<()> {
        let (list, element) = (&plan.keys.key(0), plan.keys.value(batch.start));
        self.undelivered.borrow_mut().insert(element);
        self.consumer.push(&[b"BRPOP", list, b"0"]);
        self.producer.push(&[b"LPUSH", list, &element]);
        let is_due = |_, reply: &[u8]| {
            let element = reply.strip_prefix(list).and_then(|rest| rest.strip_prefix(b" "));
            element.is_some_and(|element| self.undelivered.borrow_mut().remove(element))
        };
        let is_length = |_, reply: &[u8]| matches!(reply, [b':', b'1'..=b'9', ..]);
        // The consumer goes first, as a worker waits for its job.
        let (popped, pushed) = tokio::join!(
            biased;
            self.consumer.exchange(batch.clone(), is_due),
            self.producer.exchange(batch, is_length),
        );
        // A failed push is the cause of a pop that times out.
        expect(pushed?, "LPUSH gave no length")?;
        expect(popped?, "an element came twice, or was never pushed")
    }

    async fn clean_up(&mut self, keys: KeyNames, batch: Batch) -> Result<()> {
        self.producer.delete(keys, batch).await
    }
}
