//! One machine, as the scenario sees it: it sets the controls, and the loop obeys them at the next tick.

use std::{
    fmt, fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use nxkv_tests::{eventually, harness::grpc::Admin, traffic::Ports};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::sleep;

use super::{disk::SimulatedDisk, kernel::Kernel};
use crate::truth::SharedTruth;

pub const GRPC_PORT: u16 = 7401;
pub const REDIS_PORT: u16 = 7501;
pub const PEER_PORT: u16 = 7601;
pub const HTTP_PORT: u16 = 7701;

pub struct Machine {
    pub number: usize,
    pub ip: IpAddr,
    pub kernel: Arc<Kernel>,
    pub disk: Arc<SimulatedDisk>,
    controls: Mutex<Controls>,
}

/// What the scenario wants of a machine, and what the loop tells it in return.
#[derive(Default)]
pub struct Controls {
    /// Its node is to run. This goes off when the node exits.
    pub is_on: bool,
    /// Its node does run.
    pub is_running: bool,
    /// How often a node has started here, and how often it has applied an entry or loaded a snapshot.
    pub starts: u64,
    pub state_changes: u64,
    /// SIGTERM.
    pub is_stopping: bool,
    /// The next time that it goes off, it is by a power cut.
    pub loses_power: bool,
    /// Its node may find that it is no member any more, and exit.
    pub may_retire: bool,
    /// `--hold-level`, from its next start.
    pub holds_level: bool,
    /// How many faults have paused it, and have stalled its syncs.
    pub pauses: usize,
    pub stalls: usize,
    /// It runs only once in so long.
    pub slowness: Duration,
    /// How much its timers and its wall clock gain: 0.01 is a hundredth.
    pub drift: f64,
    pub wall_offset_ms: f64,
    /// How much its raw clock has lost.
    pub steady_loss: Duration,
    /// That of the cluster whose data it holds.
    pub truth: SharedTruth,
}

impl Machine {
    pub fn new(number: usize) -> Self {
        let ip = Ipv4Addr::new(10, 0, 0, number as u8).into();
        let (disk, controls) = Default::default();
        Self { number, ip, kernel: Arc::new(Kernel::new()), disk, controls }
    }

    pub fn controls(&self) -> MutexGuard<'_, Controls> {
        self.controls.lock()
    }

    pub fn address(&self, port: u16) -> SocketAddr {
        (self.ip, port).into()
    }

    pub fn data_dir(&self) -> PathBuf {
        format!("./machine-{}", self.number).into()
    }

    pub fn admin(&self) -> Admin {
        Admin::new(self.grpc())
    }

    pub fn is_running(&self) -> bool {
        self.controls().is_running
    }

    pub fn start(&self) {
        self.controls().is_on = true;
    }

    /// Returns once the node is dead.
    pub async fn kill(&self) {
        self.controls().is_on = false;
        while self.controls().is_running {
            self.controls().is_on = false;
            sleep(Duration::from_millis(1)).await;
        }
    }

    /// Returns once the present node has ended, which it must by itself.
    pub async fn exited(&self, after: &str) {
        let starts = self.controls().starts;
        let has_ended = async || !self.is_running() || self.controls().starts > starts;
        eventually(&format!("{self} to exit after {after}"), has_ended).await;
    }

    /// Kills the node and empties its disk, for it to join the cluster with this truth.
    pub async fn wipe(&self, truth: SharedTruth) {
        self.kill().await;
        self.disk.forget_files();
        self.disk.set_dead(false);
        if self.data_dir().exists() {
            fs::remove_dir_all(self.data_dir()).expect("a data directory can be removed");
        }
        let mut controls = self.controls();
        (controls.may_retire, controls.truth) = (false, truth);
    }
}

impl PartialEq for Machine {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "machine {}", self.number)
    }
}
