//! Draws from a seed, and a random key.
//!
//! Keys are stored by name, and nothing knows the n-th. So the search splits them at the first bit in which
//! their names differ, and splits each part again. A part of one key is a candidate:
//!
//! ```text
//! [config user:1 user:2 user:3]  ->  config [user:1 user:2 user:3]  ->  user:1 [user:2 user:3]  ->  ...
//! ```
//!
//! When there are too many parts, some are dropped at random. The candidates that come from the others then
//! stand for the dropped keys too, and count for so much more in the choice.

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::done;
use crate::{
    Direction,
    command::{Item, Op, Refusal, Reply},
    keyspace::{Keyspace, sweep},
    limits::{PAGE_READ_BYTES, RANDOM_KEY_DEPTH_MAX, RANDOM_KEY_OVERDUE_MAX, RANDOM_KEY_PARTS_MAX},
    storage::layout,
};

/// Numbers that follow from a seed, so that every replica draws the same.
pub struct Draws {
    seed: u64,
    count: u64,
}

impl Draws {
    pub fn new(seed: u64) -> Self {
        Self { seed, count: 0 }
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.count += 1;
        xxh3_64_with_seed(&self.count.to_le_bytes(), self.seed) % bound
    }
}

/// One of the keys that start with the operation's.
pub fn key(keys: &mut Keyspace, op: &Op, seed: u64) -> Result<Reply, Refusal> {
    sweep::expire_for_read(keys);
    let (start, end) = layout::records_in(keys.database(op.db).space, &op.key, None);
    let mut search = Search::new(keys, seed);
    let Some(mut place) = search.choose(&start, &end) else { return Ok(done(false)) };

    // One sweep may have left overdue keys. Loading one removes it, or hands it to a waiter.
    for _ in 0..RANDOM_KEY_OVERDUE_MAX {
        let key = layout::split_record(&place).1;
        if search.keys.load(op.db, &key).exists() {
            return Ok(Reply { item: Some(Item { key, ..Item::default() }), ..done(false) });
        }
        let next = search.keys.seek(Direction::Up, &layout::successor(&place), &end);
        match next.or_else(|| search.keys.seek(Direction::Up, &start, &end)) {
            None => return Ok(done(false)),
            Some(_) if search.has_read(PAGE_READ_BYTES) => break,
            Some(next) => place = next,
        }
    }
    Err(Refusal::TooManyOverdue)
}

/// The name that [`key`] would try first, which may be overdue. It changes nothing.
pub fn candidate(keys: &mut Keyspace, op: &Op, seed: u64) -> Option<Bytes> {
    let (start, end) = layout::records_in(keys.database(op.db).space, &op.key, None);
    let mut search = Search::new(keys, seed);
    Some(layout::split_record(&search.choose(&start, &end)?).1)
}

/// One search for a random key. It deals in storage keys, overdue ones included.
struct Search<'a, 'k> {
    keys: &'a mut Keyspace<'k>,
    draws: Draws,
    spent_before: usize,
}

impl<'a, 'k> Search<'a, 'k> {
    fn new(keys: &'a mut Keyspace<'k>, seed: u64) -> Self {
        Self { spent_before: keys.budget.spent, keys, draws: Draws::new(seed) }
    }

    /// `None` if the range is empty.
    fn choose(&mut self, start: &[u8], end: &[u8]) -> Option<Bytes> {
        /// The weight of a new candidate. To raise it, the total of the earlier ones is lowered.
        const WEIGHT: u64 = 1 << 20;
        let whole = [
            self.keys.seek(Direction::Up, start, end)?,
            self.keys.seek(Direction::Down, start, end)?,
        ];
        let (mut parts, mut chosen, mut total) = (vec![whole], None, 0);
        for depth in 0..=RANDOM_KEY_DEPTH_MAX {
            for [first, last] in std::mem::take(&mut parts) {
                if first == last
                    || depth == RANDOM_KEY_DEPTH_MAX
                    || self.has_read(PAGE_READ_BYTES / 2)
                {
                    total += WEIGHT;
                    if self.draws.below(total) < WEIGHT {
                        chosen = Some(first);
                    }
                    continue;
                }
                let middle = split(&first, &last);
                let below = self.keys.seek(Direction::Down, &first, &middle)?;
                let above = self.keys.seek(Direction::Up, &middle, &layout::successor(&last))?;
                parts.extend([[first, below], [above, last]]);
            }
            while parts.len() > RANDOM_KEY_PARTS_MAX {
                let count = parts.len() as u64;
                parts.swap_remove(self.draws.below(count) as usize);
                total = total * (count - 1) / count;
            }
        }
        chosen
    }

    /// A seek reads a whole record, so large values end a search early.
    fn has_read(&self, bytes: usize) -> bool {
        self.keys.budget.spent - self.spent_before > bytes
    }
}

/// The place above `first`, and not above `last`, at which the first bit that differs turns to 1.
fn split(first: &[u8], last: &[u8]) -> Vec<u8> {
    let shared = first.iter().zip(last).take_while(|(one, other)| one == other).count();
    let mut middle = last[..=shared].to_vec();
    if let Some(byte) = first.get(shared) {
        middle[shared] &= u8::MAX << (byte ^ last[shared]).ilog2();
    } else {
        middle[shared] = 0;
    }
    middle
}
