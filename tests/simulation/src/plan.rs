//! What a seed draws before its run: the cluster's size, its limits, and the schedule of faults.
//!
//! Most limits are tiny in some seeds and ample in others, so that rare paths are common, and the
//! usual ones are not crowded out.

use std::{fmt, ops::Range, time::Duration};

use nxkv_machine::limits::Capacities;
use nxkv_server::Kept;
use nxkv_store::Limits;
use nxkv_tests::faults::Kind;
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

const FAULTS_PER_STEP: Range<usize> = 1..12;

pub struct Plan {
    pub seed: u64,
    pub nodes: usize,
    /// The true time that passes between two turns of each machine.
    pub tick: Duration,
    pub latency_max: Duration,
    pub sync_ms_max: u64,
    pub election_timeout: Duration,
    pub snapshot_log_bytes: u64,
    pub store: Limits,
    pub kept: Kept,
    /// The longest that a client rests between two operations.
    pub rest: Duration,
    /// The pause between two sessions that are opened only to crowd out others.
    pub session_pause: Duration,
    /// There are enough keys for a scan to need cursors.
    pub has_scans: bool,
    /// The cluster is restored from a backup of release 0.1.0, and held at level 1 until this step.
    pub rises_at: Option<usize>,
    pub steps: Vec<Step>,
}

/// Faults that overlap, each for its own time. After them the cluster must heal.
pub struct Step {
    pub faults: Vec<Fault>,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    /// Otherwise the victim is any node.
    pub on_leader: bool,
    /// From the start of its step.
    pub begins: Duration,
    pub lasts: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// One that the suite on real processes has too.
    Real(Kind),
    /// The victim falls silent, and loses any of what it had not synced.
    PowerCut,
    PowerCutAll,
    /// The same, in the middle of one of its next changes to the disk.
    PowerCutWriting,
    /// The victim runs only now and then.
    Slow,
    /// The victim's timers and wall clock run fast or slow, and its raw clock a little slow.
    Drift,
    /// The data limit is set to about what the store holds.
    FullStore,
    /// The nodes are started again without `--hold-level`.
    Rise,
    /// A backup is taken, and then every node is lost. The step ends with a restore.
    Restore,
}

impl FaultKind {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::usual().chain([Self::Rise, Self::Restore])
    }

    fn usual() -> impl Iterator<Item = Self> {
        use FaultKind::{Drift, FullStore, PowerCut, PowerCutAll, PowerCutWriting, Slow};
        let own = [PowerCut, PowerCutAll, PowerCutWriting, Slow, Drift, FullStore];
        Kind::ALL.into_iter().map(Self::Real).chain(own)
    }

    pub fn label(self) -> String {
        match self {
            Self::Real(kind) => format!("fault {kind:?}"),
            own => format!("fault {own:?}"),
        }
    }
}

impl Plan {
    pub fn draw(seed: u64, steps: usize) -> Self {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let rises_at = rng.random_ratio(1, 8).then(|| rng.random_range(0..=steps / 2));
        Self {
            seed,
            nodes: one_of(rng, &[3, 3, 3, 5]),
            tick: Duration::from_millis(one_of(rng, &[1, 2, 4, 4])),
            latency_max: Duration::from_millis(one_of(rng, &[0, 5, 20])),
            sync_ms_max: one_of(rng, &[0, 3, 15]),
            election_timeout: Duration::from_millis(one_of(rng, &[200, 300, 600])),
            snapshot_log_bytes: one_of(rng, &[256, 4 << 10, 64 << 10]),
            store: draw_store(rng),
            kept: Kept {
                history_bytes: one_of(rng, &[2 << 10, Kept::DEFAULT.history_bytes]),
                catch_up_bytes: one_of(rng, &[0, Kept::DEFAULT.catch_up_bytes]),
            },
            rest: Duration::from_millis(one_of(rng, &[100, 300, 600, 600])),
            session_pause: Duration::from_millis(one_of(rng, &[40, 400])),
            has_scans: rng.random_ratio(1, 16),
            rises_at,
            steps: draw_steps(rng, steps, rises_at),
        }
    }
}

fn draw_store(rng: &mut SmallRng) -> Limits {
    let usual = Capacities::DEFAULT;
    let capacities = Capacities {
        sessions: one_of(rng, &[8, 8, 24, usual.sessions]),
        scripts: one_of(rng, &[8, 32]),
        cursors: 8,
        inline_entries: one_of(rng, &[0, 2, usual.inline_entries]),
    };
    let segment_bytes_max = one_of(rng, &[4 << 10, 64 << 10]);
    let log = Limits {
        capacities,
        segment_bytes_min: segment_bytes_max / 4,
        segment_bytes_max,
        tail_cache_bytes: one_of(rng, &[1 << 10, 1 << 20]),
        replication_bytes: one_of(rng, &[1 << 10, 1 << 20]),
        page_cache_bytes: 256 << 10,
        ..Limits::DEFAULT
    };
    let merging = Limits {
        buffer_bytes: 2 << 10,
        buffered_bytes_max: 16 << 10,
        buffer_age: Duration::from_millis(400),
        large_run_bytes: 16 << 10,
        merge_step_bytes: 512,
        loaded_records: 50,
        ..log
    };
    one_of(rng, &[log, log, merging])
}

/// A run leaves out about a third of the kinds, so that none always hides another.
fn draw_steps(rng: &mut SmallRng, steps: usize, rises_at: Option<usize>) -> Vec<Step> {
    let mut kinds: Vec<_> = FaultKind::usual().filter(|_| rng.random_ratio(2, 3)).collect();
    kinds.push(FaultKind::Real(Kind::Pause));
    let step = |number| {
        let mut chosen = Vec::new();
        chosen.resize_with(rng.random_range(FAULTS_PER_STEP), || one_of(rng, &kinds));
        if rises_at == Some(number) {
            chosen.push(FaultKind::Rise);
        } else if rng.random_ratio(1, 60) {
            chosen.push(FaultKind::Restore);
        }
        Step { faults: chosen.into_iter().map(|kind| draw_fault(rng, kind)).collect() }
    };
    (0..steps).map(step).collect()
}

fn draw_fault(rng: &mut SmallRng, kind: FaultKind) -> Fault {
    // Now and then one outlasts a request's wait limit, or even a script's and a waiter's lease.
    let long_odds = if kind == FaultKind::Real(Kind::Pause) { 10 } else { 100 };
    let lasts_ms = match rng.random_ratio(1, long_odds) {
        true => rng.random_range(3_000..7_000),
        false => rng.random_range(3.0..10.5_f64).exp2() as u64,
    };
    Fault {
        kind,
        on_leader: rng.random(),
        begins: Duration::from_millis(rng.random_range(0..600)),
        lasts: Duration::from_millis(lasts_ms),
    }
}

fn one_of<T: Copy>(rng: &mut SmallRng, choices: &[T]) -> T {
    *choices.choose(rng).expect("there is a choice")
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, nodes, tick, election_timeout, snapshot_log_bytes, store, kept, .. } =
            self;
        write!(
            f,
            "seed {seed}: {nodes} nodes, ticks of {tick:?}, an election timeout of \
             {election_timeout:?}, a snapshot after {snapshot_log_bytes} bytes, {kept:?}, {store:?}"
        )
    }
}
