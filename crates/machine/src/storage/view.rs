//! The state as the machine sees it: an ordered map of bytes.

use std::{borrow::Borrow, cmp::Ordering, collections::BTreeMap, iter, ops::Bound};

use bytes::Bytes;
use smallvec::SmallVec;

/// A storage key. A short one lies inline, so that searching a tree of them follows no pointers.
pub type Key = SmallVec<[u8; INLINE_KEY_BYTES]>;
const INLINE_KEY_BYTES: usize = 48;

/// Records in key order, or its reverse.
pub type Records<'a> = Box<dyn Iterator<Item = (Bytes, Bytes)> + 'a>;

/// Changes to the map. `None` deletes.
pub type Writes = BTreeMap<Key, Option<Bytes>>;

/// Read access to the state. It cannot fail: a store that cannot read stops the node.
pub trait View {
    fn get(&self, key: &[u8]) -> Option<Bytes>;

    /// The records from `from` up to, but not including, `to`, which is never below `from`.
    fn range(&self, from: &[u8], to: &[u8]) -> Records<'_> {
        self.range_going(Direction::Up, from, to)
    }

    /// [`Self::range`], from either end.
    fn range_going(&self, direction: Direction, from: &[u8], to: &[u8]) -> Records<'_>;
}

/// Which way to go through keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Up,
    Down,
}

impl Direction {
    pub fn down_if(is_down: bool) -> Self {
        if is_down { Self::Down } else { Self::Up }
    }

    /// Goes through items that are in rising order.
    pub fn through<I: DoubleEndedIterator>(self, mut items: I) -> impl Iterator<Item = I::Item> {
        iter::from_fn(move || if self == Self::Up { items.next() } else { items.next_back() })
    }

    /// Lays `overlay` over `base`. Both must go this way.
    pub fn merge(
        self,
        base: impl Iterator<Item = (Bytes, Bytes)>,
        overlay: impl Iterator<Item = (Bytes, Option<Bytes>)>,
    ) -> impl Iterator<Item = (Bytes, Bytes)> {
        let (mut base, mut overlay) = (base.peekable(), overlay.peekable());
        iter::from_fn(move || {
            loop {
                let order = match (base.peek(), overlay.peek()) {
                    (Some((below, _)), Some((above, _))) if self == Self::Up => below.cmp(above),
                    (Some((below, _)), Some((above, _))) => above.cmp(below),
                    (None, Some(_)) => Ordering::Greater,
                    (_, None) => Ordering::Less,
                };
                match order {
                    Ordering::Less => return base.next(),
                    Ordering::Equal => drop(base.next()),
                    Ordering::Greater => {}
                }
                if let Some((key, Some(value))) = overlay.next() {
                    return Some((key, value));
                }
            }
        })
    }
}

/// The records of a map from `from` up to `to` (or the end).
pub fn between<'m, K: Borrow<[u8]> + Ord, V: Clone>(
    map: &'m BTreeMap<K, V>,
    from: &[u8],
    to: Option<&[u8]>,
) -> impl DoubleEndedIterator<Item = (Bytes, V)> + use<'m, K, V> {
    map.range::<[u8], _>((Bound::Included(from), to.map_or(Bound::Unbounded, Bound::Excluded)))
        .map(|(key, value)| (Bytes::copy_from_slice(key.borrow()), value.clone()))
}

/// A state held wholly in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory(pub BTreeMap<Bytes, Bytes>);

impl Memory {
    pub fn write(&mut self, writes: Writes) {
        for (key, value) in writes {
            match value {
                Some(value) => self.0.insert(Bytes::copy_from_slice(&key), value),
                None => self.0.remove(&key[..]),
            };
        }
    }
}

impl View for Memory {
    fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.0.get(key).cloned()
    }

    fn range_going(&self, direction: Direction, from: &[u8], to: &[u8]) -> Records<'_> {
        Box::new(direction.through(between(&self.0, from, Some(to))))
    }
}
