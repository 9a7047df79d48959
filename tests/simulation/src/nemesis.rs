//! The faults. Each strikes, lasts its time and is undone, while others do the same.

use std::{net::IpAddr, path::Path, sync::Arc, time::Duration};

use futures::future::join_all;
use nxkv_machine::{Summary, level::LEVEL_2};
use nxkv_proto::v1::TransferRequest;
use nxkv_tests::{faults::Kind, traffic::Clients};
use rand::seq::{IndexedRandom, SliceRandom};
use tokio::time::{sleep, timeout};

use crate::{
    operator::Operator,
    paths,
    plan::{Fault, FaultKind},
    trace,
    world::{CLIENTS, Flow, Machine, Packets, Trap, World},
};

pub const BACKUP: &str = "backup";
/// How long a fault waits for what it is to interrupt.
const TRIGGER_WAIT: Duration = Duration::from_millis(500);
const HOUR_MS: f64 = 3_600_000.0;
/// NTP may speed a clock up, or slow it down, by this much.
const DRIFT_MAX: f64 = 1.0 / 12.0;

/// How a machine goes down.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outage {
    Kill,
    PowerCut,
}

/// One fault under way.
struct Strike<'a> {
    operator: &'a Operator,
    world: &'a World,
    victim: Arc<Machine>,
    /// The rest of the roster, in any order.
    others: Vec<Arc<Machine>>,
    lasts: Duration,
}

/// Returns once the fault is undone. It is counted if it struck: a trap that nothing walked into is not.
pub async fn inflict(fault: Fault, operator: &Operator, clients: &Clients) {
    sleep(fault.begins).await;
    let mut others = operator.world.roster();
    others.shuffle(&mut rand::rng());
    let leader = operator.truth().lock().leader.filter(|_| fault.on_leader);
    let victim = others.remove(others.iter().position(|it| Some(it.number) == leader).unwrap_or(0));
    let note = format!("{} on {victim} for {:?}", fault.kind.label(), fault.lasts);
    tracing::info!("{note}");
    clients.note(note);

    let began_us = trace::now_us();
    let strike = Strike { operator, world: &operator.world, victim, others, lasts: fault.lasts };
    if strike.run(fault.kind).await {
        paths::count(fault.kind.label(), 1);
        paths::count("faults", 1);
    }
    if matches!(fault.kind, FaultKind::Slow | FaultKind::Real(Kind::Delay)) {
        let ended_us = trace::now_us() + TRIGGER_WAIT.as_micros() as i64;
        operator.truth().lock().slowed_us.push(began_us..ended_us);
    }
}

impl Strike<'_> {
    async fn run(&self, kind: FaultKind) -> bool {
        let victim = &self.victim;
        match kind {
            FaultKind::Real(kind) => self.run_real(kind).await,
            FaultKind::PowerCut => self.take_down(victim, Outage::PowerCut).await,
            FaultKind::PowerCutAll => self.take_down_all(Outage::PowerCut).await,
            FaultKind::PowerCutWriting => self.trap(Trap::DieAfter(rand::random_range(0..8))).await,
            FaultKind::Deaf => {
                hold_up(victim, &self.peers(), Flow::In, self.lasts, Packets::Lost).await;
                victim.is_running()
            }
            FaultKind::Slow => {
                victim.controls().slowness = millis(5..200);
                sleep(self.lasts).await;
                victim.controls().slowness = Duration::ZERO;
                victim.is_running()
            }
            FaultKind::Drift => {
                // It is not undone, and lasts until the next drift of this machine.
                victim.controls().drift = rand::random_range(-DRIFT_MAX..DRIFT_MAX);
                true
            }
            FaultKind::FullStore => {
                let Summary { data_bytes: held, level, .. } =
                    self.operator.truth().lock().summary();
                // At level 1 a full store refuses the commands of an EXEC one by one, as release 0.1.0 did.
                if level < LEVEL_2 {
                    return false;
                }
                let set = self.operator.set_limit(held + rand::random_range(1..2_000));
                let is_set = matches!(timeout(TRIGGER_WAIT, set).await, Ok(Ok(())));
                // The healing lifts it.
                sleep(self.lasts).await;
                is_set
            }
            FaultKind::Rise => {
                self.world
                    .machines
                    .iter()
                    .for_each(|machine| machine.controls().holds_level = false);
                for machine in self.world.roster() {
                    machine.kill().await;
                    machine.start();
                    sleep(millis(0..300)).await;
                }
                true
            }
            FaultKind::Restore => {
                self.operator.try_backup(Path::new(BACKUP)).await;
                true
            }
        }
    }

    async fn run_real(&self, kind: Kind) -> bool {
        let Self { victim, world, .. } = self;
        let peers = self.peers();
        let links = |peers: &[IpAddr]| peers.iter().map(|&it| (victim.ip, it)).collect::<Vec<_>>();
        let was_running = victim.is_running();
        match kind {
            Kind::Kill => return self.take_down(victim, Outage::Kill).await,
            Kind::KillAll => return self.take_down_all(Outage::Kill).await,
            Kind::Stop => {
                victim.controls().is_stopping = was_running;
                victim.exited("SIGTERM").await;
                sleep(self.lasts).await;
                victim.start();
            }
            Kind::Pause => {
                victim.controls().pauses += 1;
                sleep(self.lasts).await;
                victim.controls().pauses -= 1;
            }
            Kind::Isolate => return self.cut(&links(&peers), self.lasts).await,
            Kind::Split => {
                let (with, without) = peers.split_at((peers.len() / 2).saturating_sub(1));
                let minority = with.iter().chain([&victim.ip]);
                let links: Vec<_> =
                    minority.flat_map(|&a| without.iter().map(move |&b| (a, b))).collect();
                return self.cut(&links, self.lasts).await;
            }
            Kind::CutLink => {
                return self.cut(&links(&peers[..peers.len().min(1)]), self.lasts).await;
            }
            Kind::Strand => {
                return self.cut(&links(&peers[peers.len().min(1)..]), self.lasts).await;
            }
            Kind::Flap => {
                let mut has_struck = false;
                for _ in 0..3 {
                    has_struck |= self.cut(&links(&peers), self.lasts / 3).await;
                    sleep(millis(5..100)).await;
                }
                return has_struck;
            }
            Kind::OneWay => {
                let flows = [Flow::In, Flow::Out, Flow::Dialed, Flow::Accepted];
                let flow = *flows.choose(&mut rand::rng()).expect("there are flows");
                let packets = if rand::random() { Packets::Lost } else { Packets::Delayed };
                hold_up(victim, &peers, flow, self.lasts, packets).await;
            }
            Kind::Reset => {
                peers.iter().for_each(|&peer| victim.kernel.reset(peer));
                if rand::random() {
                    hold_up(victim, &peers, Flow::NewCalls, self.lasts, Packets::Delayed).await;
                }
            }
            Kind::Delay => {
                peers.iter().for_each(|&it| world.set_latency(victim.ip, it, Some(millis(5..250))));
                sleep(self.lasts).await;
                peers.iter().for_each(|&peer| world.set_latency(victim.ip, peer, None));
            }
            Kind::DropReplies => {
                hold_up(victim, &[CLIENTS], Flow::Out, millis(10..150), Packets::Lost).await
            }
            Kind::StallSyncs => {
                victim.controls().stalls += 1;
                sleep(self.lasts).await;
                victim.controls().stalls -= 1;
            }
            Kind::FailSyncs => return self.trap(Trap::FailSync).await,
            Kind::FullDisk => return self.trap(Trap::Full).await,
            Kind::StepClock => {
                victim.controls().wall_offset_ms = rand::random_range(-HOUR_MS..HOUR_MS)
            }
            Kind::Transfer => {
                let mut admin = victim.admin();
                let moved = timeout(TRIGGER_WAIT, admin.transfer(TransferRequest { id: 0 })).await;
                return matches!(moved, Ok(Ok(_)));
            }
            Kind::Replace => return self.operator.try_change_members(victim).await,
            Kind::KillBuildingSnapshot => {
                return self.trap(Trap::DieInSnapshot(rand::random_range(0..5))).await;
            }
            Kind::KillSendingSnapshot | Kind::KillInstallingSnapshot => {
                return self.interrupt_snapshot(kind, &peers).await;
            }
        }
        was_running
    }

    fn peers(&self) -> Vec<IpAddr> {
        self.others.iter().map(|other| other.ip).collect()
    }

    async fn take_down(&self, machine: &Machine, outage: Outage) -> bool {
        let is_power_cut = outage == Outage::PowerCut;
        let was_running = machine.is_running();
        machine.controls().loses_power = is_power_cut && was_running;
        // A machine without power does not close its connections.
        let hosts = self.world.machines.iter().map(|other| other.ip).chain([CLIENTS]);
        let silent: Vec<_> = hosts.filter(|&host| is_power_cut && host != machine.ip).collect();
        silent.iter().for_each(|&host| self.world.cut(machine.ip, host, Packets::Delayed));
        let began_us = trace::now_us();
        machine.kill().await;
        sleep(self.lasts).await;
        if is_power_cut {
            self.operator
                .truth()
                .lock()
                .silent_us
                .push((machine.number, began_us..trace::now_us()));
        }
        silent.iter().for_each(|&host| self.world.mend(machine.ip, host));
        // Another fault may have started it during the cut. The connections that it made then break too.
        silent.iter().for_each(|&host| machine.kernel.reset(host));
        machine.start();
        was_running
    }

    async fn take_down_all(&self, outage: Outage) -> bool {
        let roster = self.world.roster();
        join_all(roster.iter().map(|it| self.take_down(it, outage))).await.contains(&true)
    }

    async fn cut(&self, links: &[(IpAddr, IpAddr)], lasts: Duration) -> bool {
        let is_up = |ip| self.world.machines.iter().any(|it| it.ip == ip && it.is_running());
        let has_struck = links.iter().any(|&(a, b)| is_up(a) && is_up(b));
        let packets = if rand::random_ratio(1, 4) { Packets::Lost } else { Packets::Delayed };
        links.iter().for_each(|&(a, b)| self.world.cut(a, b, packets));
        sleep(lasts).await;
        links.iter().for_each(|&(a, b)| self.world.mend(a, b));
        if packets == Packets::Lost {
            // In the end TCP gives up on a connection that has a hole.
            sleep(millis(0..300)).await;
            for machine in &self.world.machines {
                let ends = links.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
                ends.filter(|(near, _)| *near == machine.ip)
                    .for_each(|(_, far)| machine.kernel.reset(far));
            }
        }
        has_struck
    }

    /// Sets a trap on the victim's disk. If it springs, the victim may lose power too.
    async fn trap(&self, trap: Trap) -> bool {
        let (victim, disk) = (&self.victim, &self.victim.disk);
        if !victim.is_running() || !disk.arm(trap) {
            return false;
        }
        victim.controls().loses_power = matches!(trap, Trap::DieAfter(_)) || rand::random();
        let has_sprung = soon(|| disk.has_sprung()).await;
        if has_sprung {
            sleep(self.lasts).await;
            if disk.has_log_failed() {
                victim.exited("a failed sync of its log").await;
            }
            // Other failures may end it only later, when it needs the file.
            victim.kill().await;
            victim.start();
        }
        disk.disarm();
        has_sprung
    }

    /// Leaves the victim behind, and strikes if it then begins a snapshot before it has applied anything:
    /// that one is being sent to it.
    async fn interrupt_snapshot(&self, kind: Kind, peers: &[IpAddr]) -> bool {
        let victim = &self.victim;
        hold_up(victim, peers, Flow::In, self.lasts.max(TRIGGER_WAIT), Packets::Lost).await;
        let (changes, begun) = (victim.controls().state_changes, victim.disk.snapshots_begun());
        let is_receiving = async || {
            soon(|| victim.disk.snapshots_begun() > begun).await
                && victim.controls().state_changes == changes
        };
        if kind == Kind::KillInstallingSnapshot {
            let trap = self.trap(Trap::DieInSnapshot(rand::random_range(0..5)));
            return tokio::join!(trap, is_receiving()) == (true, true);
        }
        let leader = is_receiving().await.then(|| self.operator.truth().lock().leader).flatten();
        match self.others.iter().find(|other| Some(other.number) == leader) {
            Some(sender) => self.take_down(sender, Outage::Kill).await,
            None => false,
        }
    }
}

/// Holds up a part of a machine's traffic. If that is then lost, the connections break.
async fn hold_up(
    machine: &Machine,
    peers: &[IpAddr],
    flow: Flow,
    lasts: Duration,
    packets: Packets,
) {
    peers.iter().for_each(|&peer| machine.kernel.hold(peer, flow));
    sleep(lasts).await;
    peers.iter().filter(|_| packets == Packets::Lost).for_each(|&peer| machine.kernel.reset(peer));
    peers.iter().for_each(|&peer| machine.kernel.release(peer, flow));
}

/// Whether something comes true within [`TRIGGER_WAIT`].
async fn soon(holds: impl Fn() -> bool) -> bool {
    let waiting = async {
        while !holds() {
            sleep(Duration::from_millis(2)).await;
        }
    };
    timeout(TRIGGER_WAIT, waiting).await.is_ok()
}

fn millis(range: std::ops::Range<u64>) -> Duration {
    Duration::from_millis(rand::random_range(range))
}
