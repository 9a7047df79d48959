//! The latest events, and who is watching for which.
//!
//! Applying only appends here, and marks the watchers that an event concerns. Each watcher then reads
//! at its own pace, so a slow one holds up nothing: it falls off the end, and is told so.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    mem,
    sync::Arc,
};

use bytes::{Bytes, BytesMut};
use nxkv_machine::{Change, Event};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    error::{Error, Reason},
    limits::{CHUNK_BYTES, HISTORY_BYTES_MAX, WATCHERS_MAX},
};

/// How many events one read looks through.
const STRIDE: usize = 4_096;
const PAGE_BYTES: usize = 64 * 1024;

#[derive(Clone)]
pub struct Filter {
    pub db: u32,
    pub key: Bytes,
    pub prefix: bool,
}

impl Filter {
    fn shape(&self) -> Shape {
        (self.db, self.prefix, self.key.len())
    }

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
    /// Where the next events' bytes go. Left in their own small allocations, which come back cold long
    /// afterwards, they would slow down every other.
    page: BytesMut,
    bytes: usize,
    revision: u64,
    watchers: HashMap<u64, Watcher>,
    last_id: u64,
    idle: Idle,
}

struct Watcher {
    filter: Filter,
    /// The first revision that it has not had and that may concern it.
    unread: Option<u64>,
    wake: Arc<Notify>,
}

/// The watchers that have nothing to read, by what they wait for. An event takes out those that it
/// concerns, so its cost does not grow with the watchers that it wakes again, or does not concern.
#[derive(Default)]
struct Idle(BTreeMap<Shape, HashMap<Bytes, HashSet<u64>>>);

/// A database, whether the key is a prefix, and its length.
type Shape = (u32, bool, usize);

impl Idle {
    fn insert(&mut self, filter: &Filter, id: u64) {
        self.0.entry(filter.shape()).or_default().entry(filter.key.clone()).or_default().insert(id);
    }

    fn remove(&mut self, filter: &Filter, id: u64) {
        let mut others = self.take(filter.shape(), &filter.key);
        others.remove(&id);
        if !others.is_empty() {
            self.0.entry(filter.shape()).or_default().insert(filter.key.clone(), others);
        }
    }

    fn take_concerned(&mut self, Event { db, key, change, .. }: &Event) -> Vec<u64> {
        if *change == Change::Flush {
            let all = self.0.extract_if((*db, false, 0)..(*db + 1, false, 0), |_, _| true);
            return all.flat_map(|(_, keys)| keys.into_values().flatten()).collect();
        }
        let prefixes = self.0.range((*db, true, 0)..=(*db, true, key.len()));
        let hits = prefixes.filter(|(shape, keys)| keys.contains_key(&key[..shape.2]));
        let hits: Vec<_> = hits.map(|(&shape, _)| shape).collect();
        let shapes = hits.into_iter().chain([(*db, false, key.len())]);
        shapes.flat_map(|shape| self.take(shape, &key[..shape.2])).collect()
    }

    fn take(&mut self, shape: Shape, key: &[u8]) -> HashSet<u64> {
        let Some(keys) = self.0.get_mut(&shape) else { return HashSet::new() };
        let ids = keys.remove(key).unwrap_or_default();
        if keys.is_empty() {
            self.0.remove(&shape);
        }
        ids
    }
}

impl History {
    pub fn record(&self, events: Vec<Event>) {
        let ring = &mut *self.0.lock();
        for event in events {
            if !ring.idle.0.is_empty() {
                for id in ring.idle.take_concerned(&event) {
                    ring.mark(id, event.revision);
                }
            }
            ring.revision = event.revision;
            ring.bytes += event.size_bytes();
            if ring.page.capacity() < event.size_bytes() {
                ring.page = BytesMut::with_capacity(PAGE_BYTES.max(event.size_bytes()));
            }
            ring.events.push_back(event.copy_into(&mut ring.page));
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
            for id in
                mem::take(&mut ring.idle.0).into_values().flat_map(HashMap::into_values).flatten()
            {
                ring.mark(id, ring.revision + 1);
            }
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
        let wake = Arc::new(Notify::new());
        wake.notify_one();
        ring.watchers
            .insert(ring.last_id, Watcher { filter, unread: Some(from), wake: wake.clone() });
        Ok((ring.last_id, wake))
    }

    pub fn remove(&self, id: u64) {
        let ring = &mut *self.0.lock();
        if let Some(watcher) = ring.watchers.remove(&id) {
            ring.idle.remove(&watcher.filter, id);
        }
    }

    /// A watcher's next events, and the revision up to which it has now had them all.
    pub fn read(&self, id: u64) -> Result<(Vec<Event>, u64), Error> {
        let ring = &mut *self.0.lock();
        let Some(mut next) = ring.watchers[&id].unread else {
            return Ok((Vec::new(), ring.revision));
        };
        if next > ring.revision + 1 {
            // It starts from a state whose events are about to be recorded.
            ring.watchers[&id].wake.notify_one();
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
        if next <= ring.revision {
            ring.mark(id, next);
        } else {
            watcher.unread = None;
            ring.idle.insert(&watcher.filter, id);
        }
        Ok((events, next - 1))
    }
}

impl Ring {
    fn mark(&mut self, id: u64, unread: u64) {
        let watcher = self.watchers.get_mut(&id).expect("a watcher is not idle once it is removed");
        watcher.unread = Some(unread);
        watcher.wake.notify_one();
    }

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
