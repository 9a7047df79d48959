//! The lines in which this node's blocked pops wait, one for each key and type. There is no I/O here.
//!
//! Only the first call that waits in a line is woken. It tries to pop if the key holds more elements than
//! the attempts under way will take, and once its attempt is on its way the next is woken. So the calls
//! reach the log in order, and can share a commit, while a push costs one attempt however many wait.
//!
//! The table knows nothing of what the keys hold: a call that is woken looks for itself, so a needless
//! wake does no harm.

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

/// The blocked calls. `W` stands for the way to wake one.
pub struct Lines<W> {
    calls: HashMap<u64, (Vec<LineName>, W)>,
    lines: HashMap<LineName, Line>,
    last_id: u64,
}

/// The ids of one line's calls. They rise, so the lowest is the first.
#[derive(Default)]
struct Line {
    waiting: BTreeSet<u64>,
    attempting: BTreeSet<u64>,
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
            self.lines.entry(name.clone()).or_default().waiting.insert(self.last_id);
        }
        self.calls.insert(self.last_id, (names, waker));
        self.last_id
    }

    /// A call's attempt is on its way to the log.
    pub fn on_attempt(&mut self, id: u64, wake: impl FnMut(&W)) {
        self.move_call(id, |line| _ = line.attempting.insert(id), wake);
    }

    /// Its attempt took nothing, and it has its old place again.
    pub fn on_miss(&mut self, id: u64, wake: impl FnMut(&W)) {
        self.move_call(id, |line| _ = line.waiting.insert(id), wake);
    }

    pub fn leave(&mut self, id: u64, wake: impl FnMut(&W)) {
        self.move_call(id, |_| {}, wake);
        self.calls.remove(&id);
    }

    /// Takes a call out of each of its lines, lets `put_back` have the line, and wakes whoever may now go.
    fn move_call(&mut self, id: u64, put_back: impl Fn(&mut Line), mut wake: impl FnMut(&W)) {
        for name in &self.calls[&id].0 {
            // A call may name a key twice.
            let Some(line) = self.lines.get_mut(name) else { continue };
            let was_ahead = line.attempting.remove(&id) || line.waiting.first() == Some(&id);
            line.waiting.remove(&id);
            put_back(line);
            match line.waiting.first() {
                Some(next) if was_ahead && *next != id => wake(&self.calls[next].1),
                None if line.attempting.is_empty() => drop(self.lines.remove(name)),
                _ => {}
            }
        }
    }

    /// A key has been written, and may hold elements.
    pub fn on_put(&self, db: u32, key: &Bytes, mut wake: impl FnMut(&W)) {
        for of in [ValueType::List, ValueType::SortedSet] {
            let line = self.lines.get(&(db, key.clone(), of));
            if let Some(first) = line.and_then(|line| line.waiting.first()) {
                wake(&self.calls[first].1);
            }
        }
    }

    /// Any key may have been written.
    pub fn on_gap(&self, wake: impl FnMut(&W)) {
        let firsts = self.lines.values().flat_map(|line| line.waiting.first());
        firsts.map(|id| &self.calls[id].1).for_each(wake);
    }

    /// Whether a call is the first that waits in any of its lines.
    pub fn is_first(&self, id: u64) -> bool {
        self.calls[&id].0.iter().any(|name| self.lines[name].waiting.first() == Some(&id))
    }

    /// `sizes` has how many elements each of the call's keys holds.
    pub fn may_pop(&self, id: u64, sizes: &[usize]) -> MayPop {
        let has_turn = |(name, &size): (&LineName, &usize)| {
            let line = &self.lines[name];
            line.waiting.first() == Some(&id) && size > line.attempting.len()
        };
        let mut filled = self.calls[&id].0.iter().zip(sizes).filter(|(_, size)| **size > 0);
        match filled.position(has_turn) {
            Some(0) => MayPop::Now,
            Some(_) => MayPop::Soon,
            None => MayPop::Later,
        }
    }

    pub fn calls(&self) -> usize {
        self.calls.len()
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
        assert_eq!([ann, bob].map(|id| lines.may_pop(id, &[1, 1])), [MayPop::Now, MayPop::Later]);

        assert!(woken(|wake| lines.leave(bob, wake)).is_empty());
        assert_eq!(woken(|wake| lines.leave(ann, wake)), ["cy"]);
        assert_eq!(
            (lines.may_pop(cy, &[1, 1]), lines.may_pop(cy, &[0, 0])),
            (MayPop::Now, MayPop::Later)
        );
        [cy, di].into_iter().for_each(|id| lines.leave(id, |_| panic!("nobody is behind")));
        assert!(lines.calls.is_empty() && lines.lines.is_empty());
    }

    #[test]
    fn as_many_attempts_go_together_as_there_are_elements() {
        let mut lines = Lines::default();
        let [ann, bob, cy] = ["ann", "bob", "cy"].map(|who| join(&mut lines, who, "a", List));
        assert_eq!(woken(|wake| lines.on_attempt(ann, wake)), ["bob"]);
        assert_eq!([1, 2].map(|size| lines.may_pop(bob, &[size])), [MayPop::Later, MayPop::Now]);
        assert_eq!(woken(|wake| lines.on_attempt(bob, wake)), ["cy"]);
        assert_eq!([2, 3].map(|size| lines.may_pop(cy, &[size])), [MayPop::Later, MayPop::Now]);

        // Another node has taken an element, and one more has come.
        assert_eq!(woken(|wake| lines.leave(ann, wake)), ["cy"]);
        assert!(woken(|wake| lines.on_miss(bob, wake)).is_empty());
        assert_eq!([bob, cy].map(|id| lines.may_pop(id, &[1])), [MayPop::Now, MayPop::Later]);
    }

    #[test]
    fn a_call_on_two_keys_does_not_take_what_an_older_one_waits_for() {
        let mut lines = Lines::default();
        let (ann, bob) = (join(&mut lines, "ann", "a", List), join(&mut lines, "bob", "ab", List));
        assert_eq!(lines.may_pop(bob, &[1, 0]), MayPop::Later);
        assert_eq!(lines.may_pop(bob, &[0, 1]), MayPop::Now);
        assert_eq!(lines.may_pop(bob, &[1, 1]), MayPop::Soon);
        assert_eq!(woken(|wake| lines.leave(ann, wake)), ["bob"]);
        assert_eq!(lines.may_pop(bob, &[1, 1]), MayPop::Now);
    }
}
