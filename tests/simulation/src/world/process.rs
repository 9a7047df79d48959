//! A running node: `nxkv_server::serve`, on a runtime whose clock moves only when the loop says.
//!
//! In its turn a node does all that it can, in no time. So it is never paused or killed in the middle
//! of a computation, only where it waits, or at a change to its disk.

use std::{io, mem, net::SocketAddr, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use hyper_util::rt::TokioIo;
use nxkv_machine::Report;
use nxkv_server::{
    Config, Kept, Reloads,
    env::{Environment, Port},
};
use nxkv_store::{Limits, Platform, State};
use tokio::{
    runtime::{self, Handle, Runtime},
    task::JoinHandle,
    time::{Instant, advance, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tonic::transport::{Channel, Endpoint};
use tracing::info;

use super::{
    Machine, World,
    dial::address_of,
    machine::{GRPC_PORT, HTTP_PORT, PEER_PORT, REDIS_PORT},
    platform::platform,
};
use crate::{trace, truth::SharedTruth};

/// The true Unix time at which a run begins.
const EPOCH_MS: f64 = 1.8e12;
/// While a machine drifts, its raw clock loses one part in so many. nxkv assumes that it never gains.
const STEADY_LOSS: u32 = 1_000;

pub struct Process {
    runtime: Runtime,
    node: JoinHandle<anyhow::Result<()>>,
    /// What `node` gave.
    exit: Option<anyhow::Result<()>>,
    stop: CancellationToken,
    started: Instant,
    /// What its clock should show since then, and what it showed at the end of its last turn.
    due: Duration,
    reached: Duration,
    disk_failures: u64,
}

/// Starts, runs or ends a machine's node, as its controls say.
pub fn step(world: &World, machine: &Arc<Machine>, slot: &mut Option<Process>) {
    let tick = world.plan.tick;
    let mut controls = machine.controls();
    controls.wall_offset_ms += controls.drift * tick.as_millis() as f64;
    if controls.drift != 0.0 {
        controls.steady_loss += tick / STEADY_LOSS;
    }
    let (is_on, is_stopping, pace) = (controls.is_on, controls.is_stopping, 1.0 + controls.drift);
    let rest = if controls.pauses > 0 { Duration::MAX } else { controls.slowness };
    drop(controls);

    if is_on {
        let process = slot.get_or_insert_with(|| Process::start(world, machine));
        if is_stopping {
            process.stop.cancel();
        }
        process.run(tick.mul_f64(pace), rest);
    }
    let has_ended = |it: &mut Process| !is_on || it.exit.is_some() || machine.disk.is_dead();
    if let Some(process) = slot.take_if(has_ended) {
        process.end(machine);
    }
}

impl Process {
    fn start(world: &World, machine: &Arc<Machine>) -> Self {
        info!("the node starts");
        let runtime =
            runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.expect("a runtime can be built");
        let env = SimulatedEnv::new(world, machine, runtime.handle().clone(), world.plan.store);
        let roster = world.roster();
        let config = Config {
            data_dir: machine.data_dir(),
            listen: machine.address(GRPC_PORT),
            redis_listen: machine.address(REDIS_PORT),
            peer_listen: machine.address(PEER_PORT),
            http_listen: machine.address(HTTP_PORT),
            sentinel: None,
            join: roster.iter().map(|member| member.address(PEER_PORT).to_string()).collect(),
            moved: false,
            hold_level: machine.controls().holds_level,
            election_timeout: world.plan.election_timeout,
            snapshot_log_bytes: world.plan.snapshot_log_bytes,
            connections_max: 10_000,
            tls: None,
            tokens: None,
            insecure: true,
        };
        let reloads = Reloads { asked: Arc::default(), read_tokens: Arc::new(|| Ok(None)) };
        let stop = CancellationToken::new();
        let stopped = stop.clone().cancelled_owned();
        let node = runtime.spawn(nxkv_server::serve(config, Arc::new(env), stopped, reloads));

        machine.disk.set_dead(false);
        machine.controls().is_running = true;
        machine.controls().starts += 1;
        let (started, disk_failures) =
            (runtime.block_on(async { Instant::now() }), machine.disk.failures());
        let (due, reached) = Default::default();
        Self { runtime, node, exit: None, stop, started, due, reached, disk_failures }
    }

    /// Lets `time` pass, and gives the node a turn unless its last was within `rest`.
    fn run(&mut self, time: Duration, rest: Duration) {
        // Timers count in milliseconds.
        let whole = |time: Duration| Duration::from_millis(time.as_millis() as u64);
        let missed = whole(self.due) - self.reached;
        self.due += time;
        if missed < rest {
            return;
        }
        self.reached = whole(self.due);
        self.exit = self.runtime.block_on(async {
            // At one leap, or its timers would fire in turn and it would never know.
            if !missed.is_zero() {
                advance(missed).await;
            }
            let exit = timeout_at(self.started + self.reached, &mut self.node).await.ok()?;
            Some(exit.unwrap_or_else(|panic| Err(panic.into())))
        });
    }

    fn end(self, machine: &Machine) {
        let has_disk_failed = machine.disk.failures() > self.disk_failures;
        let has_stopped = matches!(self.exit, Some(Ok(())));
        match self.exit {
            None => info!("the node is killed"),
            Some(Ok(())) => assert!(self.stop.is_cancelled(), "the node stopped unasked"),
            Some(Err(error)) => {
                let error = format!("{error:#}");
                info!("the node exits: {error}");
                let has_retired =
                    error.contains("was removed from") || error.contains("superseded");
                let is_excused = has_disk_failed || (has_retired && machine.controls().may_retire);
                assert!(is_excused, "the node exited, and no fault excuses it: {error}");
            }
        }
        machine.disk.set_dead(!has_stopped || has_disk_failed);
        drop(self.runtime);

        let mut controls = machine.controls();
        (controls.is_on, controls.is_running, controls.is_stopping) = Default::default();
        if mem::take(&mut controls.loses_power) {
            machine.disk.cut_power().expect("the files can be changed");
        }
    }
}

/// What a simulated node takes from its machine.
pub struct SimulatedEnv {
    machine: Arc<Machine>,
    truth: SharedTruth,
    platform: Platform,
    kept: Kept,
}

impl SimulatedEnv {
    pub fn new(world: &World, machine: &Arc<Machine>, runtime: Handle, limits: Limits) -> Self {
        let platform = platform(machine, runtime, limits, world.plan.sync_ms_max);
        let truth = machine.controls().truth.clone();
        Self { machine: machine.clone(), truth, platform, kept: world.plan.kept }
    }
}

impl Environment for SimulatedEnv {
    fn steady(&self) -> Duration {
        // Each machine was booted at another time.
        let boot = Duration::from_secs(1_000 * self.machine.number as u64);
        boot + trace::now() - self.machine.controls().steady_loss
    }

    fn unix(&self) -> Duration {
        let offset_ms = self.machine.controls().wall_offset_ms;
        trace::now() + Duration::from_millis((EPOCH_MS + offset_ms) as u64)
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn connect(&self, endpoint: Endpoint) -> Channel {
        let kernel = self.machine.kernel.clone();
        endpoint.connect_with_connector_lazy(tower::service_fn(move |uri| {
            let kernel = kernel.clone();
            async move { kernel.connect(address_of(&uri)?).await.map(TokioIo::new) }
        }))
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Port>> {
        self.machine.kernel.listen(address).boxed()
    }

    fn platform(&self) -> &Platform {
        &self.platform
    }

    fn kept(&self) -> Kept {
        self.kept
    }

    fn witness(&self, state: &State, entry: Option<(u64, &Report)>) {
        self.machine.controls().state_changes += 1;
        self.truth.lock().witness(self.machine.number, &state.read(), entry);
    }
}
