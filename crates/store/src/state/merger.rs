//! The thread that moves runs from memory to sled, keeps them few, and gets back the space of the dead.
//!
//! Runs in sled fall into tiers by the size of what is live in them, each eight times the last. Eight
//! runs of one tier are merged into one, so under load a record that stays is written to sled about
//! three times. Large runs are left as they are, which bounds the time and the disk that one merge
//! takes. A run is copied by itself once it is half dead, or a third if it is large.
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
}

impl Merger {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, under_way: BTreeMap::new(), aged: Instant::now(), aged_id: None }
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
        // More than all the merges write in a turn, so that dead pages cannot pile up.
        let pages_max = 2 * Tier::all().count() * limits.merge_step_bytes.div_ceil(PAGE_BYTES);
        let is_removing = self.shared.pages.remove_unused(pages_max);
        if is_merging || is_removing {
            return Next::Now;
        }
        Next::After(period.saturating_sub(self.aged.elapsed()))
    }

    fn age(&mut self) {
        let mut layers = self.shared.layers.write();
        self.aged_id = layers.runs.last().map(|run| run.id);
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
                runs.retain(|run| {
                    bytes += run.sorted.bytes;
                    bytes - run.sorted.bytes < half
                });
                let are_large = bytes >= half;
                runs.retain(|run| are_many || are_large || Some(run.id) <= self.aged_id);
            }
            Tier::Growing(_) if are_many => runs.truncate(MERGE_RUNS),
            _ => {
                // Large runs hold nearly all of a large store, so their dead decide its size on disk.
                let parts = if tier == Tier::Large { 3 } else { 2 };
                runs.retain(|run| run.live_bytes <= run.sorted.bytes / parts * (parts - 1));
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
    use nxkv_machine::{Key, Writes};

    use super::{
        super::{layers::Layers, pages::Pages},
        *,
    };
    use crate::Platform;

    #[test]
    fn every_step_of_a_move_makes_room_and_memory_stays_bounded() {
        let (dir, platform) = (tempfile::tempdir().unwrap(), Platform::os());
        let limits =
            Limits { buffered_bytes_max: 400_000, merge_step_bytes: 30_000, ..platform.limits };
        let pages = Pages::create(&dir.path().join("sled"), &platform).unwrap();
        let shared = Arc::new(Shared::new(limits, pages, Layers::default()));
        let (mut merger, mut steps) = (Merger::new(shared.clone()), 0);
        for key in 0..u8::MAX {
            let mut layers = shared.layers.write();
            let record = (Key::from_slice(&[u8::MAX, key]), Some(vec![0; 10_000].into()));
            layers.write(Writes::from([record]), Vec::new());
            layers.seal();
            assert!(layers.buffered_bytes() < 620_000);
            drop(layers);
            if !shared.has_capacity() {
                merger.step();
                steps += 1;
                assert!(shared.has_capacity(), "after step {steps}");
            }
        }
        assert!(steps > 50);
    }
}
