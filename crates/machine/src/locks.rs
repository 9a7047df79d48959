//! Locks and their wait queues.
//!
//! A lock is an ordinary key whose value is its owner. A key with waiters is never absent: whatever
//! frees it calls [`Draft::hand_over`] in the same step.
//!
//! A place in line belongs to an owner, and lasts while a *call* waits for it. Calls have tickets of
//! their own because one owner can have two: a client that lost its connection asks again elsewhere,
//! and the first node's cancel must then take neither its place nor its lock. A call ends when its
//! node cancels it, or stops renewing the one lease that covers all of that node's calls.

use bytes::Bytes;
use nxkv_proto::state::{Deadline, Host, Queue, Waiter, waiter::Call};

use crate::{
    command::{Acquire, Cancel, Refusal, Reply},
    deadlines::weight,
    draft::{Draft, decode},
    layout::{self, AWAITED, POSITIONS, QUEUES, WAITERS},
    level::LEVEL_2,
    limits::{
        CALLS_PER_WAITER_MAX, SWEEP_RECORDS, WAITER_LEASE_MS, WAITERS_MAX, WAITERS_PER_LOCK_MAX,
    },
    operations::{done, token},
    report::Wake,
    view::Key,
};

/// A waiter, and where it is stored.
struct Place {
    db: u32,
    key: Bytes,
    stored: Key,
    waiter: Waiter,
}

impl Place {
    fn decode((stored, waiter): (Bytes, Bytes)) -> Self {
        let (db, key) = layout::split_waiter(&stored);
        Self { db, key, stored: Key::from_slice(&stored), waiter: decode(waiter) }
    }

    fn wake(&self, call: &Call, token: Option<u64>) -> Wake {
        let (key, owner) = (self.key.clone(), self.waiter.owner.clone());
        Wake { origin: call.origin, ticket: call.ticket, db: self.db, key, owner, token }
    }
}

impl Draft<'_> {
    pub fn acquire(&mut self, db: u32, key: &Bytes, ask: &Acquire) -> Result<Reply, Refusal> {
        let slot = self.load(db, key);
        let deadline = self.deadline_after(ask.ttl_ms);
        let Some(record) = &slot.record else {
            return self.put(slot, ask.owner.clone(), Some(deadline), vec![ask.ticket]).map(token);
        };
        if slot.value() == Some(&ask.owner) {
            // Another call may have been told of the longer TTL, or of the grant itself, so the TTL
            // never shrinks and no other call's cancel may release the lock.
            let deadline =
                record.deadline.filter(|old| old.at_ms > deadline.at_ms).or(Some(deadline));
            let only_this_call = record.tickets == [ask.ticket];
            let tickets = if only_this_call { vec![ask.ticket] } else { Vec::new() };
            return self.put(slot, ask.owner.clone(), deadline, tickets).map(token);
        }
        if ask.wait {
            self.join_line(db, &slot.key, ask)?;
            self.index_holder(db, key, slot.deadline());
        }
        Ok(Reply { item: self.item(&slot, true), ..done(false) })
    }

    /// Withdraws a call. It is done if that released a grant that no call is left to hear of.
    pub fn cancel(&mut self, db: u32, key: &Bytes, cancel: &Cancel) -> Reply {
        if let Some(mut place) = self.place_of(db, key, &cancel.owner) {
            place.waiter.calls.retain(|call| call.ticket != cancel.ticket);
            self.update(place);
        }
        let slot = self.load(db, key);
        let mut tickets = slot.record.as_ref().map_or(Vec::new(), |record| record.tickets.clone());
        if !tickets.contains(&cancel.ticket) {
            let is_settled = tickets.is_empty() && slot.value() == Some(&cancel.owner);
            let held = slot.record.filter(|_| is_settled && self.has_level(LEVEL_2));
            return Reply { token: held.map_or(0, |record| record.token), ..done(false) };
        }
        tickets.retain(|&ticket| ticket != cancel.ticket);
        if tickets.is_empty() {
            return done(self.delete(slot));
        }
        let deadline = slot.deadline();
        self.place(slot, cancel.owner.clone(), deadline, tickets);
        done(false)
    }

    pub fn queue(&self, db: u32, key: &[u8]) -> Queue {
        if self.work.meta.waiters == 0 {
            return Queue::default();
        }
        self.fetch(&layout::queue(db, key)).unwrap_or_default()
    }

    /// Grants a key that has just been freed to the first in line.
    pub fn hand_over(&mut self, db: u32, key: &Bytes) {
        let queue = self.queue(db, key);
        if let Some(journal) = &mut self.work.journal {
            journal.read_queue(db, key, queue.version);
        }
        if queue.waiters == 0 {
            return;
        }
        let line = layout::in_line(WAITERS, db, key, b"");
        let first = self.range(&line, &layout::end_of(&line)).next();
        let Some(mut place) = first.map(Place::decode) else { return };

        let calls = std::mem::take(&mut place.waiter.calls);
        let (slot, deadline) = (self.load(db, key), self.deadline_after(place.waiter.ttl_ms));
        let tickets = calls.iter().map(|call| call.ticket).collect();
        let token = self.place(slot, place.waiter.owner.clone(), Some(deadline), tickets);
        self.work.report.wakes.extend(calls.iter().map(|call| place.wake(call, Some(token))));
        self.update(place);
    }

    pub fn hand_over_all(&mut self, db: u32) {
        for (stored, _) in self.all(&[QUEUES, db as u8]) {
            self.hand_over(db, &stored.slice(2..));
        }
    }

    /// Keeps the deadline of a lock that somebody waits for in an index of their own, so that its
    /// hand-over does not wait behind the sweep of other keys.
    pub fn index_holder(&mut self, db: u32, key: &[u8], deadline: Option<Deadline>) {
        let (queue, holder_until_ms) = (self.queue(db, key), deadline.map(|it| it.at_ms));
        if queue.waiters == 0
            || queue.holder_until_ms == holder_until_ms
            || !self.has_level(LEVEL_2)
        {
            return;
        }
        let entry = |at_ms| layout::deadline(AWAITED, at_ms, &layout::join(&[&[db as u8], key]));
        if let Some(old_ms) = queue.holder_until_ms {
            self.erase(&entry(old_ms));
        }
        if let Some(new_ms) = holder_until_ms {
            self.write(&entry(new_ms), Some(Bytes::new()));
        }
        self.store(&layout::queue(db, key), &Queue { holder_until_ms, ..queue });
    }

    /// For the lines that were there before level 2.
    pub fn index_all_holders(&mut self) {
        for (stored, _) in self.all(&[QUEUES]) {
            let (db, key) = (stored[1].into(), stored.slice(2..));
            let deadline = self.load(db, &key).deadline();
            self.index_holder(db, &key, deadline);
        }
    }

    /// Expires the overdue locks that somebody waits for, up to a bound.
    pub fn expire_awaited(&mut self) {
        let (end, mut spent) = (layout::deadline(AWAITED, self.now_ms(), b""), 0);
        while self.work.meta.waiters > 0 && spent < SWEEP_RECORDS {
            let Some((entry, _)) = self.range(&[AWAITED], &end).next() else { break };
            let (lock, before) = (layout::split_deadline(&entry).1, self.work.record_bytes);
            self.load(lock[0].into(), &lock.slice(1..));
            spent += weight(self.work.record_bytes - before);
        }
    }

    /// Starts or renews the lease of the batch's origin.
    pub fn renew_host(&mut self) {
        let host = Host { origin: self.work.origin, until_ms: self.now_ms() + WAITER_LEASE_MS };
        let hosts = &mut self.work.meta.hosts;
        hosts.retain(|other| other.origin != host.origin);
        hosts.push(host);
    }

    /// For a new term: nobody could renew while there was no leader.
    pub fn renew_all_hosts(&mut self) {
        let until_ms = self.now_ms() + WAITER_LEASE_MS;
        self.work.meta.hosts.iter_mut().for_each(|host| host.until_ms = until_ms);
    }

    /// Drops, all at once, the calls of every node whose lease has ended.
    pub fn drop_dead_waiters(&mut self) {
        let now_ms = self.now_ms();
        let ended = self.work.meta.hosts.extract_if(.., |host| now_ms > host.until_ms);
        let dead: Vec<_> = ended.map(|host| host.origin).collect();
        if dead.is_empty() {
            return;
        }
        for mut place in self.all(&[WAITERS]).into_iter().map(Place::decode) {
            let gone = place.waiter.calls.extract_if(.., |call| dead.contains(&call.origin));
            let gone: Vec<_> = gone.collect();
            if !gone.is_empty() {
                self.work.report.wakes.extend(gone.iter().map(|call| place.wake(call, None)));
                self.update(place);
            }
        }
    }

    fn join_line(&mut self, db: u32, key: &Bytes, ask: &Acquire) -> Result<(), Refusal> {
        let mut place = match self.place_of(db, key, &ask.owner) {
            Some(place) => place,
            None => self.new_place(db, key, &ask.owner)?,
        };
        let calls = &mut place.waiter.calls;
        calls.retain(|call| call.ticket != ask.ticket);
        if calls.len() == CALLS_PER_WAITER_MAX {
            return Err(Refusal::TooManyWaiters);
        }
        calls.push(Call { ticket: ask.ticket, origin: self.work.origin });
        place.waiter.ttl_ms = place.waiter.ttl_ms.max(ask.ttl_ms);
        self.update(place);
        self.renew_host();
        Ok(())
    }

    fn new_place(&mut self, db: u32, key: &Bytes, owner: &Bytes) -> Result<Place, Refusal> {
        if self.work.meta.waiters >= WAITERS_MAX
            || self.queue(db, key).waiters >= WAITERS_PER_LOCK_MAX
        {
            return Err(Refusal::TooManyWaiters);
        }
        self.resize_queue(db, key, 1);
        let position = self.work.meta.queue_version.to_be_bytes();
        self.write(&layout::in_line(POSITIONS, db, key, owner), Some(position.to_vec().into()));
        let stored = layout::in_line(WAITERS, db, key, &position);
        let waiter = Waiter { owner: owner.clone(), ..Waiter::default() };
        Ok(Place { db, key: key.clone(), stored, waiter })
    }

    fn place_of(&self, db: u32, key: &[u8], owner: &[u8]) -> Option<Place> {
        let position = self.raw(&layout::in_line(POSITIONS, db, key, owner))?;
        let stored = layout::in_line(WAITERS, db, key, &position);
        self.raw(&stored).map(|waiter| Place::decode((stored.into_vec().into(), waiter)))
    }

    /// Stores a place, or gives it up if no call waits for it any more.
    fn update(&mut self, Place { db, key, stored, waiter }: Place) {
        if waiter.calls.is_empty() {
            self.erase(&stored);
            self.erase(&layout::in_line(POSITIONS, db, &key, &waiter.owner));
            self.resize_queue(db, &key, -1);
        } else {
            self.store(&stored, &waiter);
            self.resize_queue(db, &key, 0);
        }
    }

    /// Records a change to a queue, which gives it a new version.
    fn resize_queue(&mut self, db: u32, key: &[u8], by: i32) {
        let old = self.queue(db, key);
        let waiters = old.waiters.saturating_add_signed(by);
        if waiters == 0 {
            self.index_holder(db, key, None);
        }
        let meta = &mut self.work.meta;
        meta.waiters = meta.waiters.saturating_add_signed(by);
        meta.queue_version += 1;
        let version = meta.queue_version;
        match waiters {
            0 => self.erase(&layout::queue(db, key)),
            _ => self.store(&layout::queue(db, key), &Queue { waiters, version, ..old }),
        }
    }
}
