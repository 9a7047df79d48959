//! A lock goes to whoever has waited longest. The check takes from the state only who waits, and not in
//! which order.

use std::collections::BTreeMap;

use bytes::Bytes;
use nxkv_machine::{Change, Report, contended_locks};
use nxkv_store::StateGuard;

use crate::paths::RarePath;

/// A key and an owner.
type Place = (Bytes, Bytes);

/// The entry since which each owner has waited.
#[derive(Default)]
pub struct Lines(BTreeMap<Place, u64>);

impl Lines {
    pub fn check(&mut self, index: u64, state: &StateGuard, report: &Report) -> Result<(), String> {
        let waiting = contended_locks(state, usize::MAX).into_iter().flat_map(|lock| {
            lock.waiting.into_iter().map(move |waiter| (lock.item.key.clone(), waiter.owner))
        });
        let woken = report.wakes.iter().map(|wake| (wake.key.clone(), wake.owner.clone()));
        let puts = report.events.iter().filter(|event| event.change == Change::Put);
        let grants = puts.filter_map(|event| {
            let (owner, token) = event.value_and_token();
            (token == event.revision).then(|| (event.key.clone(), owner))
        });
        self.advance(index, waiting.collect(), &woken.collect::<Vec<_>>(), grants.collect())
    }

    /// `waiting` is after the entry. One that it has `woken` may have joined the line again, at its end.
    fn advance(
        &mut self,
        index: u64,
        waiting: Vec<Place>,
        woken: &[Place],
        grants: Vec<Place>,
    ) -> Result<(), String> {
        let since = |place: &Place| self.0.get(place).copied().unwrap_or(index);
        let still_since = |place: &Place| if woken.contains(place) { index } else { since(place) };
        let now: BTreeMap<_, _> = waiting.iter().map(|it| (it.clone(), still_since(it))).collect();
        for grant @ (key, owner) in &grants {
            let others = now.iter().filter(|((awaited, _), _)| awaited == key);
            let Some(((_, other), &longest)) = others.min_by_key(|(_, since)| **since) else {
                continue;
            };
            RarePath::WaitersOrdered.take();
            if longest < since(grant) {
                return Err(format!(
                    "entry {index} gave {key:?} to {owner:?}, but {other:?} has waited since {longest}"
                ));
            }
        }
        self.0 = now;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_longest_waiter_may_be_granted_a_lock() {
        let places = |owners: &str| -> Vec<Place> {
            owners.bytes().map(|owner| ("door".into(), vec![owner].into())).collect()
        };
        let grant = |owner, left| {
            let mut lines = Lines::default();
            lines.advance(1, places("a"), &[], Vec::new())?;
            lines.advance(2, places("ba"), &[], Vec::new())?;
            lines.advance(3, places(left), &places(owner), places(owner))
        };
        assert_eq!(grant("a", "b"), Ok(()));
        assert!(grant("b", "a").is_err());
        assert!(grant("c", "ab").is_err());
        assert_eq!(grant("b", ""), Ok(()), "the first may have left");
    }
}
