//! The thread that moves runs from memory to sled, keeps them few, and gets back the space of the dead.
//!
//! Runs in sled fall into tiers by the size of what is live in them, each eight times the last. Eight
//! runs of one tier are merged into one, so under load a record that stays is written to sled about
//! three times. Large runs are left as they are, which bounds the time and the disk that one merge
//! takes. A run is copied by itself once it is half dead, or a third if it is large. One that is not large
//! waits for the end of a period first: keys that were written together tend to expire together, and a
//! run that has died whole needs no copy.
//!
//! Each tier has one merge at a time, and they take turns, so a long one holds up no other.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use super::{Shared, merge::Merge, run::Run};
use crate::{
    Next,
    limits::{Limits, MERGE_RUNS, MERGED_TIERS, PAGE_BYTES},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Memory,
    /// How many times its size could be multiplied by [`MERGE_RUNS`] and still not be large, up to a bound.
    Growing(u32),
    Large,
}

impl Tier {
    fn all() -> impl Iterator<Item = Self> {
        [Self::Memory, Self::Large].into_iter().chain((0..MERGED_TIERS).map(Self::Growing))
    }

    fn of(run: &Run, limits: &Limits) -> Self {
        if run.sorted.is_in_memory() {
            return Self::Memory;
        }
        let times = (limits.large_run_bytes / (run.live_bytes + 1)).checked_ilog(MERGE_RUNS);
        times.map_or(Self::Large, |times| Self::Growing(times.min(MERGED_TIERS - 1)))
    }
}

pub(super) struct Merger {
    shared: Arc<Shared>,
    under_way: BTreeMap<Tier, Merge>,
    aged: Instant,
    /// The runs in memory up to this id have waited long enough.
    aged_id: Option<u64>,
    /// The runs that were half dead when the last period ended.
    half_dead: Vec<u64>,
}

impl Merger {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (under_way, aged_id, half_dead) = Default::default();
        Self { shared, under_way, aged: Instant::now(), aged_id, half_dead }
    }

    /// Gives every merge one turn.
    pub fn step(&mut self) -> Next {
        if self.shared.closing.load(Ordering::Relaxed) {
            return Next::Never;
        }
        let limits = self.shared.limits;
        // A record waits for up to one period in the buffer, and for one more in its run.
        let period = limits.buffer_age / 2;
        if self.aged.elapsed() >= period {
            self.age();
        }
        self.begin_merges();
        let is_merging = !self.under_way.is_empty();
        self.advance_merges();
        let pages_max = limits.merge_step_bytes.div_ceil(PAGE_BYTES);
        let is_removing = self.shared.pages.remove_stale(pages_max);
        if is_merging || is_removing {
            return Next::Now;
        }
        Next::After(period.saturating_sub(self.aged.elapsed()))
    }

    /// Ends a period.
    fn age(&mut self) {
        self.shared.pages.mark_stale();
        let mut layers = self.shared.layers.write();
        self.aged_id = layers.runs.last().map(|run| run.id);
        let half_dead = layers.runs.iter().filter(|run| run.live_bytes <= run.sorted.bytes / 2);
        self.half_dead = half_dead.map(|run| run.id).collect();
        layers.seal();
        self.aged = Instant::now();
    }

    fn begin_merges(&mut self) {
        let layers = self.shared.layers.read();
        for tier in Tier::all() {
            if self.under_way.contains_key(&tier) {
                continue;
            }
            let is_idle = |run: &&Run| !self.under_way.values().any(|it| it.has_source(run.id));
            let is_in_tier = |run: &&Run| Tier::of(run, &self.shared.limits) == tier;
            let runs: Vec<_> = layers.runs.iter().filter(is_in_tier).filter(is_idle).collect();
            let chosen: Vec<_> = self.choose(tier, runs).into_iter().cloned().collect();
            if !chosen.is_empty() {
                self.under_way.insert(tier, Merge::begin(chosen, &self.shared.pages));
            }
        }
    }

    /// Which of a tier's runs to merge now, if any.
    fn choose<'r>(&self, tier: Tier, mut runs: Vec<&'r Run>) -> Vec<&'r Run> {
        let are_many = runs.len() >= MERGE_RUNS;
        match tier {
            Tier::Memory => {
                // The oldest, up to half of the bound. That is how far memory can pass the bound.
                let (mut bytes, half) = (0, self.shared.limits.buffered_bytes_max / 2);
                let fills_half = |run: &&Run| {
                    bytes += run.sorted.bytes;
                    bytes >= half
                };
                match runs.iter().position(fills_half) {
                    Some(last) => runs.truncate(last + 1),
                    None => runs.retain(|run| are_many || Some(run.id) <= self.aged_id),
                }
            }
            Tier::Growing(_) if are_many => runs.truncate(MERGE_RUNS),
            Tier::Growing(_) => {
                runs.retain(|run| run.live.is_empty() || self.half_dead.contains(&run.id));
                runs.truncate(1);
            }
            Tier::Large => {
                // Large runs hold nearly all of a large store, so their dead decide its size on disk.
                runs.retain(|run| run.live_bytes <= run.sorted.bytes / 3 * 2);
                runs.truncate(1);
            }
        }
        runs
    }

    fn advance_merges(&mut self) {
        let Shared { limits, layers, moved_bytes, drained, .. } = &*self.shared;
        let is_done = |_: &Tier, merge: &mut Merge| merge.step(limits.merge_step_bytes);
        let done: Vec<_> = self.under_way.extract_if(.., is_done).collect();
        let moved = self.under_way.get(&Tier::Memory).map_or(0, Merge::copied_bytes);
        moved_bytes.store(moved, Ordering::Relaxed);
        for (_, merge) in done {
            let mut merged = merge.finish();
            merged.replace_sources(&mut layers.write());
        }
        drained.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use itertools::Itertools;
    use nxkv_machine::{Key, Writes};
    use tempfile::TempDir;

    use super::{
        super::{
            layers::{ApplyView, Layers},
            pages::Pages,
        },
        *,
    };
    use crate::Platform;

    fn open(limits: Limits) -> (TempDir, Arc<Shared>, Merger) {
        let dir = tempfile::tempdir().unwrap();
        let pages = Pages::create(&dir.path().join("sled"), &Platform::os()).unwrap();
        let shared = Arc::new(Shared::new(limits, pages, Layers::default()));
        (dir, shared.clone(), Merger::new(shared))
    }

    fn write(shared: &Shared, key: u8, value: Option<Vec<u8>>) {
        let writes = Writes::from([(Key::from_slice(&[u8::MAX, key]), value.map(Into::into))]);
        let mut layers = shared.layers.write();
        let replaced = ApplyView::new(&layers).replaced_by(&writes);
        layers.write(writes, replaced);
    }

    fn finish_work(merger: &mut Merger) {
        while matches!(merger.step(), Next::Now) {}
    }

    /// Periods end only when a test says so.
    const TIMELESS: Limits = Limits { buffer_age: Duration::MAX, ..Limits::DEFAULT };

    #[test]
    fn half_dead_runs_and_dead_pages_wait_for_the_end_of_a_period() {
        let (_dir, shared, mut merger) = open(TIMELESS);
        let counts = || shared.layers.read().runs.iter().map(|it| it.sorted.count).collect_vec();
        (0..10).for_each(|key| write(&shared, key, Some(vec![key; PAGE_BYTES])));
        shared.layers.write().seal();
        merger.age();
        finish_work(&mut merger);
        (0..6).for_each(|key| write(&shared, key, None));
        finish_work(&mut merger);
        assert_eq!(counts(), [10]);
        merger.age();
        finish_work(&mut merger);
        assert_eq!(counts(), [4]);
        (6..10).for_each(|key| write(&shared, key, None));
        finish_work(&mut merger);
        assert_eq!(counts(), []);

        assert_eq!(shared.pages.removed_count(), 0);
        merger.age();
        finish_work(&mut merger);
        // Each run had a page for each value, and one for its block.
        assert_eq!(shared.pages.removed_count(), 11 + 5);
    }

    #[test]
    fn every_step_of_a_move_makes_room_and_memory_stays_bounded() {
        let limits = Limits { buffered_bytes_max: 400_000, merge_step_bytes: 30_000, ..TIMELESS };
        let ((_dir, shared, mut merger), mut steps) = (open(limits), 0);
        for key in 0..u8::MAX {
            write(&shared, key, Some(vec![0; 10_000]));
            shared.layers.write().seal();
            assert!(shared.layers.read().buffered_bytes() < 620_000);
            if !shared.has_capacity() {
                merger.step();
                steps += 1;
                assert!(shared.has_capacity(), "after step {steps}");
            }
        }
        assert!(steps > 50);
    }
}
