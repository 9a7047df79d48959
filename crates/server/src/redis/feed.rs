//! A connection's published messages, from its subscriber's queue to its socket.

use std::{future::pending, io};

use nxkv_redis::{RespVersion, SubscriptionChange, TopicKind, message_frame};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::yield_now,
};

use super::socket::Socket;
use crate::{
    error::Error,
    limits::{REDIS_IO_BYTES, WAIT},
    node::{Node, Subscriber, Topic},
};

/// What a connection is sent without asking. It is written only between replies.
#[derive(Default)]
pub struct MessageFeed {
    /// `None` while it has no subscriptions, so that a gap does not close it.
    subscriber: Option<Subscriber>,
    /// That of the last reply. The session's may be ahead, after a HELLO that has not been answered.
    pub protocol: RespVersion,
}

impl MessageFeed {
    pub fn is_subscribed(&self) -> bool {
        self.subscriber.is_some()
    }

    /// Carries out a change. The messages of the subscriptions that it ends are written first. The outer
    /// error closes the connection, and the inner one is the command's reply.
    pub async fn change<S: AsyncRead + AsyncWrite + Unpin>(
        &mut self,
        change: SubscriptionChange,
        node: &Node,
        socket: &mut Socket<S>,
    ) -> io::Result<Result<(), Error>> {
        if let Err(error) = node.pubsub().barrier(node.arrival() + WAIT).await {
            return Ok(Err(error));
        }
        let topic = match change.kind {
            TopicKind::Channel => Topic::Channel,
            TopicKind::Pattern => Topic::Pattern,
        };
        let topics: Vec<_> = change.names.into_iter().map(topic).collect();
        let subscriber = self.subscriber.get_or_insert_with(|| node.pubsub().subscriber());
        socket.abandoned = Some(subscriber.disconnected().clone());
        if change.subscribes {
            return Ok(subscriber.subscribe(&topics));
        }
        subscriber.unsubscribe(&topics);
        self.deliver(socket).await.map(Ok)
    }

    /// Ends all subscriptions, and forgets their messages.
    pub fn clear<S>(&mut self, socket: &mut Socket<S>) {
        (self.subscriber, socket.abandoned) = (None, None);
    }

    /// Returns once [`Self::deliver`] has something to do.
    pub async fn ready(&self) {
        match &self.subscriber {
            Some(subscriber) => subscriber.ready().await,
            None => pending().await,
        }
    }

    /// Writes the messages that wait now, and leaves the last of them to be flushed. It is safe to cancel.
    ///
    /// It fails if one has been missed. The connection then closes with no error reply, since libraries
    /// subscribe again after a lost connection, and would take an error for the reply to a command.
    pub async fn deliver<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: &mut Socket<S>,
    ) -> io::Result<()> {
        let Some(subscriber) = &self.subscriber else { return Ok(()) };
        let mut left = subscriber.queued();
        loop {
            let taken = subscriber.take(REDIS_IO_BYTES);
            let taken = taken.ok_or_else(|| io::Error::other("it would miss a message"))?;
            left = left.saturating_sub(taken.len());
            for delivery in taken {
                if let Some((message, pattern)) = delivery.open() {
                    message_frame(message, pattern).encode(self.protocol, &mut socket.output);
                }
            }
            if left == 0 {
                return Ok(());
            }
            socket.flush().await?;
            yield_now().await;
        }
    }

    /// Delivers messages while a command waits, and completes when the client has gone.
    pub async fn deliver_until_gone<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: &mut Socket<S>,
    ) {
        loop {
            tokio::select! {
                biased;
                () = socket.hung_up() => return,
                () = self.ready() => {}
            }
            if self.deliver(socket).await.is_err() || socket.flush().await.is_err() {
                return;
            }
        }
    }
}
