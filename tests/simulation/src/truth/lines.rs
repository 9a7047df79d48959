//! A lock goes to whoever has waited longest. The check takes from the state only who waits, and not in
//! which order.

use std::collections::BTreeMap;

use bytes::Bytes;
use nxkv_machine::{Change, Report, contended_locks};
use nxkv_store::StateGuard;

use crate::paths::Path;

/// For each key and owner that waits for it, the entry since which it has.
#[derive(Default)]
pub struct Lines(BTreeMap<(Bytes, Bytes), u64>);

impl Lines {
    pub fn check(&mut self, index: u64, state: &StateGuard, report: &Report) {
        let locks = contended_locks(state, usize::MAX).into_iter();
        let waiting = locks.flat_map(|lock| {
            lock.waiting.into_iter().map(move |waiter| (lock.item.key.clone(), waiter.owner))
        });
        // One that was woken may have joined the line again, at its end.
        let woken = report.wakes.iter().map(|wake| (wake.key.clone(), wake.owner.clone()));
        let woken: Vec<_> = woken.collect();
        let since = |place: &_| self.0.get(place).copied().unwrap_or(index);
        let still_since = |place: &_| if woken.contains(place) { index } else { since(place) };
        let now: BTreeMap<_, _> =
            waiting.map(|place| (place.clone(), still_since(&place))).collect();

        for event in report.events.iter().filter(|event| event.change == Change::Put) {
            let (owner, token) = event.value_and_token();
            let others = now.iter().filter(|((key, _), _)| *key == event.key);
            let longest = others.min_by_key(|(_, since)| **since);
            if let Some(((key, other), &other_since)) = longest.filter(|_| token == event.revision)
            {
                Path::WaitersOrdered.take();
                assert!(
                    since(&(key.clone(), owner.clone())) <= other_since,
                    "entry {index} gave {key:?} to {owner:?}, and {other:?} has waited since {other_since}"
                );
            }
        }
        self.0 = now;
    }
}
