//! The cluster clock, as a leader reads it.
//!
//! A leader goes on from the last stamp before its term, counting from the moment at which it applied
//! that stamp. It applied it no sooner than it was made, so the clock never gains on real time and no
//! TTL is cut short. It loses only the time that the stamp took to arrive. No wall clock has a part.
//!
//! Say node 2 applies a stamp of 6,000 ms, and wins an election 30 ms later. Its first stamp is 6,030.

use std::time::Duration;

use nxkv_machine::command::Leader;
use parking_lot::Mutex;

/// Each method takes `now` from the steady clock.
#[derive(Default)]
pub struct ClusterClock(Mutex<Stamps>);

#[derive(Default)]
struct Stamps {
    last: Option<Stamp>,
    /// The leader of the last entry applied, and the last stamp before that leader's first entry.
    base: Option<(Leader, Stamp)>,
}

#[derive(Clone, Copy)]
struct Stamp {
    ms: u64,
    /// When this node applied it, by the steady clock.
    applied: Duration,
}

impl ClusterClock {
    /// For a state that was loaded or came as a snapshot, and whose last stamp is `ms`.
    pub fn restart(&self, ms: u64, now: Duration) {
        *self.0.lock() = Stamps { last: Some(Stamp { ms, applied: now }), base: None };
    }

    /// An entry has been applied. Those that Raft makes for itself have no stamp.
    pub fn applied(&self, leader: Leader, stamp_ms: Option<u64>, now: Duration) {
        let mut stamps = self.0.lock();
        if stamps.base.is_none_or(|(based, _)| based != leader) {
            stamps.base = stamps.last.map(|last| (leader, last));
        }
        if let Some(ms) = stamp_ms {
            stamps.last = Some(Stamp { ms, applied: now });
        }
    }

    /// The time in milliseconds, if the last entry applied is `node`'s own. It holds only
    /// in the term that it comes with.
    pub fn read(&self, node: u64, now: Duration) -> Option<(Leader, u64)> {
        let (leader, base) = self.0.lock().base.filter(|(leader, _)| leader.node == node)?;
        Some((leader, base.ms + now.saturating_sub(base.applied).as_millis() as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(ms: u64) -> Duration {
        Duration::from_millis(ms)
    }

    fn leader(term: u64, node: u64) -> Leader {
        Leader { term, node }
    }

    fn time(clock: &ClusterClock, node: u64) -> Option<(Leader, u64)> {
        clock.read(node, ms(0))
    }

    #[test]
    fn only_a_leader_that_has_applied_its_first_entry_has_the_time() {
        let clock = ClusterClock::default();
        clock.restart(5_000, ms(0));
        assert_eq!(time(&clock, 1), None);
        clock.applied(leader(1, 2), Some(6_000), ms(0));
        assert_eq!(time(&clock, 1), None);
        clock.applied(leader(2, 1), None, ms(0));
        assert_eq!(time(&clock, 1).unwrap().0, leader(2, 1));
        clock.applied(leader(3, 2), None, ms(0));
        assert_eq!(time(&clock, 1), None);
    }

    #[test]
    fn a_leader_counts_on_from_when_it_applied_the_last_stamp_and_no_faster_than_real_time() {
        let clock = ClusterClock::default();
        clock.restart(0, ms(0));
        clock.applied(leader(1, 2), Some(6_000), ms(100));
        clock.applied(leader(2, 1), None, ms(130));
        // Its own stamps do not move the base, or each would lose the time that it took to commit.
        clock.applied(leader(2, 1), Some(6_001), ms(135));
        assert_eq!(clock.read(1, ms(140)), Some((leader(2, 1), 6_040)));
    }
}
