//! Which faults a round has, as a function of its seed alone.

use std::{fmt, time::Duration};

use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::SliceRandom};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kill,
    KillAll,
    /// SIGTERM.
    Stop,
    Pause,
    Isolate,
    /// A minority that holds the victim is cut off.
    Split,
    /// The victim can hear but not speak, or the reverse, or cannot make or take calls.
    OneWay,
    /// One of the victim's links is cut.
    CutLink,
    /// All but one of the victim's links are cut.
    Strand,
    /// The victim's connections are reset, or its port looks closed.
    Reset,
    /// The victim is cut off and let back, several times.
    Flap,
    Delay,
    /// Replies to the Rust client are held, then dropped.
    DropReplies,
    StallSyncs,
    FailSyncs,
    FullDisk,
    /// The victim's wall clock is set an hour ahead or behind, and stays there.
    StepClock,
    /// The lead is handed to another node.
    Transfer,
    /// The victim leaves the cluster, and a new node joins.
    Replace,
    KillBuildingSnapshot,
    KillSendingSnapshot,
    KillInstallingSnapshot,
}

impl Kind {
    #[rustfmt::skip]
    pub const ALL: [Self; 22] = [
        Self::Kill, Self::KillAll, Self::Stop, Self::Pause, Self::Isolate, Self::Split, Self::OneWay,
        Self::CutLink, Self::Strand, Self::Reset, Self::Flap, Self::Delay, Self::DropReplies,
        Self::StallSyncs, Self::FailSyncs, Self::FullDisk, Self::StepClock, Self::Transfer,
        Self::Replace, Self::KillBuildingSnapshot, Self::KillSendingSnapshot,
        Self::KillInstallingSnapshot,
    ];

    /// Whether the fault needs a working cluster to begin, and so must be the first of its step.
    fn comes_first(self) -> bool {
        matches!(self, Self::Replace | Self::KillSendingSnapshot | Self::KillInstallingSnapshot)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: Kind,
    /// Otherwise the victim is a follower.
    pub on_leader: bool,
    /// Decides which follower, which links, which way, and so on.
    pub seed: u64,
    /// How long to wait before the next fault, or before healing.
    pub then_wait: Duration,
}

/// Faults that pile up, and are healed together.
#[derive(Debug)]
pub struct Step {
    pub faults: Vec<Fault>,
}

#[derive(Debug)]
pub struct Schedule {
    pub seed: u64,
    pub nodes: usize,
    pub steps: Vec<Step>,
}

impl Schedule {
    /// Each of `kinds` once, in any order, alone or mixed with one or two others.
    pub fn new(seed: u64, nodes: usize, kinds: &[Kind]) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut kinds = kinds.to_vec();
        kinds.shuffle(&mut rng);

        let mut steps: Vec<Step> = Vec::new();
        for kind in kinds {
            // From less than an election timeout to more than any TTL and an election together.
            let then_wait = Duration::from_millis(rng.random_range(50..1_500));
            let fault =
                Fault { kind, on_leader: rng.random_ratio(2, 3), seed: rng.random(), then_wait };
            match steps.last_mut() {
                Some(step) if step.faults.len() < 3 && !kind.comes_first() && rng.random() => {
                    step.faults.push(fault);
                }
                _ => steps.push(Step { faults: vec![fault] }),
            }
        }
        Self { seed, nodes, steps }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {} on {} nodes", self.seed, self.nodes)?;
        for step in &self.steps {
            write!(f, "\n ")?;
            for Fault { kind, on_leader, then_wait, .. } in &step.faults {
                let victim = if *on_leader { "leader" } else { "follower" };
                write!(f, " {kind:?} ({victim}), {then_wait:?},")?;
            }
            write!(f, " heal")?;
        }
        Ok(())
    }
}
