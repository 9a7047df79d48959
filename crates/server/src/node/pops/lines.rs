//! The lines in which this node's blocked pops wait, one for each key and type. There is no I/O here.
//!
//! Only the first call of a line is woken, and only it tries to pop. So the calls are served in order,
//! and a push costs this node one attempt however many wait. The table knows nothing of what the keys
//! hold: a call that is woken looks for itself, so a needless wake does no harm.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use nxkv_machine::command::ValueType;

/// A database, a key, and the type that the key must have.
pub type LineName = (u32, Bytes, ValueType);

/// Whether a call may try to pop.
#[derive(Debug, PartialEq, Eq)]
pub enum MayPop {
    Now,
    /// It is first for one key, but its pop would take from another, for which an older call is first.
    /// That one is about to be served, which need not wake this one, so it must look again.
    Soon,
    /// It will be woken.
    Later,
}

/// The calls that wait. `W` stands for the way to wake one.
pub struct Lines<W> {
    calls: HashMap<u64, (Vec<LineName>, W)>,
    /// Ids rise, so the lowest is the first in line.
    lines: HashMap<LineName, BTreeSet<u64>>,
    last_id: u64,
}

impl<W> Default for Lines<W> {
    fn default() -> Self {
        Self { calls: HashMap::new(), lines: HashMap::new(), last_id: 0 }
    }
}

impl<W> Lines<W> {
    /// Puts a call at the end of each of its lines, and returns its id.
    pub fn join(&mut self, names: Vec<LineName>, waker: W) -> u64 {
        self.last_id += 1;
        for name in &names {
            self.lines.entry(name.clone()).or_default().insert(self.last_id);
        }
        self.calls.insert(self.last_id, (names, waker));
        self.last_id
    }

    /// Takes a call out, and wakes those who become first.
    pub fn leave(&mut self, id: u64, mut wake: impl FnMut(&W)) {
        let (names, _) = self.calls.remove(&id).expect("a call leaves once");
        for name in names {
            // A call may name a key twice.
            let Some(line) = self.lines.get_mut(&name) else { continue };
            let was_first = line.first() == Some(&id);
            line.remove(&id);
            match line.first() {
                Some(next) if was_first => wake(&self.calls[next].1),
                Some(_) => {}
                None => drop(self.lines.remove(&name)),
            }
        }
    }

    /// A key has been written, and may hold elements.
    pub fn on_put(&self, db: u32, key: &Bytes, mut wake: impl FnMut(&W)) {
        for of in [ValueType::List, ValueType::SortedSet] {
            if let Some(first) = self.lines.get(&(db, key.clone(), of)).and_then(BTreeSet::first) {
                wake(&self.calls[first].1);
            }
        }
    }

    /// Any key may have been written.
    pub fn on_gap(&self, wake: impl FnMut(&W)) {
        self.lines.values().flat_map(BTreeSet::first).map(|id| &self.calls[id].1).for_each(wake);
    }

    /// `filled` has the indices, among the call's keys, of those that hold elements, in order.
    pub fn may_pop(&self, id: u64, filled: &[usize]) -> MayPop {
        let is_first = |key_index: &usize| self.line(id, *key_index).first() == Some(&id);
        match filled.iter().position(is_first) {
            Some(0) => MayPop::Now,
            Some(_) => MayPop::Soon,
            None => MayPop::Later,
        }
    }

    /// How many wait for the key with this index among a call's keys.
    pub fn length(&self, id: u64, key_index: usize) -> usize {
        self.line(id, key_index).len()
    }

    pub fn calls(&self) -> usize {
        self.calls.len()
    }

    fn line(&self, id: u64, key_index: usize) -> &BTreeSet<u64> {
        &self.lines[&self.calls[&id].0[key_index]]
    }
}

#[cfg(test)]
mod tests {
    use ValueType::{List, SortedSet};

    use super::*;

    /// Each character is a key.
    fn join(lines: &mut Lines<&'static str>, who: &'static str, keys: &str, of: ValueType) -> u64 {
        lines.join(keys.bytes().map(|key| (0, vec![key].into(), of)).collect(), who)
    }

    fn woken(event: impl FnOnce(&mut dyn FnMut(&&'static str))) -> Vec<&'static str> {
        let mut woken = Vec::new();
        event(&mut |who| woken.push(*who));
        woken.sort_unstable();
        woken
    }

    #[test]
    fn only_the_first_of_a_line_is_woken_and_it_passes_its_turn_on() {
        let mut lines = Lines::default();
        let [ann, bob, cy] = ["ann", "bob", "cy"].map(|who| join(&mut lines, who, "aa", List));
        let di = join(&mut lines, "di", "a", SortedSet);
        assert_eq!(woken(|wake| lines.on_put(0, &"a".into(), wake)), ["ann", "di"]);
        assert_eq!(woken(|wake| lines.on_gap(wake)), ["ann", "di"]);
        assert!(woken(|wake| lines.on_put(1, &"a".into(), wake)).is_empty());
        assert_eq!([ann, bob].map(|id| lines.may_pop(id, &[0, 1])), [MayPop::Now, MayPop::Later]);

        assert!(woken(|wake| lines.leave(bob, wake)).is_empty());
        assert_eq!(woken(|wake| lines.leave(ann, wake)), ["cy"]);
        assert_eq!((lines.may_pop(cy, &[0]), lines.may_pop(cy, &[])), (MayPop::Now, MayPop::Later));
        [cy, di].into_iter().for_each(|id| lines.leave(id, |_| panic!("nobody is behind")));
        assert!(lines.calls.is_empty() && lines.lines.is_empty());
    }

    #[test]
    fn a_call_on_two_keys_does_not_take_what_an_older_one_waits_for() {
        let mut lines = Lines::default();
        let (ann, bob) = (join(&mut lines, "ann", "a", List), join(&mut lines, "bob", "ab", List));
        assert_eq!(lines.may_pop(bob, &[0]), MayPop::Later);
        assert_eq!(lines.may_pop(bob, &[1]), MayPop::Now);
        assert_eq!(lines.may_pop(bob, &[0, 1]), MayPop::Soon);
        assert_eq!(woken(|wake| lines.leave(ann, wake)), ["bob"]);
        assert_eq!(lines.may_pop(bob, &[0, 1]), MayPop::Now);
    }
}
