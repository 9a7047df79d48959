//! The state as the machine sees it: an ordered map of bytes.

use std::{borrow::Borrow, cmp::Ordering, collections::BTreeMap, iter, ops::Bound};

use bytes::Bytes;
use smallvec::SmallVec;

/// A storage key. A short one lies inline, so that searching a tree of them follows no pointers.
pub type Key = SmallVec<[u8; 48]>;

/// Records in key order.
pub type Records<'a> = Box<dyn Iterator<Item = (Bytes, Bytes)> + 'a>;

/// Changes to the map. `None` deletes.
pub type Writes = BTreeMap<Key, Option<Bytes>>;

/// Read access to the state. It cannot fail: a store that cannot read stops the node.
pub trait View {
    fn get(&self, key: &[u8]) -> Option<Bytes>;

    /// The records from `from` up to, but not including, `to`, which is never below `from`.
    fn range(&self, from: &[u8], to: &[u8]) -> Records<'_>;
}

/// Lays `overlay` over `base`. Both must be in key order.
pub fn merge(
    base: impl Iterator<Item = (Bytes, Bytes)>,
    overlay: impl Iterator<Item = (Bytes, Option<Bytes>)>,
) -> impl Iterator<Item = (Bytes, Bytes)> {
    let (mut base, mut overlay) = (base.peekable(), overlay.peekable());
    iter::from_fn(move || {
        loop {
            let order = match (base.peek(), overlay.peek()) {
                (Some((below, _)), Some((above, _))) => below.cmp(above),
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

pub(super) fn between<'m, K: Borrow<[u8]> + Ord, V: Clone>(
    map: &'m BTreeMap<K, V>,
    from: &[u8],
    to: &[u8],
) -> impl Iterator<Item = (Bytes, V)> + use<'m, K, V> {
    map.range::<[u8], _>((Bound::Included(from), Bound::Excluded(to)))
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

    fn range(&self, from: &[u8], to: &[u8]) -> Records<'_> {
        Box::new(between(&self.0, from, to))
    }
}
