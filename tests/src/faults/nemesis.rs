//! Carries out one step of a schedule: injects its faults, and heals them.

use std::time::Duration;

use nix::sys::signal::Signal;
use nxkv_proto::v1::{AddRequest, RemoveRequest, TransferRequest};
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::SliceRandom};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::schedule::{Fault, Kind, Step};
use crate::{Cluster, Node, traffic::Traffic};

const HOUR_S: i64 = 3_600;
const NODES_MAX: usize = 5;

pub struct Nemesis<'a> {
    cluster: &'a Cluster,
    traffic: &'a Traffic<'a>,
    /// Calls that the next fault may well interrupt. Their outcomes do not matter.
    calls: JoinSet<()>,
    struck: Vec<Kind>,
    /// Faults that strike only when a node makes a certain call to its disk.
    traps: Vec<(Kind, Node)>,
    stopping: Vec<Node>,
    /// The node that leaves, and the one that joins if it has been started.
    replacing: Option<(Node, Option<Node>)>,
}

impl<'a> Nemesis<'a> {
    pub fn new(cluster: &'a Cluster, traffic: &'a Traffic<'a>) -> Self {
        let (struck, traps, stopping) = Default::default();
        Self { cluster, traffic, calls: JoinSet::new(), struck, traps, stopping, replacing: None }
    }

    /// Returns the faults that struck.
    pub async fn run(mut self, step: &Step) -> Vec<Kind> {
        for fault in &step.faults {
            self.inject(fault).await;
            self.wait(fault.then_wait).await;
        }
        self.traffic.note("heal");
        self.heal().await;
        self.struck
    }

    async fn inject(&mut self, fault: &Fault) {
        let (cluster, kind) = (self.cluster, fault.kind);
        let mut rng = SmallRng::seed_from_u64(fault.seed);
        let mut others = cluster.running();
        others.shuffle(&mut rng);
        let leader = cluster.leader_among(&others).await;
        let chosen =
            others.iter().position(|node| (Some(node) == leader.as_ref()) == fault.on_leader);
        if others.len() < 2 {
            return;
        }
        let victim = others.remove(chosen.unwrap_or(0));
        let leader = leader.map_or("nobody".to_owned(), |leader| leader.to_string());
        self.traffic.note(format!("{kind:?} {victim}, while {leader} leads"));

        match kind {
            Kind::Kill => victim.kill(),
            Kind::KillAll => cluster.kill_all(),
            Kind::Stop => {
                victim.signal(Signal::SIGTERM);
                victim.doom();
                self.stopping.push(victim);
            }
            Kind::Pause => victim.pause(),
            Kind::Isolate => cluster.isolate(&victim),
            Kind::Split => {
                others.truncate((others.len() / 2).saturating_sub(1));
                others.push(victim);
                cluster.partition(&others);
            }
            Kind::OneWay => {
                let cut = if rng.random() { Cluster::cut_one_way } else { Cluster::cut_calls };
                match rng.random() {
                    true => others.iter().for_each(|other| cut(cluster, &victim, other)),
                    false => others.iter().for_each(|other| cut(cluster, other, &victim)),
                }
            }
            Kind::CutLink => cluster.cut(&victim, &others[0]),
            Kind::Strand => others[1..].iter().for_each(|other| cluster.cut(&victim, other)),
            Kind::Reset if rng.random() => cluster.refuse(&victim),
            Kind::Reset => others.iter().for_each(|other| cluster.reset(&victim, other)),
            Kind::Flap => {
                for _ in 0..3 {
                    others.iter().for_each(|other| cluster.cut(&victim, other));
                    self.wait(Duration::from_millis(rng.random_range(50..700))).await;
                    others.iter().for_each(|other| cluster.heal_link(&victim, other));
                    self.wait(Duration::from_millis(rng.random_range(10..200))).await;
                }
            }
            Kind::Delay => others.iter().for_each(|other| {
                cluster.delay(&victim, other, Duration::from_millis(rng.random_range(5..250)));
            }),
            Kind::DropReplies => {
                for _ in 0..3 {
                    cluster.nodes().iter().for_each(|node| node.grpc_proxy().hold_replies());
                    self.wait(Duration::from_millis(100)).await;
                    for proxy in cluster.nodes().iter().map(Node::grpc_proxy) {
                        proxy.sever();
                        proxy.heal();
                    }
                    self.wait(Duration::from_millis(100)).await;
                }
            }
            Kind::StepClock => {
                victim.shim().offset_wall_clock(if rng.random() { HOUR_S } else { -HOUR_S })
            }
            Kind::Transfer => {
                let mut admin = victim.admin();
                self.calls
                    .spawn(async move { drop(admin.transfer(TransferRequest { id: 0 }).await) });
            }
            Kind::Replace => self.begin_replacing(victim, &others[0]).await,
            Kind::StallSyncs
            | Kind::FailSyncs
            | Kind::FullDisk
            | Kind::KillBuildingSnapshot
            | Kind::KillSendingSnapshot
            | Kind::KillInstallingSnapshot => return self.set_trap(kind, victim, &mut rng).await,
        }
        self.struck.push(kind);
    }

    async fn set_trap(&mut self, kind: Kind, mut victim: Node, rng: &mut SmallRng) {
        match kind {
            Kind::StallSyncs => victim.shim().stall_syncs(),
            Kind::FailSyncs => victim.shim().fail_syncs(),
            Kind::FullDisk => victim.shim().fill_disk(),
            Kind::KillBuildingSnapshot => {
                victim.shim().kill_at_snapshot_write(rng.random_range(1..=5))
            }
            _ => {
                // A node that has sent a snapshot keeps all of its log for a while, unless it restarts.
                self.cluster.kill_all();
                self.cluster.start_all().await;
                self.cluster.ready().await;
                let laggard = self.cluster.follower().await;
                self.cluster.leave_behind(&laggard).await;
                if kind == Kind::KillSendingSnapshot {
                    victim = self.cluster.leader().await;
                    victim.shim().kill_at_snapshot_read(1);
                } else {
                    victim = laggard;
                    victim.shim().kill_at_snapshot_write(rng.random_range(1..=5));
                }
                self.traffic.note(format!("{kind:?} is set on {victim}"));
                self.cluster.heal();
            }
        }
        self.traps.push((kind, victim));
    }

    /// Begins the first of the two changes, for the step's later faults to interrupt.
    async fn begin_replacing(&mut self, old: Node, via: &Node) {
        let mut admin = via.admin();
        if self.cluster.nodes().len() == NODES_MAX {
            let request = RemoveRequest { id: old.status().await.id };
            // It exits once it learns of its removal, so it is no victim for later faults.
            old.let_leave();
            old.doom();
            self.calls.spawn(async move { drop(admin.remove(request).await) });
            self.replacing = Some((old, None));
        } else {
            let new = self.cluster.new_node();
            new.start().await;
            let request = AddRequest { peer_address: new.peer_address().to_string() };
            self.calls.spawn(async move { drop(admin.add(request).await) });
            self.replacing = Some((old, Some(new)));
        }
    }

    /// Meanwhile it closes the proxies of doomed nodes that have gone, as their ports are closed.
    async fn wait(&self, time: Duration) {
        let end = Instant::now() + time;
        while Instant::now() < end {
            sleep(Duration::from_millis(10)).await;
            for node in self.cluster.nodes().iter().filter(|node| node.is_doomed()) {
                node.try_exited();
            }
        }
    }

    async fn heal(&mut self) {
        let cluster = self.cluster;
        let sprung = self.traps.iter().filter(|(_, node)| node.shim().has_struck());
        self.struck.extend(sprung.map(|(kind, _)| kind));
        cluster.heal();
        for node in cluster.nodes() {
            node.shim().mend_disk();
            if node.is_paused() {
                node.resume();
            }
        }
        for node in cluster.nodes().iter().filter(|node| node.is_doomed()) {
            if self.stopping.contains(node) {
                node.exited().await;
            }
            node.kill();
        }
        cluster.start_all().await;

        if let Some((old, new)) = self.replacing.take() {
            if let Some(new) = &new {
                cluster.admit(new).await;
            }
            cluster.remove_node(&old).await;
            if new.is_none() {
                cluster.add_node().await;
            }
        }
        cluster.ready().await;
    }
}
