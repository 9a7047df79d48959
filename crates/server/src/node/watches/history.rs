//! The latest events, and who is watching for which.
//!
//! Applying only appends here, and marks the watchers that an event concerns. Each watcher then reads
//! at its own pace, so a slow one holds up nothing: it falls off the end, and is told so.
//!
//! ```text
//! revision   41  42  43  44  45      the events that are kept
//!                     ^ A            A reads on from 43
//!       ^ B                          B needs 40, which is gone: its watch fails
//!                                    C is idle, until an event matches its filter
//! ```
//!
//! There is no I/O here. Whoever calls a method then wakes the watchers in [`History::wakeups`].

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    mem,
};

use bytes::{Bytes, BytesMut};
use nxkv_machine::{Change, Event};

use crate::{
    error::{Error, Reason},
    limits::WATCHERS_MAX,
};

/// How many events one read looks through. A watcher in a crowd has few turns, so a handful must take it
/// through a full history. Applying waits meanwhile, so it is not all of it.
const STRIDE: usize = 65_536;
const PAGE_BYTES: usize = 64 * 1024;

/// The keys that a watch is for.
#[derive(Clone)]
pub struct Filter {
    pub db: u32,
    pub key: Bytes,
    pub prefix: bool,
}

impl Filter {
    fn shape(&self) -> FilterShape {
        (self.db, self.prefix, self.key.len())
    }

    fn admits(&self, event: &Event) -> bool {
        let matches =
            if self.prefix { event.key.starts_with(&self.key) } else { event.key == self.key };
        event.db == self.db && (matches || event.change == Change::Flush)
    }
}

/// The events and the watchers. `W` is what wakes a watcher.
#[derive(Default)]
pub struct History<W> {
    /// One for each revision, up to `revision`.
    events: VecDeque<Event>,
    /// The next events' bytes are copied here, since an event's own key would keep its whole log entry in memory.
    page: BytesMut,
    bytes: usize,
    revision: u64,
    watchers: HashMap<u64, WatchCursor<W>>,
    last_id: u64,
    idle: Idle,
    wakeups: Vec<W>,
}

struct WatchCursor<W> {
    filter: Filter,
    /// The first revision that it has not had and that may concern it.
    unread: Option<u64>,
    wake: W,
}

/// The watchers that have nothing to read, by what they wait for. An event takes out those that it
/// concerns, so its cost does not grow with the watchers that it wakes again, or does not concern.
#[derive(Default)]
struct Idle(BTreeMap<FilterShape, HashMap<Bytes, HashSet<u64>>>);

/// A database, whether the key is a prefix, and its length.
type FilterShape = (u32, bool, usize);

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

    fn take(&mut self, shape: FilterShape, key: &[u8]) -> HashSet<u64> {
        let Some(keys) = self.0.get_mut(&shape) else { return HashSet::new() };
        let ids = keys.remove(key).unwrap_or_default();
        if keys.is_empty() {
            self.0.remove(&shape);
        }
        ids
    }
}

impl<W: Clone> History<W> {
    /// The watchers that have something to read.
    pub fn wakeups(&mut self) -> impl Iterator<Item = W> {
        self.wakeups.drain(..)
    }

    pub fn record(&mut self, events: Vec<Event>, bytes_max: usize) {
        for event in events {
            if !self.idle.0.is_empty() {
                for id in self.idle.take_concerned(&event) {
                    self.mark(id, event.revision);
                }
            }
            debug_assert_eq!(event.revision, self.revision + 1, "each revision has one event");
            self.revision = event.revision;
            self.bytes += event.size_bytes();
            if self.page.capacity() < event.size_bytes() {
                self.page = BytesMut::with_capacity(PAGE_BYTES.max(event.size_bytes()));
            }
            self.events.push_back(event.copy_into(&mut self.page));
        }
        while self.bytes > bytes_max
            && let Some(event) = self.events.pop_front()
        {
            self.bytes -= event.size_bytes();
        }
    }

    /// For a state that has jumped ahead, with no events to show for it.
    pub fn skip_to(&mut self, revision: u64) {
        if revision != self.revision {
            for id in
                mem::take(&mut self.idle.0).into_values().flat_map(HashMap::into_values).flatten()
            {
                self.mark(id, self.revision + 1);
            }
            (self.events, self.bytes, self.revision) = (VecDeque::new(), 0, revision);
        }
    }

    pub fn watchers(&self) -> usize {
        self.watchers.len()
    }

    /// Returns the watcher's id. It is woken at once.
    pub fn add(&mut self, filter: Filter, from: u64, wake: W) -> Result<u64, Error> {
        if self.watchers.len() >= WATCHERS_MAX {
            return Err(Error::not_applied(
                Reason::Overloaded,
                format!(
                    "this node has {},{:03} watchers already",
                    WATCHERS_MAX / 1_000,
                    WATCHERS_MAX % 1_000
                ),
            ));
        }
        self.holds(from)?;
        self.last_id += 1;
        self.wakeups.push(wake.clone());
        self.watchers.insert(self.last_id, WatchCursor { filter, unread: Some(from), wake });
        Ok(self.last_id)
    }

    pub fn remove(&mut self, id: u64) {
        if let Some(watcher) = self.watchers.remove(&id) {
            self.idle.remove(&watcher.filter, id);
        }
    }

    /// A watcher's next events, until they pass `bytes_max`, and the revision up to which it has now had them all.
    pub fn read(&mut self, id: u64, bytes_max: usize) -> Result<(Vec<Event>, u64), Error> {
        let Some(mut next) = self.watchers[&id].unread else {
            return Ok((Vec::new(), self.revision));
        };
        if next > self.revision + 1 {
            // It starts from a state whose events are about to be recorded.
            self.mark(id, next);
            return Ok((Vec::new(), next - 1));
        }
        let first = self.holds(next)?;
        let watcher = self.watchers.get_mut(&id).expect("it was there a moment ago");

        let (mut events, mut bytes) = (Vec::new(), 0);
        for event in self.events.range((next - first) as usize..).take(STRIDE) {
            next += 1;
            if watcher.filter.admits(event) {
                bytes += event.size_bytes();
                events.push(event.clone());
            }
            if bytes >= bytes_max {
                break;
            }
        }
        if next <= self.revision {
            self.mark(id, next);
        } else {
            watcher.unread = None;
            self.idle.insert(&watcher.filter, id);
        }
        Ok((events, next - 1))
    }

    /// Makes a watcher read again from `revision`. It is woken at once.
    pub fn rewind(&mut self, id: u64, revision: u64) {
        self.idle.remove(&self.watchers[&id].filter, id);
        self.mark(id, revision);
    }

    fn mark(&mut self, id: u64, unread: u64) {
        let watcher = self.watchers.get_mut(&id).expect("a watcher is not idle once it is removed");
        watcher.unread = Some(unread);
        self.wakeups.push(watcher.wake.clone());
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use nxkv_machine::{
        CheckedTxn, Memory, apply,
        command::{Batch, Entry, RequestId, op::Kind},
        encode_batch,
        level::LEVEL_MAX,
        op,
    };
    use prost::Message;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const KEYS: [&str; 4] = ["a", "ab", "abc", "b"];

    /// The events of one write.
    fn write(state: &mut Memory, db: u32, key: &'static str) -> Vec<Event> {
        let txn = CheckedTxn::of(op::new(db, key.into(), Kind::Incr(1))).unwrap();
        let batch = encode_batch(1, RequestId::default(), [&txn].into_iter());
        let batch = Some(Batch::decode(batch).unwrap());
        let applied = apply(
            state,
            &Entry { level: LEVEL_MAX, batch, ..Entry::default() },
            nxkv_machine::limits::Capacities::DEFAULT,
        )
        .unwrap();
        state.write(applied.writes);
        applied.report.events
    }

    #[test]
    fn a_watcher_that_reads_when_woken_gets_each_event_once_or_is_told_of_the_gap() {
        for seed in 0..50 {
            let mut rng = StdRng::seed_from_u64(seed);
            let (mut state, mut history) = (Memory::default(), History::<u64>::default());
            let (mut all, mut woken, mut skipped_to) = (Vec::<Event>::new(), BTreeSet::new(), 0);
            // Each watcher's filter, and the revision up to which it has had everything.
            let mut watchers = BTreeMap::<u64, (Filter, u64)>::new();
            for _ in 0..300 {
                let (db, key) = (rng.random_range(0..2), KEYS[rng.random_range(0..KEYS.len())]);
                let owed = |(filter, seen): &(Filter, u64)| -> Vec<u64> {
                    let events = all[*seen as usize..].iter().filter(|event| filter.admits(event));
                    events.map(|event| event.revision).collect()
                };
                for (id, watcher) in &watchers {
                    assert!(owed(watcher).is_empty() || woken.contains(id), "seed {seed}");
                }
                match rng.random_range(0..40) {
                    0 => {
                        all.extend(write(&mut state, db, key));
                        skipped_to = all.len() as u64;
                        history.skip_to(skipped_to);
                    }
                    1..5 => {
                        let filter = Filter { db, key: key.into(), prefix: rng.random() };
                        let (seen, id) =
                            (rng.random_range(skipped_to..=all.len() as u64), history.last_id + 1);
                        assert_eq!(history.add(filter.clone(), seen + 1, id).unwrap(), id);
                        watchers.insert(id, (filter, seen));
                    }
                    5..18 => {
                        let events = write(&mut state, db, key);
                        assert_eq!(events.len(), 1);
                        all.extend(events.clone());
                        history.record(events, usize::MAX);
                    }
                    _ => {
                        let Some(id) = woken.pop_last() else { continue };
                        let watcher = watchers.get_mut(&id).unwrap();
                        match history.read(id, usize::MAX) {
                            Ok((events, _)) if !events.is_empty() && rng.random_ratio(1, 4) => {
                                history.rewind(id, events[0].revision);
                            }
                            Ok((events, through)) => {
                                let got: Vec<_> =
                                    events.iter().map(|event| event.revision).collect();
                                assert_eq!(got, owed(watcher), "seed {seed}");
                                watcher.1 = through;
                            }
                            Err(error) => {
                                assert_eq!(error.reason, Reason::HistoryGone);
                                assert!(watcher.1 < skipped_to, "seed {seed}");
                                history.remove(id);
                                watchers.remove(&id);
                            }
                        }
                    }
                }
                woken.extend(history.wakeups());
            }
        }
    }

    #[test]
    fn one_read_passes_many_events_that_are_for_others() {
        let mut event = write(&mut Memory::default(), 0, "a").remove(0);
        let mut history = History::<()>::default();
        let id = history.add(Filter { db: 0, key: "b".into(), prefix: false }, 1, ()).unwrap();
        for revision in 1..=50_000 {
            event.revision = revision;
            history.record(vec![event.clone()], usize::MAX);
        }
        assert_eq!(history.read(id, 1).unwrap(), (Vec::new(), 50_000));
    }
}
