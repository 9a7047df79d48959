//! The machines, the network between them, and the loop that moves time.
//!
//! turmoil has the clock, the links and TCP. It cannot pause a host or vary its pace, so each of its hosts
//! runs only a machine's [`kernel`], which owns the sockets. The node is a [`process`] with a runtime of
//! its own, which the loop runs after turmoil's hosts, or does not:
//!
//! ```text
//! turmoil:   clients ----- kernel 1 ----- kernel 2 ...      latency, held and lost packets
//!                             | pipes        |              buffers that fill while a node is paused
//! the loop:                process 1      process 2         killed, paused, slowed
//!                             |              |
//!                          disk 1         disk 2            what survives a power cut
//! ```

mod dial;
mod disk;
mod kernel;
mod machine;
mod platform;
mod process;

use std::{
    collections::BTreeMap,
    mem,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use parking_lot::Mutex;

use self::process::Process;
pub use self::{
    disk::Trap,
    kernel::Flow,
    machine::{Machine, PEER_PORT},
    process::SimulatedEnv,
};
use crate::{plan::Plan, trace};

/// As many as a cluster can have members.
pub const MACHINES: usize = 5;
/// The host of all the clients, and of the scenario.
pub const CLIENTS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 100));
/// The writes that may be on their way over one connection.
const SEGMENTS_MAX: usize = 512;

/// What becomes of the traffic that a fault holds up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Packets {
    /// They arrive when the fault ends, as TCP would send them again.
    Delayed,
    /// Connections that had any on their way are dead, and nothing says so until they are reset.
    Lost,
}

/// What the scenario can reach and change.
pub struct World {
    pub plan: Plan,
    pub machines: Vec<Arc<Machine>>,
    /// The machines that are members, or are on their way in or out.
    pub roster: Mutex<Vec<Arc<Machine>>>,
    /// How many faults have cut each link.
    cuts: Mutex<BTreeMap<[IpAddr; 2], usize>>,
    /// Changes of latency, which only the loop can make. `None` is the usual one.
    latencies: Mutex<Vec<([IpAddr; 2], Option<Duration>)>>,
}

impl World {
    pub fn new(plan: Plan) -> Self {
        let machines = (1..=MACHINES).map(|number| Arc::new(Machine::new(number))).collect();
        let (roster, cuts, latencies) = Default::default();
        Self { plan, machines, roster, cuts, latencies }
    }

    pub fn roster(&self) -> Vec<Arc<Machine>> {
        self.roster.lock().clone()
    }

    /// The link stays cut until every cut of it is mended.
    pub fn cut(&self, a: IpAddr, b: IpAddr, packets: Packets) {
        *self.cuts.lock().entry([a.min(b), a.max(b)]).or_default() += 1;
        match packets {
            Packets::Delayed => turmoil::hold(a, b),
            Packets::Lost => turmoil::partition(a, b),
        }
    }

    pub fn mend(&self, a: IpAddr, b: IpAddr) {
        let mut cuts = self.cuts.lock();
        let count = cuts.get_mut(&[a.min(b), a.max(b)]).expect("the link was cut");
        *count -= 1;
        if *count == 0 {
            turmoil::release(a, b);
        }
    }

    pub fn set_latency(&self, a: IpAddr, b: IpAddr, latency: Option<Duration>) {
        self.latencies.lock().push(([a, b], latency));
    }
}

/// The world in motion.
pub struct Simulation {
    world: Arc<World>,
    turmoil: turmoil::Sim<'static>,
    /// By machine.
    processes: [Option<Process>; MACHINES],
}

impl Simulation {
    pub fn new(world: Arc<World>, scenario: impl Future<Output = ()> + 'static) -> Self {
        let mut turmoil = turmoil::Builder::new()
            .rng_seed(world.plan.seed)
            .epoch(UNIX_EPOCH)
            .tick_duration(world.plan.tick)
            .simulation_duration(Duration::MAX)
            .max_message_latency(world.plan.latency_max)
            .tcp_capacity(SEGMENTS_MAX)
            // turmoil never frees the port of a connection that was refused.
            .ephemeral_ports(10_000..=u16::MAX)
            .build();
        for machine in world.machines.iter().cloned() {
            turmoil.host(machine.ip, move || {
                let machine = machine.clone();
                async move { Ok(machine.kernel.clone().run().await?) }
            });
        }
        turmoil.client(CLIENTS, async {
            scenario.await;
            Ok(())
        });
        Self { world, turmoil, processes: Default::default() }
    }

    /// Lets one tick pass.
    pub fn step(&mut self) {
        for ([a, b], latency) in mem::take(&mut *self.world.latencies.lock()) {
            self.turmoil.set_link_latency(a, b, latency.unwrap_or_default());
            if latency.is_none() {
                self.turmoil.set_link_max_message_latency(a, b, self.world.plan.latency_max);
            }
        }
        self.turmoil.step().expect("no host fails");
        trace::set_now(self.turmoil.elapsed());
        for (machine, process) in self.world.machines.iter().zip(&mut self.processes) {
            trace::on_machine(machine.number, || process::step(&self.world, machine, process));
        }
    }
}
