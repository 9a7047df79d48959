//! The lines of those who wait for locks.
//!
//! A place in line belongs to an owner, and lasts while a *call* waits for it. Calls have tickets of
//! their own because one owner can have two: a client that lost its connection asks again elsewhere,
//! and the first node's cancel must then take neither its place nor its lock. A call ends when its
//! node cancels it, or stops renewing the one lease that covers all of that node's calls.

use bytes::Bytes;
use nxkv_proto::state::{Deadline, Meta, Queue, Waiter, WaiterLease, waiter::Call};

use super::deadlines::Now;
use crate::{
    Key, Wake,
    command::{Acquire, Refusal},
    level::LEVEL_2,
    limits::{CALLS_PER_WAITER_MAX, WAITER_LEASE_MS, WAITERS_MAX, WAITERS_PER_LOCK_MAX},
    storage::{
        Counts, decode,
        layout::{self, AWAITED, POSITIONS, QUEUES, WAITERS},
        overlay::Overlay,
    },
};

/// Every lock's line, and the leases of the nodes that hold the calls. It knows nothing of keys.
pub struct WaitQueues<'a> {
    store: Overlay<'a>,
    waiters: &'a mut u32,
    version: &'a mut u64,
    leases: &'a mut Vec<WaiterLease>,
    now_ms: u64,
    since_unix_ms: Option<u64>,
    indexes_holders: bool,
    counts: Counts,
}

/// A waiter, and where it is stored.
pub struct Place {
    db: u32,
    key: Bytes,
    stored: Key,
    pub waiter: Waiter,
}

impl Place {
    fn decode((stored, waiter): (Bytes, Bytes)) -> Self {
        let (db, key) = layout::split_waiter(&stored);
        Self { db, key, stored: Key::from_slice(&stored), waiter: decode(waiter) }
    }

    pub fn wake(&self, call: &Call, token: Option<u64>) -> Wake {
        let (key, owner) = (self.key.clone(), self.waiter.owner.clone());
        Wake { origin: call.origin, ticket: call.ticket, db: self.db, key, owner, token }
    }
}

impl<'a> WaitQueues<'a> {
    pub fn new(store: Overlay<'a>, meta: &'a mut Meta, counts: Counts) -> Self {
        let since_unix_ms = Now::of(meta).since_unix_ms();
        let Meta { waiters, queue_version: version, leases, now_ms, level, .. } = meta;
        Self {
            store,
            waiters,
            version,
            leases,
            now_ms: *now_ms,
            since_unix_ms,
            indexes_holders: *level >= LEVEL_2,
            counts,
        }
    }

    pub fn queue(&self, db: u32, key: &[u8]) -> Queue {
        if *self.waiters == 0 {
            return Queue::default();
        }
        self.store.fetch(&layout::queue(db, key)).unwrap_or_default()
    }

    /// The locks that somebody waits for, in one database or all.
    pub fn awaited(&self, db: Option<u32>) -> Vec<(u32, Bytes)> {
        let prefix = db.map_or(layout::join(&[&[QUEUES]]), |db| layout::queue(db, b""));
        self.store.all(&prefix).into_iter().map(|(it, _)| (it[1].into(), it.slice(2..))).collect()
    }

    /// Adds a call of the process `origin`, to its owner's place if that has one.
    pub fn join(
        &mut self,
        db: u32,
        key: &Bytes,
        ask: &Acquire,
        origin: u64,
    ) -> Result<(), Refusal> {
        let mut place = match self.place_of(db, key, &ask.owner) {
            Some(place) => place,
            None => self.new_place(db, key, &ask.owner)?,
        };
        let calls = &mut place.waiter.calls;
        calls.retain(|call| call.ticket != ask.ticket);
        if calls.len() == CALLS_PER_WAITER_MAX {
            return Err(Refusal::TooManyWaiters);
        }
        calls.push(Call { ticket: ask.ticket, origin });
        place.waiter.ttl_ms = place.waiter.ttl_ms.max(ask.ttl_ms);
        self.update(&place);
        self.renew_lease(origin);
        Ok(())
    }

    pub fn leave(&mut self, db: u32, key: &[u8], owner: &[u8], ticket: u64) {
        if let Some(mut place) = self.place_of(db, key, owner) {
            place.waiter.calls.retain(|call| call.ticket != ticket);
            self.update(&place);
        }
    }

    /// Takes out the calls of other processes that joined an owner's place before this one, and returns their
    /// wakes.
    pub fn drop_earlier(&mut self, db: u32, key: &[u8], owner: &[u8], ticket: u64) -> Vec<Wake> {
        let Some(mut place) = self.place_of(db, key, owner) else { return Vec::new() };
        let calls = &mut place.waiter.calls;
        let Some(at) = calls.iter().position(|call| call.ticket == ticket) else {
            return Vec::new();
        };
        let origin = calls[at].origin;
        let gone: Vec<_> = calls.extract_if(..at, |call| call.origin != origin).collect();
        self.update(&place);
        gone.iter().map(|call| place.wake(call, None)).collect()
    }

    pub fn pop_first(&mut self, db: u32, key: &[u8]) -> Option<Place> {
        if self.queue(db, key).waiters == 0 {
            return None;
        }
        let line = layout::in_line(WAITERS, db, key, b"");
        let first = self.store.range(&line, &layout::end_of(&line)).next().map(Place::decode)?;
        self.remove(&first);
        Some(first)
    }

    /// Keeps the deadline of a lock that somebody waits for in an index of their own, so that its
    /// hand-over does not wait behind the sweep of other keys.
    pub fn index_holder(&mut self, db: u32, key: &[u8], deadline: Option<Deadline>) {
        let (queue, holder_until_ms) = (self.queue(db, key), deadline.map(|it| it.at_ms));
        if !self.indexes_holders || queue.waiters == 0 || queue.holder_until_ms == holder_until_ms {
            return;
        }
        if let Some(old_ms) = queue.holder_until_ms {
            self.store.erase(&layout::awaited(old_ms, db, key));
        }
        if let Some(new_ms) = holder_until_ms {
            self.store.write(&layout::awaited(new_ms, db, key), Some(Bytes::new()));
        }
        self.store.store(&layout::queue(db, key), &Queue { holder_until_ms, ..queue });
    }

    /// A lock that somebody waits for, and whose holder's time is up.
    pub fn first_overdue(&self) -> Option<(u32, Bytes)> {
        if *self.waiters == 0 {
            return None;
        }
        let (entry, _) =
            self.store.range(&[AWAITED], &layout::awaited(self.now_ms, 0, b"")).next()?;
        let lock = layout::split_deadline(&entry).1;
        Some((lock[0].into(), lock.slice(1..)))
    }

    pub fn renew_lease(&mut self, origin: u64) {
        self.leases.retain(|other| other.origin != origin);
        self.leases.push(WaiterLease { origin, until_ms: self.now_ms + WAITER_LEASE_MS });
    }

    /// For a new term: nobody could renew while there was no leader.
    pub fn renew_all_leases(&mut self) {
        self.leases.iter_mut().for_each(|lease| lease.until_ms = self.now_ms + WAITER_LEASE_MS);
    }

    /// Drops, all at once, the calls of every node whose lease has ended, and returns their wakes.
    pub fn drop_unleased(&mut self) -> Vec<Wake> {
        let ended = self.leases.extract_if(.., |lease| self.now_ms > lease.until_ms);
        let dead: Vec<_> = ended.map(|lease| lease.origin).collect();
        let mut wakes = Vec::new();
        if dead.is_empty() {
            return wakes;
        }
        for mut place in self.store.all(&[WAITERS]).into_iter().map(Place::decode) {
            let gone = place.waiter.calls.extract_if(.., |call| dead.contains(&call.origin));
            let gone: Vec<_> = gone.collect();
            if !gone.is_empty() {
                wakes.extend(gone.iter().map(|call| place.wake(call, None)));
                self.update(&place);
            }
        }
        wakes
    }

    fn new_place(&mut self, db: u32, key: &Bytes, owner: &Bytes) -> Result<Place, Refusal> {
        let queue = self.queue(db, key);
        if *self.waiters >= WAITERS_MAX || queue.waiters >= WAITERS_PER_LOCK_MAX {
            return Err(Refusal::TooManyWaiters);
        }
        *self.waiters += 1;
        self.store_queue(db, key, Queue { waiters: queue.waiters + 1, ..queue });
        let position = self.version.to_be_bytes();
        self.store
            .write(&layout::in_line(POSITIONS, db, key, owner), Some(position.to_vec().into()));
        let stored = layout::in_line(WAITERS, db, key, &position);
        let waiter =
            Waiter { owner: owner.clone(), since_unix_ms: self.since_unix_ms, ..Waiter::default() };
        Ok(Place { db, key: key.clone(), stored, waiter })
    }

    fn place_of(&self, db: u32, key: &[u8], owner: &[u8]) -> Option<Place> {
        let position = self.store.get(&layout::in_line(POSITIONS, db, key, owner))?;
        let stored = layout::in_line(WAITERS, db, key, &position);
        self.store.get(&stored).map(|waiter| Place::decode((stored.into_vec().into(), waiter)))
    }

    /// Stores a place, or gives it up if no call waits for it any more.
    fn update(&mut self, place: &Place) {
        if place.waiter.calls.is_empty() {
            return self.remove(place);
        }
        self.store.store(&place.stored, &place.waiter);
        self.store_queue(place.db, &place.key, self.queue(place.db, &place.key));
    }

    fn remove(&mut self, Place { db, key, stored, waiter }: &Place) {
        self.store.erase(stored);
        self.store.erase(&layout::in_line(POSITIONS, *db, key, &waiter.owner));
        let mut queue = self.queue(*db, key);
        self.counts.lower(&mut queue.waiters, 1);
        if queue.waiters == 0 {
            self.index_holder(*db, key, None);
        }
        self.counts.lower(self.waiters, 1);
        self.store_queue(*db, key, queue);
    }

    /// Every change to a line gives it a new version.
    fn store_queue(&mut self, db: u32, key: &[u8], queue: Queue) {
        *self.version += 1;
        match queue.waiters {
            0 => self.store.erase(&layout::queue(db, key)),
            _ => self
                .store
                .store(&layout::queue(db, key), &Queue { version: *self.version, ..queue }),
        }
    }
}
