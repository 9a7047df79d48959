//! What an operator does: founds the cluster, changes its members, mends it and restores it.
//!
//! The `try_` calls are made once, among faults, and may come to nothing. The others are made when no
//! fault is left, and must succeed in time: that is the check of progress after healing.

use std::{fs, path::Path, sync::Arc, time::Duration};

use nxkv_proto::v1::{
    AddRequest, BackupRequest, CheckRequest, DelRequest, DescribeRequest, InitRequest,
    RemoveRequest, SetLimitRequest, StatusRequest, status_response::Member,
};
use nxkv_store::Limits;
use nxkv_tests::{harness::grpc::Kv, traffic::Ports};
use parking_lot::Mutex;
use rand::seq::IndexedRandom;
use tokio::{
    runtime::Handle,
    time::{sleep, timeout},
};
use tonic::Status;
use tracing::{debug, info};

use crate::{
    paths,
    truth::SharedTruth,
    world::{MACHINES, Machine, PEER_PORT, SimulatedEnv, World},
};

/// How long a cluster with no faults may take over anything.
const PROGRESS_TIME_MAX: Duration = Duration::from_secs(20);
const CALL_TIME_MAX: Duration = Duration::from_secs(6);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Operator {
    pub world: Arc<World>,
    /// That of the present cluster.
    truth: Mutex<SharedTruth>,
    change: Mutex<Option<Change>>,
}

/// A change of members that was begun among faults.
#[derive(Clone)]
enum Change {
    Add(Arc<Machine>),
    Remove(Arc<Machine>),
}

/// Makes a call again and again until it succeeds, which it must.
pub async fn insist<T>(what: &str, mut call: impl AsyncFnMut() -> Result<T, Status>) -> T {
    let mut failure = String::new();
    let trying = async {
        loop {
            match timeout(CALL_TIME_MAX, call()).await {
                Ok(Ok(result)) => return result,
                Ok(Err(status)) => failure = status.message().to_owned(),
                Err(_) => failure = "no answer".to_owned(),
            }
            debug!("cannot {what} yet: {failure}");
            sleep(RETRY_PAUSE).await;
        }
    };
    let result = timeout(PROGRESS_TIME_MAX, trying).await;
    result.unwrap_or_else(|_| panic!("no progress after healing: cannot {what}: {failure}"))
}

impl Operator {
    pub fn new(world: Arc<World>) -> Self {
        Self { world, truth: Mutex::default(), change: Mutex::default() }
    }

    pub fn truth(&self) -> SharedTruth {
        self.truth.lock().clone()
    }

    /// Any of the nodes that are not on their way in or out.
    pub fn any_member(&self) -> Arc<Machine> {
        let mut members = self.world.roster();
        if let Some(Change::Add(machine) | Change::Remove(machine)) = &*self.change.lock() {
            members.retain(|member| member != machine);
        }
        members.choose(&mut rand::rng()).expect("there is a member").clone()
    }

    pub async fn found(&self) {
        let founders = &self.world.machines[..self.world.plan.nodes];
        *self.world.roster.lock() = founders.to_vec();
        for founder in founders {
            founder.wipe(self.truth()).await;
            founder.start();
            insist("start a node", async || founder.admin().describe(DescribeRequest {}).await)
                .await;
        }
        founders[0].admin().init(InitRequest {}).await.expect("the cluster can be founded");
    }

    /// Makes a new cluster of one out of a backup or a data directory. Every other node must be off.
    pub async fn restore(&self, source: &Path, machine: &Arc<Machine>) {
        info!("restoring {} on {machine}", source.display());
        (*self.truth.lock(), *self.change.lock()) = Default::default();
        self.world.machines.iter().for_each(|old| old.controls().may_retire = true);
        machine.wipe(self.truth()).await;
        *self.world.roster.lock() = vec![machine.clone()];
        // A restore blocks its thread, so it must never have to wait for a merge.
        let Limits { buffered_bytes_max, .. } = Limits::DEFAULT;
        let limits = Limits { buffered_bytes_max, ..self.world.plan.store };
        let env = SimulatedEnv::new(&self.world, machine, Handle::current(), limits);
        let (dir, address) = (machine.data_dir(), machine.address(PEER_PORT));
        nxkv_server::restore(&env, source, &dir, address, |_, _| {}).expect("it can be restored");
        machine.start();
    }

    pub async fn try_backup(&self, path: &Path) -> Option<()> {
        let download = async {
            let mut chunks = self.any_member().admin().backup(BackupRequest {}).await?.into_inner();
            let mut bytes = Vec::new();
            while let Some(chunk) = chunks.message().await? {
                bytes.extend_from_slice(&chunk.data);
            }
            Ok::<_, Status>(bytes)
        };
        let bytes = timeout(CALL_TIME_MAX, download).await.ok()?.ok()?;
        fs::write(path, bytes).expect("the backup can be written");
        Some(())
    }

    pub async fn set_limit(&self, data_bytes_max: u64) -> Result<(), Status> {
        self.any_member().admin().set_limit(SetLimitRequest { data_bytes_max }).await.map(drop)
    }

    /// Begins to add a node or to remove `victim`, unless a change is under way. Tells whether it did.
    pub async fn try_change_members(&self, victim: &Arc<Machine>) -> bool {
        if self.change.lock().is_some() {
            return false;
        }
        let size = self.world.roster().len();
        if size == MACHINES || (size == self.world.plan.nodes && rand::random()) {
            victim.controls().may_retire = true;
            *self.change.lock() = Some(Change::Remove(victim.clone()));
            _ = timeout(CALL_TIME_MAX, self.remove(victim)).await;
        } else {
            let new = self.start_spare().await;
            sleep(RETRY_PAUSE).await;
            _ = timeout(CALL_TIME_MAX, self.any_member().admin().add(joining(&new))).await;
        }
        true
    }

    /// Starts every node, ends the change of members, and demands a write of each node.
    pub async fn heal(&self) {
        self.world.roster().iter().for_each(|machine| machine.start());
        self.finish_change().await;
        let roster = self.world.roster();
        futures::future::join_all(roster.iter().map(|machine| self.write_to(machine))).await;
    }

    /// Adds or removes nodes until the cluster has its size.
    pub async fn resize(&self) {
        while self.world.roster().len() != self.world.plan.nodes {
            if self.world.roster().len() < self.world.plan.nodes {
                self.start_spare().await;
            } else {
                let leaver = self.any_member();
                leaver.controls().may_retire = true;
                *self.change.lock() = Some(Change::Remove(leaver));
            }
            self.finish_change().await;
        }
    }

    pub async fn write_to(&self, machine: &Machine) {
        insist(&format!("write to {machine}"), async || write(machine).await).await;
    }

    pub async fn assert_replicas_agree(&self) {
        insist("compare the replicas", async || {
            let check = self.any_member().admin().check(CheckRequest {}).await?.into_inner();
            let mut digests: Vec<_> = check.replicas.iter().filter_map(|it| it.digest).collect();
            digests.dedup();
            assert!(digests.len() <= 1, "replicas differ: {check:?}");
            check.agree.then_some(()).ok_or_else(|| Status::unavailable(format!("{check:?}")))
        })
        .await;
    }

    async fn start_spare(&self) -> Arc<Machine> {
        let mut spares = self.world.machines.clone();
        spares.retain(|machine| !self.world.roster().contains(machine));
        let new = spares.choose(&mut rand::rng()).expect("a machine is spare").clone();
        *self.change.lock() = Some(Change::Add(new.clone()));
        new.wipe(self.truth()).await;
        self.world.roster.lock().push(new.clone());
        new.start();
        new
    }

    async fn finish_change(&self) {
        let change = self.change.lock().clone();
        match change {
            None => {}
            Some(Change::Add(new)) => {
                insist(&format!("add {new}"), async || {
                    let mut progress = self.any_member().admin().add(joining(&new)).await?;
                    while progress.get_mut().message().await?.is_some() {}
                    Ok(())
                })
                .await;
                paths::RarePath::NodeAdded.take();
            }
            Some(Change::Remove(old)) => {
                insist(&format!("remove {old}"), async || self.remove(&old).await).await;
                // A node's list of members can be ahead of what is committed, and a write commits it.
                self.write_to(&self.any_member()).await;
                self.world.roster.lock().retain(|member| *member != old);
            }
        }
        *self.change.lock() = None;
    }

    async fn remove(&self, machine: &Machine) -> Result<(), Status> {
        let (via, address) = (self.any_member(), machine.address(PEER_PORT).to_string());
        // So that its list of members is current.
        write(&via).await?;
        let members = via.admin().status(StatusRequest {}).await?.into_inner().members;
        match members.into_iter().find(|member| member.peer_address == address) {
            Some(Member { id, .. }) => via.admin().remove(RemoveRequest { id }).await.map(drop),
            None => Ok(()),
        }
    }
}

/// One that a full store takes too.
async fn write(machine: &Machine) -> Result<(), Status> {
    let request = DelRequest { keys: vec!["nothing".into()], ..Default::default() };
    Kv::new(machine.grpc()).del(request).await.map(drop)
}

fn joining(machine: &Machine) -> AddRequest {
    AddRequest { peer_address: machine.address(PEER_PORT).to_string() }
}
