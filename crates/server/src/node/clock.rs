//! The cluster clock, as a leader reads it.
//!
//! A leader goes on from the last stamp before its term, counting from the moment at which it applied
//! that stamp. It applied it no sooner than it was made, so the clock never gains on real time and no
//! TTL is cut short. It loses only the time that the stamp took to arrive. No wall clock has a part.

use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::steady;

/// A term, and the node that leads it.
pub type Reign = (u64, u64);

#[derive(Default)]
pub struct ClusterClock(Mutex<Stamps>);

#[derive(Default)]
struct Stamps {
    last: Option<Stamp>,
    /// The reign of the last entry applied, and the last stamp before it.
    base: Option<(Reign, Stamp)>,
}

#[derive(Clone, Copy)]
struct Stamp {
    ms: u64,
    /// By [`steady`].
    applied: Duration,
}

impl ClusterClock {
    /// For a state that did not come entry by entry.
    pub fn restart(&self, ms: u64) {
        *self.0.lock() = Stamps { last: Some(Stamp { ms, applied: steady() }), base: None };
    }

    pub fn applied(&self, reign: Reign, stamp_ms: Option<u64>) {
        let mut stamps = self.0.lock();
        if stamps.base.is_none_or(|(based, _)| based != reign) {
            stamps.base = stamps.last.map(|last| (reign, last));
        }
        if let Some(ms) = stamp_ms {
            stamps.last = Some(Stamp { ms, applied: steady() });
        }
    }

    /// The time in milliseconds, if the last entry applied is `node`'s own. It is good only under the reign it comes with.
    pub fn read(&self, node: u64) -> Option<(Reign, u64)> {
        let (reign, base) = self.0.lock().base.filter(|((_, leader), _)| *leader == node)?;
        Some((reign, base.ms + (steady() - base.applied).as_millis() as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(clock: &ClusterClock, node: u64) -> Option<(Reign, u64)> {
        clock.read(node)
    }

    #[test]
    fn only_a_leader_that_has_applied_its_first_entry_has_the_time() {
        let clock = ClusterClock::default();
        clock.restart(5_000);
        assert_eq!(time(&clock, 1), None);
        clock.applied((1, 2), Some(6_000));
        assert_eq!(time(&clock, 1), None);
        clock.applied((2, 1), None);
        assert_eq!(time(&clock, 1).unwrap().0, (2, 1));
        clock.applied((3, 2), None);
        assert_eq!(time(&clock, 1), None);
    }

    #[test]
    fn a_leader_counts_on_from_when_it_applied_the_last_stamp_and_no_faster_than_real_time() {
        let (clock, before) = (ClusterClock::default(), steady());
        clock.restart(0);
        clock.applied((1, 2), Some(6_000));
        std::thread::sleep(Duration::from_millis(30));
        clock.applied((2, 1), None);
        // Its own stamps do not move the base, or each would lose the time that it took to commit.
        clock.applied((2, 1), Some(6_001));

        let now_ms = time(&clock, 1).unwrap().1;
        assert!(
            (6_030..=6_000 + (steady() - before).as_millis() as u64).contains(&now_ms),
            "{now_ms}"
        );
    }
}
