//! Starting a node, and stopping it in the right order.
//!
//! ```text
//! start   check the settings, the certificates and that the ports are free
//!         load the state, and start Raft if the directory has an identity
//!         ask the other members whether this node may go on
//!         open the ports
//! stop    hand over the lead, while requests are still served
//!         take no more requests, and let those under way finish
//!         end the background tasks, and then Raft
//! ```
//!
//! A task that ends by itself has failed, and ends the node with a [`Fault`].

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use futures::FutureExt;
use nxkv_store::{DataDir, Identity};
use tokio::{sync::watch, task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{
    cluster,
    config::Config,
    discovery::Discovery,
    eligibility::Eligibility,
    env::Env,
    grpc, http,
    limits::{DRAIN, SIDE_CONNECTIONS_MAX},
    listener::{AcceptPolicy, Listener, PortProtocol},
    node::Node,
    peer::Peers,
    peer_port, redis,
    reload::{self, Reloads},
    tls::{PortTls, Tls},
};

/// How long a node that may no longer be a member gives its last replies to get out.
const LAST_REPLIES: Duration = Duration::from_secs(1);

/// Marks the failure of a node that was running, as against a refusal to start.
#[derive(Debug, thiserror::Error)]
#[error("this node cannot go on")]
pub struct Fault;

/// Runs a node until `stop` completes or the node fails.
pub async fn serve(
    mut config: Config,
    env: Env,
    stop: impl Future<Output = ()>,
    reloads: Reloads,
) -> Result<()> {
    // Everything that can be refused comes before anything is written.
    config.check()?;
    let tls = config.tls.as_ref().map(|files| Tls::load(files, !config.join.is_empty()));
    let tls = tls.transpose()?;
    // The ports close again while the state loads, so that clients go to another node and do not hang.
    drop(bind_all(&env, &mut config).await?);
    let dir = Arc::new(DataDir::open(env.platform().clone(), &config.data_dir)?);
    let peers = Peers::new(&config, env.clone(), tls.as_ref().map(|tls| tls.outgoing.clone()));

    let eligibility = Arc::new(Eligibility::new(&config, dir.clone(), peers.clone()));

    // These run until the node stops; one that ends has failed.
    let mut tasks = JoinSet::new();
    let mut stop = pin!(stop);
    let starting = async {
        let node = Node::open(config.clone(), env.clone(), dir.clone(), peers, &mut tasks).await?;
        let listeners = async {
            take_identity(&node, &dir, &config).await?;
            peer_port::check_admits_peers(&node)?;
            check_eligibility(&node, &eligibility).await?;
            let listeners = bind_all(&env, &mut config).await?;
            if let Ok(member) = node.control().consensus.member() {
                member.begin_standing().await?;
            }
            anyhow::Ok(listeners)
        };
        let listeners = listeners.await;
        if listeners.is_err() {
            // It spares the next start a replay. If it fails too, the first failure is the one to tell.
            node.close().await.ok();
        }
        anyhow::Ok((node, listeners?))
    };
    let (node, ([grpc, redis, peer, http], sentinel)) = tokio::select! {
        started = starting => started?,
        () = &mut stop => {
            info!("stopped while loading the state");
            return Ok(());
        }
    };

    let tls = tls.map(watch::Sender::new);
    let policy = |pick: fn(&Tls) -> &_, connections_max, protocol| AcceptPolicy {
        tls: tls.as_ref().map(|tls| PortTls { current: tls.subscribe(), pick }),
        connections_max,
        protocol,
    };
    let grpc = grpc.accept(policy(|tls| &tls.grpc, config.connections_max, PortProtocol::Grpc));
    let redis_policy =
        || policy(|tls| &tls.redis_and_http, config.connections_max, PortProtocol::Redis);
    let redis = redis.accept(redis_policy());
    let peer = peer.accept(policy(|tls| &tls.peer, SIDE_CONNECTIONS_MAX, PortProtocol::Grpc));
    let http =
        http.accept(policy(|tls| &tls.redis_and_http, SIDE_CONNECTIONS_MAX, PortProtocol::Http));

    tasks.spawn(cluster::membership::promote_learners(node.clone()));
    tasks.spawn(cluster::level::raise(node.clone()));
    let discovery = config.sentinel.as_ref();
    let discovery =
        discovery.map(|it| Arc::new(Discovery::new(node.clone(), it, config.redis_listen)));
    tasks.spawn(peer_port::serve(node.clone(), eligibility.clone(), discovery.clone(), peer));
    let pages = http::Pages { node: node.clone(), tls: tls.as_ref().map(watch::Sender::subscribe) };
    tasks.spawn(http::serve(pages, http));
    tasks.spawn(reload::when_asked(reloads, node.clone(), tls.clone()));

    // These end by themselves once the node is stopping and their requests are done.
    let mut front_ends = JoinSet::new();
    front_ends.spawn(grpc::serve(node.clone(), grpc));
    let redis_drained = CancellationToken::new();
    let (redis, done) = (redis::serve(node.clone(), redis), redis_drained.clone());
    front_ends.spawn(redis.inspect(move |_| done.cancel()));
    if let Some((listener, discovery)) = sentinel.zip(discovery) {
        info!(sentinel = %listener.address, "the Sentinel port is open");
        tasks.spawn(discovery.clone().run());
        let connections = listener.accept(redis_policy());
        front_ends.spawn(redis::sentinel::serve(
            node.clone(),
            discovery,
            connections,
            redis_drained,
        ));
    }
    info!(
        grpc = %config.listen, redis = %config.redis_listen, peer = %config.peer_listen,
        http = %config.http_listen, "nxkv {} is listening", env!("CARGO_PKG_VERSION")
    );

    let must_retire = async {
        eligibility.await_stop_reason(node.control().consensus.await_member().await).await
    };
    let ended = tokio::select! {
        () = stop => None,
        ended = tasks.join_next() => ended,
        ended = front_ends.join_next() => ended,
        stop_reason = must_retire => {
            let stop_reason = stop_reason.context(Fault)?;
            node.stopping().cancel();
            let reason = eligibility.retire(node.control().consensus.member()?, stop_reason).await;
            // One of them may be to the very request that removed this node.
            let replies = async { while front_ends.join_next().await.is_some() {} };
            timeout(LAST_REPLIES, replies).await.ok();
            return Err(reason.context(Fault));
        }
    };
    if let Some(ended) = ended {
        let cause = ended?.err().unwrap_or_else(|| anyhow!("a background task ended"));
        return Err(cause.context(Fault));
    }

    shut_down(&node, front_ends, tasks).await
}

async fn shut_down(
    node: &Node,
    mut front_ends: JoinSet<Result<()>>,
    mut tasks: JoinSet<Result<()>>,
) -> Result<()> {
    info!("stopping");
    node.control().failover.step_aside().await;
    node.stopping().cancel();
    let drained = async {
        while front_ends.join_next().await.is_some() {}
        node.withdrawals_done().await;
    };
    if timeout(DRAIN, drained).await.is_err() {
        warn!("closing the connections that have not finished");
    }
    front_ends.shutdown().await;
    tasks.shutdown().await;
    node.close().await.context(Fault)?;
    info!("stopped");
    Ok(())
}

/// The gRPC, Redis, peer and HTTP ports, and the Sentinel port if there is one.
async fn bind_all(env: &Env, config: &mut Config) -> Result<([Listener; 4], Option<Listener>)> {
    let always = [
        bind(env, &mut config.listen, "--listen").await?,
        bind(env, &mut config.redis_listen, "--redis-listen").await?,
        bind(env, &mut config.peer_listen, "--peer-listen").await?,
        bind(env, &mut config.http_listen, "--http-listen").await?,
    ];
    let Some(sentinel) = &mut config.sentinel else { return Ok((always, None)) };
    Ok((always, Some(bind(env, &mut sentinel.listen, "--sentinel-listen").await?)))
}

/// Binds an address, and fills in its port if that was 0.
async fn bind(env: &Env, address: &mut SocketAddr, flag: &str) -> Result<Listener> {
    let listener = Listener::bind(env, *address, flag).await?;
    *address = listener.address;
    Ok(listener)
}

/// Comes before the ports open, so that a node which the others know to be unfit takes no request, and
/// gives no vote.
async fn check_eligibility(node: &Node, eligibility: &Eligibility) -> Result<()> {
    let Ok(member) = node.control().consensus.member() else { return Ok(()) };
    match eligibility.inquire(member).await? {
        Some(stop_reason) => {
            Err(eligibility.retire(member, stop_reason).await.context("this node cannot start"))
        }
        None => Ok(()),
    }
}

/// Resumes as the node that the directory belongs to, or founds a cluster of one, or waits.
async fn take_identity(node: &Node, dir: &DataDir, config: &Config) -> Result<()> {
    let alone = config.join.is_empty();
    // An empty node that runs alone takes a new identity. Under one that `init` or `add` gave it, it would
    // be a second cluster with the first one's id.
    let starts_afresh = alone && node.control().consensus.is_empty();
    if let Some(identity) = dir.identity().filter(|_| !starts_afresh) {
        let (path, id, was) = (&config.data_dir, identity.node_id, &identity.peer_listen);
        let peer_listen = config.peer_listen.to_string();
        ensure!(
            alone || config.moved || *was == peer_listen,
            "{path:?} belongs to another node: node {id}, whose --peer-listen is {was}. If that node \
             has moved here, start it with --moved"
        );
        let member = node.control().consensus.resume(&identity).await?;
        // Were such a node wiped, it would found a second cluster at the first one's addresses.
        ensure!(
            !alone || member.membership().nodes().all(|(&other, _)| other == id),
            "{path:?} belongs to node {id} of a cluster with other members; start it with --join"
        );
        if *was != peer_listen {
            dir.set_identity(&Identity { peer_listen, ..identity })?;
        }
    }
    if alone {
        cluster::init::found_alone(node).await.context("cannot found a cluster")?;
    } else if dir.identity().is_none() {
        info!("this node is empty, and waits for `nxkv cluster init` or `nxkv cluster add`");
    }
    Ok(())
}
