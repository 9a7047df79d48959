//! One merge: copying the live records of some runs into a new one in sled, a step at a time.
//!
//! It copies what was live when it began, while writes go on. At the end, with the state locked, what
//! has died in the old runs since is killed in the new one too, and it takes their place.

use std::sync::Arc;

use nxkv_machine::Direction;

use super::{
    extent::Extent,
    layers::{Layers, next_run_id},
    pages::Pages,
    run::Run,
    scan::Scan,
    sorted::{Home, Reading, SortedWriter},
};

pub(super) struct Merge {
    id: u64,
    sources: Vec<Source>,
    /// What is left to copy.
    records: Scan,
    writer: SortedWriter,
}

struct Source {
    /// As it was at the start.
    run: Run,
    /// For each record that has been copied, its number in the new run.
    new_numbers: Vec<u32>,
}

/// A new run that is ready to take the place of its sources.
pub(super) struct Merged {
    run: Option<Run>,
    sources: Vec<Source>,
}

impl Merge {
    /// `runs` must be as they are now, with the layers still locked. Nothing is read yet.
    pub fn begin(runs: Vec<Run>, pages: &Arc<Pages>) -> Self {
        let id = next_run_id();
        let count: u64 = runs.iter().map(|run| run.live.len()).sum();
        let writer = SortedWriter::new(Home::Sled(Extent::new(pages, id)), count as usize);
        let records = Scan::new(&runs, Reading::InBulk, Direction::Up, &[], None);
        let source = |run: Run| Source { new_numbers: vec![0; run.sorted.count as usize], run };
        Self { id, sources: runs.into_iter().map(source).collect(), records, writer }
    }

    pub fn has_source(&self, id: u64) -> bool {
        self.sources.iter().any(|source| source.run.id == id)
    }

    pub fn copied_bytes(&self) -> usize {
        self.writer.bytes()
    }

    /// Copies about so many bytes, and tells whether that was all.
    pub fn step(&mut self, bytes: usize) -> bool {
        let until = self.writer.bytes() + bytes;
        while self.writer.bytes() < until {
            let Some(record) = self.records.next() else { return true };
            let source = &mut self.sources[record.run];
            source.new_numbers[record.number as usize] = self.writer.count();
            record.lend(|key, value| self.writer.push(key, value));
        }
        false
    }

    pub fn finish(self) -> Merged {
        let run = self.writer.finish().map(|sorted| Run::new(self.id, sorted));
        Merged { run, sources: self.sources }
    }
}

impl Merged {
    /// Does nothing if a snapshot has replaced the state. Drop `self` only once the lock is free.
    pub fn replace_sources(&mut self, layers: &mut Layers) {
        let now = self.sources.iter().map(|source| layers.run(source.run.id));
        let Some(now) = now.collect::<Option<Vec<&Run>>>() else { return };
        let is_move = self.sources[0].run.sorted.is_in_memory();
        if let Some(mut run) = self.run.take() {
            let live = Arc::make_mut(&mut run.live);
            for (source, now) in self.sources.iter().zip(&now) {
                for died in &*source.run.live - &*now.live {
                    live.remove(source.new_numbers[died as usize]);
                }
            }
            run.live_bytes = now.iter().map(|run| run.live_bytes).sum();
            layers.runs.insert(layers.runs.partition_point(|other| other.id < run.id), run);
        }
        layers.runs.retain(|run| self.sources.iter().all(|source| source.run.id != run.id));
        *if is_move { &mut layers.steps.moves } else { &mut layers.steps.merges } += 1;
    }
}
