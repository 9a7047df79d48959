//! One machine, as the scenario sees it: it turns the dials, and the loop obeys them at the next tick.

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
    dials: Mutex<Dials>,
}

#[derive(Default)]
pub struct Dials {
    /// Its node is to run. This goes off when the node exits.
    pub is_on: bool,
    /// Its node does run.
    pub is_running: bool,
    /// How often a node has started here, and how often its state has moved.
    pub starts: u64,
    pub moves: u64,
    /// SIGTERM.
    pub is_stopping: bool,
    /// The next time that it goes off, it is by a power cut.
    pub loses_power: bool,
    /// Its node may find that it is no member any more, and exit.
    pub may_retire: bool,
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
        let (disk, dials) = Default::default();
        Self { number, ip, kernel: Arc::new(Kernel::new()), disk, dials }
    }

    pub fn dials(&self) -> MutexGuard<'_, Dials> {
        self.dials.lock()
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
        self.dials().is_running
    }

    pub fn start(&self) {
        self.dials().is_on = true;
    }

    /// Returns once the node is dead.
    pub async fn kill(&self) {
        self.dials().is_on = false;
        while self.dials().is_running {
            self.dials().is_on = false;
            sleep(Duration::from_millis(1)).await;
        }
    }

    /// Returns once the present node has ended, which it must by itself.
    pub async fn exited(&self, after: &str) {
        let starts = self.dials().starts;
        let has_ended = async || !self.is_running() || self.dials().starts > starts;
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
        let mut dials = self.dials();
        (dials.may_retire, dials.truth) = (false, truth);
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
