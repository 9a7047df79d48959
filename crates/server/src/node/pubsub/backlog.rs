//! The messages that have been applied, and not yet queued for their subscribers.

use std::collections::VecDeque;

use nxkv_machine::Message;

use super::table::size_bytes;
use crate::limits::MESSAGE_BACKLOG_BYTES_MAX;

/// What subscribers must hear of, in the order of the log.
#[derive(Debug, PartialEq, Eq)]
pub enum News {
    Message(Message),
    /// Messages are missing here, for this reason.
    Gap(&'static str),
}

/// A bounded queue, which turns into a gap if it overflows.
#[derive(Default)]
pub struct Backlog {
    queue: VecDeque<News>,
    bytes: usize,
    /// How many have ever been pushed. They are numbered from 1.
    posted: u64,
}

impl Backlog {
    pub fn push(&mut self, news: News) {
        self.posted += 1;
        match &news {
            News::Message(message) => self.bytes += size_bytes(message),
            // Whoever these were for is about to be disconnected.
            News::Gap(_) => (self.queue, self.bytes) = (VecDeque::new(), 0),
        }
        self.queue.push_back(news);
        if self.bytes > MESSAGE_BACKLOG_BYTES_MAX {
            self.push(News::Gap("messages came faster than this node could pass them on"));
        }
    }

    /// The oldest news, and its number.
    pub fn pop(&mut self) -> Option<(u64, News)> {
        let news = self.queue.pop_front()?;
        if let News::Message(message) = &news {
            self.bytes -= size_bytes(message);
        }
        Some((self.posted - self.queue.len() as u64, news))
    }

    /// The number of the newest.
    pub fn posted(&self) -> u64 {
        self.posted
    }
}
