//! Unix time as the members agree on it, so that one wrong wall clock does no harm.
//!
//! If three voters' clocks show 12:00:00, 12:00:01 and 19:00:00, the agreed time is 12:00:01: the
//! latest that a majority have reached.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use parking_lot::Mutex;

/// After this long a member's reading of its wall clock gives way to the next.
const READING_LASTS: Duration = Duration::from_secs(1);

/// The followers' wall clocks, which come to the leader with their answers to its entries.
#[derive(Default)]
pub struct WallClocks(Mutex<BTreeMap<u64, ClockReading>>);

#[derive(Clone, Copy)]
struct ClockReading {
    unix: Duration,
    /// When it came, by the steady clock.
    heard: Duration,
}

impl ClockReading {
    /// What that clock shows at `now`, or a little less, as the reading took time to arrive.
    fn at(self, now: Duration) -> Duration {
        self.unix + now.saturating_sub(self.heard)
    }
}

impl WallClocks {
    /// Member `id` has said that the time is `unix`. Here and below, `now` is by the steady clock.
    pub fn note(&self, id: u64, unix: Duration, now: Duration) {
        let new = ClockReading { unix, heard: now };
        let mut readings = self.0.lock();
        let old = readings.entry(id).or_insert(new);
        // Of two readings that are close in time, the higher was delayed less.
        if unix > old.at(now) || now.saturating_sub(old.heard) > READING_LASTS {
            *old = new;
        }
    }

    /// The latest Unix time that a majority of the voters' clocks have reached. One clock that is
    /// ahead never moves it. `own` is this node's, and `others` are the other voters.
    pub fn agreed(&self, own: Duration, others: &[u64], now: Duration) -> Duration {
        let voters = others.len() + 1;
        let majority = voters / 2 + 1;
        let mut readings = vec![ClockReading { unix: own, heard: now }];
        let heard = self.0.lock();
        readings.extend(others.iter().filter_map(|id| heard.get(id)));
        drop(heard);

        // A member that has long been silent counts only if there is no majority without it.
        readings.sort_by_key(|reading| Reverse(reading.heard));
        let is_recent = |it: &ClockReading| now.saturating_sub(it.heard) < 2 * READING_LASTS;
        readings.truncate(readings.partition_point(is_recent).max(majority));

        let mut times: Vec<_> = readings.iter().map(|reading| reading.at(now)).collect();
        times.sort_by_key(|&time| Reverse(time));
        times[majority.min(times.len()) - 1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn s(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn one_wrong_clock_of_three_has_no_say() {
        for [own, second, third] in [[900, 100, 100], [100, 900, 100], [5, 100, 100], [100, 5, 100]]
        {
            let clocks = WallClocks::default();
            clocks.note(2, s(second - 1), s(0));
            clocks.note(3, s(third - 1), s(0));
            assert_eq!(clocks.agreed(s(own), &[2, 3], s(1)), s(100));
        }
    }

    #[test]
    fn of_two_clocks_the_earlier_counts_and_a_silent_member_does_not() {
        let clocks = WallClocks::default();
        clocks.note(3, s(900), s(0));
        clocks.note(2, s(100), s(50));
        assert_eq!(clocks.agreed(s(900), &[2, 3], s(50)), s(100));
        // A leader that wakes from a pause has only old readings, and still does not trust itself.
        assert_eq!(clocks.agreed(s(910), &[2, 3], s(60)), s(110));
    }
}
