//! A cluster of real processes, which ends with the value that owns it.
//!
//! Dropping it fails the test if a node panicked, or exited without being asked to.

use std::{net::SocketAddr, path::Path, sync::Arc, thread};

use futures::future::join_all;
use nxkv_client::Client;
use nxkv_proto::v1::{
    AddRequest, CheckRequest, DelRequest, InitRequest, Reason, RemoveRequest, StatusRequest,
    TransferRequest, node_status::Role, status_response::Member,
};
use parking_lot::Mutex;
use tokio::process::Command;

use super::{
    grpc::refusal,
    node::Node,
    probe::client_of,
    program::{Finished, binary, nxkv, run},
    proxy::Proxy,
    site::Site,
    wait::{eventually, eventually_some, within},
};

const CLIENT_PROXY_PORT: u16 = 17_800;
const LOG_TAIL_LINES: usize = 25;

/// A cluster's nodes, for tasks that follow it as it changes.
pub(crate) type Roster = Arc<Mutex<Vec<Node>>>;

pub struct Cluster {
    /// Every node that was ever made.
    made: Mutex<Vec<Node>>,
    /// Those that have not been retired.
    pub(crate) roster: Roster,
    flags: Vec<String>,
    shimmed: bool,
    site: Arc<Site>,
}

impl Cluster {
    /// Starts and founds a cluster, and waits until every node can serve.
    pub async fn start(size: usize) -> Self {
        Self::start_with(size, &[]).await
    }

    /// As [`Self::start`], with more flags for every node, present and future.
    pub async fn start_with(size: usize, flags: &[&str]) -> Self {
        let cluster = Self::plan(size, flags).await;
        cluster.start_all().await;
        cluster.init().await;
        cluster
    }

    /// As [`Self::start_with`], with the [shim](super::shim) in every node, present and future.
    pub async fn start_shimmed(size: usize, flags: &[&str]) -> Self {
        let mut cluster = Self::plan(size, flags).await;
        cluster.shimmed = true;
        cluster.nodes().iter().for_each(Node::install_shim);
        cluster.start_all().await;
        cluster.init().await;
        cluster
    }

    /// Starts one node without `--join`, which founds its own cluster.
    pub async fn solo() -> Self {
        let cluster = Self::plan(1, &[]).await;
        cluster.node(1).set_join(&[]);
        cluster.start_all().await;
        cluster.ready().await;
        cluster
    }

    /// Lays out a cluster and starts nothing, so that its nodes can be set up one by one.
    pub async fn plan(size: usize, flags: &[&str]) -> Self {
        // Any build happens now, before a wait could time it.
        binary();
        let cluster = Self {
            made: Mutex::default(),
            roster: Roster::default(),
            flags: flags.iter().map(ToString::to_string).collect(),
            shimmed: false,
            site: Arc::new(Site::claim().await),
        };
        let founders: Vec<_> = (0..size).map(|_| cluster.new_node()).collect();
        founders.iter().for_each(|node| node.set_join(&founders));
        cluster
    }

    /// Starts every node that is not running, and waits until they answer.
    pub async fn start_all(&self) {
        let wanted = |node: &Node| !node.is_running() && !node.is_leaving();
        let stopped: Vec<_> = self.nodes().into_iter().filter(wanted).collect();
        stopped.iter().for_each(Node::spawn);
        for node in stopped {
            node.answering().await;
        }
    }

    /// Sends SIGKILL to every node at once.
    pub fn kill_all(&self) {
        // Frozen first, so that none sees another die.
        self.running().iter().for_each(Node::pause);
        self.nodes().iter().for_each(Node::kill);
    }

    /// Founds the cluster, and waits until every node can serve.
    pub async fn init(&self) {
        if let Err(status) = within("init", self.node(1).admin().init(InitRequest {})).await {
            // On a busy machine the first election can outlast the call.
            let late = refusal(&status)
                .is_some_and(|why| why.reason == Reason::Unavailable && !why.not_applied);
            assert!(late, "init failed: {status:?}");
        }
        self.ready().await;
    }

    /// Waits until every running node can serve.
    pub async fn ready(&self) {
        for node in self.running() {
            node.ready().await;
        }
    }

    /// Lays out one more node, which is neither started nor a member.
    pub fn new_node(&self) -> Node {
        let (mut made, mut nodes) = (self.made.lock(), self.roster.lock());
        let node = Node::new(made.len() + 1, self.site.clone());
        node.add_flags(&self.flags);
        if self.shimmed {
            node.install_shim();
        }
        made.push(node.clone());
        nodes.push(node.clone());
        node.set_join(&nodes);
        node
    }

    /// Starts a new node and makes it a voter.
    pub async fn add_node(&self) -> Node {
        let node = self.new_node();
        node.start().await;
        self.admit(&node).await;
        node
    }

    /// Makes a running, empty node a voter. It asks again if an election interrupts the change.
    pub async fn admit(&self, node: &Node) {
        eventually(&format!("{node} to vote"), async || {
            let request = AddRequest { peer_address: node.peer_address().to_string() };
            let follow = async {
                let mut progress = self.leader().await.admin().add(request).await?.into_inner();
                while progress.message().await?.is_some() {}
                Ok::<_, tonic::Status>(())
            };
            if let Err(status) = follow.await {
                eprintln!("adding {node}: {}", status.message());
            }
            self.member(node).await.is_some_and(|member| member.voter)
        })
        .await;
        node.ready().await;
    }

    /// Takes a node out of the cluster, and retires it. It asks again if an election interrupts.
    pub async fn remove_node(&self, node: &Node) {
        node.let_leave();
        eventually(&format!("{node} to be removed"), async || {
            let Some(Member { id, .. }) = self.member(node).await else { return true };
            if let Err(status) = self.leader().await.admin().remove(RemoveRequest { id }).await {
                eprintln!("removing {node}: {}", status.message());
            }
            false
        })
        .await;
        // A node's list of members can be ahead of what is committed, and a write commits it.
        eventually("the removal to commit", async || {
            let request = DelRequest { keys: vec!["barrier".into()], ..Default::default() };
            self.leader().await.kv().del(request).await.is_ok()
        })
        .await;
        self.retire(node);
    }

    /// Kills a node and stops counting it among [`Self::nodes`]. The other nodes are not told.
    pub fn retire(&self, node: &Node) {
        node.kill();
        self.roster.lock().retain(|other| other != node);
    }

    /// The members, as the leader knows them.
    pub async fn members(&self) -> Vec<Member> {
        eventually_some("the list of members", async || {
            let status = self.leader().await.admin().status(StatusRequest {}).await;
            Some(status.ok()?.into_inner().members)
        })
        .await
    }

    /// The member at a node's peer address, if there is one.
    pub async fn member(&self, node: &Node) -> Option<Member> {
        let address = node.peer_address().to_string();
        self.members().await.into_iter().find(|member| member.peer_address == address)
    }

    /// The node with this [number](Node::number).
    pub fn node(&self, number: usize) -> Node {
        self.nodes().into_iter().find(|node| node.number() == number).expect("the node exists")
    }

    /// Every node, running or not.
    pub fn nodes(&self) -> Vec<Node> {
        self.roster.lock().clone()
    }

    /// The nodes that are running, and are neither paused nor doomed.
    pub fn running(&self) -> Vec<Node> {
        let well = |node: &Node| node.is_running() && !node.is_paused() && !node.is_doomed();
        self.nodes().into_iter().filter(well).collect()
    }

    /// The running nodes but one.
    pub fn others(&self, node: &Node) -> Vec<Node> {
        self.running().into_iter().filter(|other| other != node).collect()
    }

    /// Waits for a leader that can serve. One that was just cut off may still say that it can.
    pub async fn leader(&self) -> Node {
        eventually_some("a leader", async || self.leader_among(&self.running()).await).await
    }

    /// The one of `nodes` that leads in the highest term and says that it can serve, if any does.
    pub async fn leader_among(&self, nodes: &[Node]) -> Option<Node> {
        nodes.iter().for_each(Node::assert_alive);
        let statuses = join_all(nodes.iter().map(Node::describe)).await;
        let answers = nodes.iter().zip(statuses).filter_map(|(node, status)| Some((node, status?)));
        let leaders = answers.filter(|(_, status)| status.role() == Role::Leader && status.ready);
        leaders.max_by_key(|(_, status)| status.term).map(|(node, _)| node.clone())
    }

    /// A running node that is not the leader.
    pub async fn follower(&self) -> Node {
        self.others(&self.leader().await).into_iter().next().expect("a follower is running")
    }

    /// Hands the lead to a node.
    pub async fn make_leader(&self, node: &Node) {
        let id = node.status().await.id;
        eventually(&format!("{node} to lead"), async || {
            let leader = self.leader().await;
            if leader != *node {
                leader.admin().transfer(TransferRequest { id }).await.ok();
            }
            leader == *node
        })
        .await;
    }

    /// Panics if any node has met an election since `term`. On a busy machine a leader may rightly have
    /// handed over for want of CPU, which takes a term too.
    pub async fn assert_no_election_since(&self, term: u64) {
        for node in self.nodes() {
            let now = node.status().await.term;
            let hand_overs = |node: &Node| node.log().matches("too little CPU to lead").count();
            let excused = self.nodes().iter().map(hand_overs).sum::<usize>() as u64;
            assert!(now <= term + excused, "{node} went from term {term} to {now}");
        }
    }

    /// Waits until every member gives a digest at one log index, and panics if any two differ.
    pub async fn assert_replicas_agree(&self) {
        eventually("every member's digest", async || {
            let Ok(check) = self.leader().await.admin().check(CheckRequest {}).await else {
                return false;
            };
            let check = check.into_inner();
            let digests: Vec<_> = check.replicas.iter().filter_map(|each| each.digest).collect();
            assert!(
                digests.windows(2).all(|pair| pair[0] == pair[1]),
                "replicas differ: {check:?}"
            );
            assert_eq!(check.agree, digests.len() == check.replicas.len(), "{check:?}");
            check.agree
        })
        .await;
    }

    /// Writes so much that a node which is stopped takes a snapshot, and starts again with no events for
    /// watchers. Returns the revision that it must have reached first.
    pub async fn outgrow_replay(&self) -> u64 {
        let fill = async || self.client().set("filler", vec![0; 1 << 20]).await.unwrap();
        fill().await.max(fill().await)
    }

    /// Every node's gRPC address.
    pub fn endpoints(&self) -> Vec<String> {
        self.nodes().iter().map(|node| node.grpc_address().to_string()).collect()
    }

    /// A new Rust client of the whole cluster, with a timeout that a busy machine does not meet.
    pub fn client(&self) -> Client {
        client_of(&self.endpoints())
    }

    /// A command that runs `nxkv` against the whole cluster.
    pub fn cli_command(&self) -> Command {
        let mut command = nxkv();
        command.env("NXKV_ENDPOINTS", self.endpoints().join(","));
        command
    }

    /// Runs `nxkv` against the whole cluster.
    pub async fn cli(&self, args: &[&str]) -> Finished {
        run(self.cli_command().args(args)).await
    }

    /// A proxy to put between a client and one of the nodes' ports.
    pub fn proxy_to(&self, target: SocketAddr) -> Proxy {
        let proxy = Proxy::new((self.site.new_ip(), CLIENT_PROXY_PORT).into(), target);
        proxy.open();
        proxy
    }

    /// The directory of the nodes' data and logs, which tests may put files in.
    pub fn dir(&self) -> &Path {
        self.site.dir()
    }

    /// A line for each panic of a node, and each exit that nobody asked for.
    pub(crate) fn complaints(&self) -> Vec<String> {
        let mut complaints = Vec::new();
        for node in self.made.lock().iter() {
            complaints.extend(node.unasked_exit());
            let log = node.log();
            let panics = log.lines().filter(|line| line.contains("panicked at"));
            complaints.extend(panics.map(|line| format!("{node}: {line}")));
        }
        complaints
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let complaints = self.complaints();
        let nodes = self.nodes();
        nodes.iter().for_each(Node::end);
        if complaints.is_empty() && !thread::panicking() {
            return;
        }

        self.site.keep();
        for node in &nodes {
            let log = node.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_TAIL_LINES)..];
            eprintln!("--- {node}, at {} ---\n{}", node.ip(), tail.join("\n"));
        }
        eprintln!("{}\nlogs and data are in {}", complaints.join("\n"), self.dir().display());
        assert!(thread::panicking(), "{}", complaints.join("\n"));
    }
}
