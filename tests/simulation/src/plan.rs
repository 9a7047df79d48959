//! What a seed draws before its run: the cluster's size, its limits, and the schedule of faults.
//!
//! Most limits are tiny in some seeds and ample in others, so that rare paths are common, and the
//! usual ones are not crowded out.

use std::{fmt, time::Duration};

use nxkv_machine::limits::Capacities;
use nxkv_server::Kept;
use nxkv_store::Limits;
use nxkv_tests::faults::Kind;
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

/// The faults after which a node goes on with a picture of the cluster that is out of date.
const LEAVING_BEHIND: [FaultKind; 3] =
    [FaultKind::Real(Kind::Pause), FaultKind::Real(Kind::OneWay), FaultKind::Deaf];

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
    /// The victim hears nothing from its peers, and then never gets what they sent.
    Deaf,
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
        use FaultKind::{Deaf, Drift, FullStore, PowerCut, PowerCutAll, PowerCutWriting, Slow};
        let own = [PowerCut, PowerCutAll, PowerCutWriting, Deaf, Slow, Drift, FullStore];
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
        // Some paths need several limits to be tiny at once.
        let mut limits =
            LimitDraw { odds: one_of(rng, &[0.2, 0.5, 0.95]), rng: SmallRng::from_rng(rng) };
        Self {
            seed,
            snapshot_log_bytes: limits.either(256, 32 << 10),
            store: limits.store(),
            kept: Kept {
                history_bytes: limits.either(2 << 10, Kept::DEFAULT.history_bytes),
                catch_up_bytes: limits.either(0, Kept::DEFAULT.catch_up_bytes),
            },
            session_pause: Duration::from_millis(limits.either(40, 400)),
            steps: draw_steps(&mut limits.rng, steps, rises_at),
            nodes: one_of(rng, &[3, 3, 3, 5]),
            tick: Duration::from_millis(one_of(rng, &[1, 2, 4, 4, 4])),
            latency_max: Duration::from_millis(one_of(rng, &[0, 5, 20])),
            sync_ms_max: one_of(rng, &[0, 3, 15]),
            election_timeout: Duration::from_millis(one_of(rng, &[200, 300, 600])),
            rest: Duration::from_millis(one_of(rng, &[100, 300, 600, 600, 600, 600, 1_200, 1_200])),
            has_scans: rng.random_ratio(1, 20),
            rises_at,
        }
    }
}

struct LimitDraw {
    rng: SmallRng,
    /// Of a tiny one.
    odds: f64,
}

impl LimitDraw {
    fn either<T>(&mut self, tiny: T, ample: T) -> T {
        if self.rng.random_bool(self.odds) { tiny } else { ample }
    }

    fn store(&mut self) -> Limits {
        let usual = Limits::DEFAULT;
        let capacities = Capacities {
            sessions: self.either(8, usual.capacities.sessions),
            scripts: self.either(8, usual.capacities.scripts),
            cursors: 8,
            inline_entries: self.either(0, 4),
        };
        let segment_bytes_max = self.either(4 << 10, 64 << 10);
        let log = Limits {
            capacities,
            segment_bytes_min: segment_bytes_max / 4,
            segment_bytes_max,
            tail_cache_bytes: self.either(1 << 10, usual.tail_cache_bytes),
            replication_bytes: self.either(1 << 10, usual.replication_bytes),
            page_cache_bytes: 256 << 10,
            ..usual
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
        self.either(merging, log)
    }
}

/// Faults hide each other: a kill wipes out what a pause has set up. So a run leaves out many of the kinds,
/// and some steps are quiet, with a fault or two that last longer.
fn draw_steps(rng: &mut SmallRng, steps: usize, rises_at: Option<usize>) -> Vec<Step> {
    let share = one_of(rng, &[0.25, 0.7]);
    let mut kinds: Vec<_> = FaultKind::usual().filter(|_| rng.random_bool(share)).collect();
    kinds.extend(LEAVING_BEHIND);
    let step = |number| {
        let is_quiet = rng.random_ratio(1, 4);
        let count = rng.random_range(if is_quiet { 1..3 } else { 4..20 });
        let mut faults = Vec::new();
        faults.resize_with(count, || match is_quiet {
            true => {
                let kinds = one_of(rng, &[&kinds[..], &LEAVING_BEHIND]);
                // Now and then it outlasts a request's wait limit, or a script's and a waiter's lease.
                let lasts_ms = if rng.random_ratio(1, 4) { 3_000..6_500 } else { 300..2_000 };
                Fault {
                    lasts: Duration::from_millis(rng.random_range(lasts_ms)),
                    ..draw_fault(rng, kinds)
                }
            }
            false => draw_fault(rng, &kinds),
        });
        if rises_at == Some(number) {
            faults.push(draw_fault(rng, &[FaultKind::Rise]));
        } else if rng.random_ratio(1, 60) {
            faults.push(draw_fault(rng, &[FaultKind::Restore]));
        }
        Step { faults }
    };
    (0..steps).map(step).collect()
}

/// It lasts from 8 ms to a second, and each doubling is as likely as the next.
fn draw_fault(rng: &mut SmallRng, kinds: &[FaultKind]) -> Fault {
    Fault {
        kind: one_of(rng, kinds),
        on_leader: rng.random_ratio(1, 3),
        begins: Duration::from_millis(rng.random_range(0..700)),
        lasts: Duration::from_millis(rng.random_range(3.0..10.0_f64).exp2() as u64),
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
