//! The latest events, and who is watching for which.
//!
//! Applying only appends here, and marks the watchers that an event concerns. Each watcher then reads
//! at its own pace, so a slow one holds up nothing: it falls off the end, and is told so.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use nxkv_machine::{Change, Event};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    error::{Error, Reason},
    limits::{CHUNK_BYTES, HISTORY_BYTES_MAX, WATCHERS_MAX},
};

/// How many events one read looks through.
const STRIDE: usize = 4_096;

#[derive(Clone)]
pub struct Filter {
    pub db: u32,
    pub key: Bytes,
    pub prefix: bool,
}

impl Filter {
    fn admits(&self, event: &Event) -> bool {
        let matches =
            if self.prefix { event.key.starts_with(&self.key) } else { event.key == self.key };
        event.db == self.db && (matches || event.change == Change::Flush)
    }
}

#[derive(Default)]
pub struct History(Mutex<Ring>);

#[derive(Default)]
struct Ring {
    /// One for each revision, up to `revision`.
    events: VecDeque<Event>,
    bytes: usize,
    revision: u64,
    watchers: HashMap<u64, Watcher>,
    last_id: u64,
    /// The watchers by the length of their key and then the key, so that an event visits only its own.
    index: BTreeMap<usize, HashMap<Bytes, Vec<u64>>>,
}

struct Watcher {
    filter: Filter,
    /// The first revision that it has not had and that may concern it.
    unread: Option<u64>,
    wake: Arc<Notify>,
}

impl Watcher {
    fn mark(&mut self, revision: u64) {
        self.unread.get_or_insert(revision);
        self.wake.notify_one();
    }
}

impl History {
    pub fn record(&self, events: Vec<Event>) {
        let ring = &mut *self.0.lock();
        for event in events {
            let concerned: Vec<_> = match event.change {
                Change::Flush => ring.watchers.keys().copied().collect(),
                _ => (ring.index.range(..=event.key.len()))
                    .filter_map(|(&length, keys)| keys.get(&event.key[..length]))
                    .flat_map(|ids| ids.iter().copied())
                    .collect(),
            };
            for id in concerned {
                let watcher = ring.watchers.get_mut(&id).filter(|it| it.filter.admits(&event));
                watcher.into_iter().for_each(|watcher| watcher.mark(event.revision));
            }
            ring.revision = event.revision;
            ring.bytes += event.size_bytes();
            ring.events.push_back(event);
        }
        while ring.bytes > HISTORY_BYTES_MAX
            && let Some(event) = ring.events.pop_front()
        {
            ring.bytes -= event.size_bytes();
        }
    }

    /// For a state that has jumped ahead, with no events to show for it.
    pub fn skip_to(&self, revision: u64) {
        let ring = &mut *self.0.lock();
        if revision != ring.revision {
            ring.watchers.values_mut().for_each(|watcher| watcher.mark(ring.revision + 1));
            (ring.events, ring.bytes, ring.revision) = (VecDeque::new(), 0, revision);
        }
    }

    pub fn watchers(&self) -> usize {
        self.0.lock().watchers.len()
    }

    /// Returns the watcher's id, and what is notified when it has something to read.
    pub fn add(&self, filter: Filter, from: u64) -> Result<(u64, Arc<Notify>), Error> {
        let ring = &mut *self.0.lock();
        if ring.watchers.len() >= WATCHERS_MAX {
            return Err(Error::not_applied(
                Reason::Overloaded,
                "this node has 10,000 watchers already",
            ));
        }
        ring.holds(from)?;
        ring.last_id += 1;
        let keys = ring.index.entry(filter.key.len()).or_default();
        keys.entry(filter.key.clone()).or_default().push(ring.last_id);
        let wake = Arc::new(Notify::new());
        wake.notify_one();
        ring.watchers
            .insert(ring.last_id, Watcher { filter, unread: Some(from), wake: wake.clone() });
        Ok((ring.last_id, wake))
    }

    pub fn remove(&self, id: u64) {
        let ring = &mut *self.0.lock();
        let Some(Watcher { filter: Filter { key, .. }, .. }) = ring.watchers.remove(&id) else {
            return;
        };
        let keys = ring.index.entry(key.len()).or_default();
        let ids = keys.entry(key.clone()).or_default();
        ids.retain(|&other| other != id);
        if ids.is_empty() {
            keys.remove(&key);
        }
        if keys.is_empty() {
            ring.index.remove(&key.len());
        }
    }

    /// A watcher's next events, and the revision up to which it has now had them all.
    pub fn read(&self, id: u64) -> Result<(Vec<Event>, u64), Error> {
        let ring = &mut *self.0.lock();
        let Some(mut next) = ring.watchers[&id].unread else {
            return Ok((Vec::new(), ring.revision));
        };
        if next > ring.revision + 1 {
            return Ok((Vec::new(), next - 1));
        }
        let first = ring.holds(next)?;
        let watcher = ring.watchers.get_mut(&id).expect("it was there a moment ago");

        let (mut events, mut bytes) = (Vec::new(), 0);
        for event in ring.events.range((next - first) as usize..).take(STRIDE) {
            next += 1;
            if watcher.filter.admits(event) {
                bytes += event.size_bytes();
                events.push(event.clone());
            }
            if bytes >= CHUNK_BYTES {
                break;
            }
        }
        watcher.unread = None;
        if next <= ring.revision {
            watcher.mark(next);
        }
        Ok((events, next - 1))
    }
}

impl Ring {
    /// The first revision that is kept, unless that is past `revision`.
    fn holds(&self, revision: u64) -> Result<u64, Error> {
        let first = self.revision + 1 - self.events.len() as u64;
        if revision < first {
            let message =
                format!("revision {revision} is gone: this node's history starts at {first}");
            return Err(Error::not_applied(Reason::HistoryGone, message));
        }
        Ok(first)
    }
}
