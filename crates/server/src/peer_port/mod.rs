//! The peer port: the receiving side of every call between nodes.
//!
//! Each call is checked, and passed to the part that it is for: Raft's own messages to Raft, forwarded
//! writes and reads to the leader's side, membership changes to `cluster`, and inquiries to `eligibility`.
//!
//! There are three checks. Every call passes the `gate`. All but those that find out who is at an
//! address must be meant for this node. Those that only a leader serves must come from a member.

mod caller;
mod gate;

use std::{
    convert::Infallible,
    fmt::Display,
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::Result;
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use nxkv_proto::{
    peer::{peer_server::PeerServer, *},
    raft,
    v1::ClientsResponse,
};
use nxkv_store::codec;
use openraft::Snapshot;
use tonic::{Request, Response, Status, Streaming, service::interceptor::InterceptedService};
use tracing::{info, warn};

use self::caller::CallerId;
pub use self::gate::check_admits_peers;
use crate::{
    cluster::membership,
    discovery::Discovery,
    eligibility::Eligibility,
    limits::PEER_MESSAGE_BYTES_MAX,
    listener::Accepted,
    node::{Member, Node},
    peer::{CLUSTER_HEADER, TARGET_HEADER, UPTIME_HEADER, number_in, wire},
};

type PeerResult<T> = Result<Response<T>, Status>;
type PeerStream<T> = BoxStream<'static, Result<T, Status>>;

pub async fn serve(
    node: Node,
    eligibility: Arc<Eligibility>,
    discovery: Option<Arc<Discovery>>,
    connections: impl Stream<Item = Accepted>,
) -> Result<()> {
    let gate = gate::interceptor(&node);
    let timeout = node.control().consensus.peers().answer_timeout();
    let service = PeerServer::new(PeerService {
        node,
        eligibility,
        discovery,
        has_warned: AtomicBool::new(false),
    })
    .max_decoding_message_size(PEER_MESSAGE_BYTES_MAX);
    crate::http2::server()
        .http2_keepalive_interval(Some(timeout))
        .http2_keepalive_timeout(Some(timeout * 2))
        .serve_with_incoming(
            InterceptedService::new(service, gate),
            connections.map(Ok::<_, Infallible>),
        )
        .await?;
    Ok(())
}

struct PeerService {
    node: Node,
    eligibility: Arc<Eligibility>,
    discovery: Option<Arc<Discovery>>,
    /// This node is empty, and has logged once that a cluster takes it for a member.
    has_warned: AtomicBool,
}

fn failed(error: impl Display) -> Status {
    Status::unavailable(format!("{error:#}"))
}

/// The messages of a stream, up to its end or its first error.
fn messages<T>(request: Request<Streaming<T>>) -> impl Stream<Item = T> {
    request.into_inner().scan((), |(), message| ready(message.ok()))
}

impl PeerService {
    /// This node, if the call is meant for it. Answering for another could elect two leaders.
    fn addressed<T>(&self, request: &Request<T>) -> Result<&Member, Status> {
        let number = |header| number_in(request, header);
        let Some((cluster_id, id)) = number(CLUSTER_HEADER).zip(number(TARGET_HEADER)) else {
            return Err(Status::invalid_argument("the call names no cluster and node"));
        };
        let Ok(member) = self.node.control().consensus.member() else {
            let advice = format!(
                "a cluster expects node {id} here, but this node is empty. It stays out, since it has \
                 forgotten its votes. To replace node {id}, run `nxkv cluster remove {id}` and then \
                 `nxkv cluster add` with this node's peer address"
            );
            if !self.has_warned.swap(true, Relaxed) {
                warn!("{advice}");
            }
            return Err(Status::failed_precondition(advice));
        };
        if (member.cluster_id, member.id) != (cluster_id, id) {
            return Err(Status::failed_precondition(format!(
                "this is node {} of cluster {:016x}, not node {id} of cluster {cluster_id:016x}",
                member.id, member.cluster_id
            )));
        }
        Ok(member)
    }

    /// The caller, if the call is meant for this node and comes from a member.
    fn member_calling<T>(&self, request: &Request<T>) -> Result<CallerId, Status> {
        self.addressed(request)?;
        let caller = CallerId::of(request);
        caller.check(&self.node).map(|()| caller)
    }
}

#[tonic::async_trait]
impl peer_server::Peer for PeerService {
    type AppendStream = PeerStream<AppendResponse>;
    type BeaconsStream = PeerStream<Beacon>;
    type ForwardStream = PeerStream<Rejection>;
    type ReadIndexStream = PeerStream<ReadPoint>;

    async fn hello(&self, _: Request<Empty>) -> PeerResult<Greeting> {
        Ok(Response::new(self.node.greeting()))
    }

    async fn enroll(&self, request: Request<Enrollment>) -> PeerResult<Enrollment> {
        let (node, offer) = (self.node.clone(), request.into_inner());
        if offer.cluster_id == 0 || offer.node_id == 0 {
            return Err(Status::invalid_argument("an id must not be 0"));
        }
        // On a task of its own, so that a caller who hangs up cannot stop it half way.
        let enrolled =
            tokio::spawn(async move { node.control().consensus.enroll(offer).await }).await;
        Ok(Response::new(enrolled.map_err(failed)?.map_err(failed)?))
    }

    async fn inquire(&self, request: Request<Inquiry>) -> PeerResult<Testimony> {
        let Ok(member) = self.node.control().consensus.member() else {
            return Ok(Response::new(Testimony::default()));
        };
        let testimony = self.eligibility.answer(member, request.into_inner()).await;
        Ok(Response::new(testimony.map_err(failed)?))
    }

    async fn retire(&self, request: Request<Retirement>) -> PeerResult<Empty> {
        self.eligibility.on_retirement(self.addressed(&request)?, request.into_inner());
        Ok(Response::new(Empty {}))
    }

    async fn append(
        &self,
        request: Request<Streaming<AppendRequest>>,
    ) -> PeerResult<Self::AppendStream> {
        let raft = &self.addressed(&request)?.raft;
        let requests =
            messages(request).scan((), |(), request| ready(wire::decode_append(request).ok()));
        let env = self.node.env().clone();
        let encode = move |result| wire::encode_appended(result, env.unix());
        let results = raft.stream_append(requests).map_ok(encode).map_err(failed);
        Ok(Response::new(results.boxed()))
    }

    async fn vote(&self, request: Request<VoteRequest>) -> PeerResult<VoteResponse> {
        let raft = &self.addressed(&request)?.raft;
        let response = raft.vote(wire::decode_vote_request(request.into_inner())).await;
        Ok(Response::new(wire::encode_vote_response(response.map_err(failed)?)))
    }

    async fn pre_vote(&self, request: Request<VoteRequest>) -> PeerResult<VoteResponse> {
        let raft = &self.addressed(&request)?.raft;
        let response = raft.pre_vote(wire::decode_vote_request(request.into_inner())).await;
        Ok(Response::new(wire::encode_vote_response(response.map_err(failed)?)))
    }

    async fn snapshot(&self, request: Request<Streaming<SnapshotChunk>>) -> PeerResult<raft::Vote> {
        let raft = &self.addressed(&request)?.raft;
        let mut chunks = request.into_inner();
        let snapshots = self.node.control().compaction.snapshots().clone();
        let threads = self.node.env().threads();
        let mut incoming =
            threads.blocking(move || snapshots.receive()).await.map_err(failed)??;
        let mut vote = None;
        while let Some(chunk) = chunks.message().await? {
            vote = vote.or(chunk.vote);
            let written = threads.blocking(move || incoming.write(&chunk.data).map(|()| incoming));
            incoming = written.await.map_err(failed)??;
        }
        let file = threads.blocking(move || incoming.finish()).await.map_err(failed)??;
        info!(bytes = file.size_bytes(), "installing a snapshot");
        let snapshot = Snapshot { meta: file.meta(), snapshot: file };
        let installed =
            raft.install_full_snapshot(wire::vote(vote), snapshot).await.map_err(failed)?;
        Ok(Response::new(codec::encode_vote(&installed.vote)))
    }

    async fn transfer_leader(&self, request: Request<TransferRequest>) -> PeerResult<Empty> {
        let raft = &self.addressed(&request)?.raft;
        let taken = raft.handle_transfer_leader(wire::decode_transfer(request.into_inner())).await;
        taken.map_err(failed)?.map_err(failed)?;
        Ok(Response::new(Empty {}))
    }

    async fn suspect(&self, request: Request<raft::Vote>) -> PeerResult<Suspicion> {
        self.addressed(&request)?;
        let vote = codec::decode_vote(request.into_inner());
        Ok(Response::new(self.node.control().failover.suspect(vote).await))
    }

    async fn forward(
        &self,
        request: Request<Streaming<Proposal>>,
    ) -> PeerResult<Self::ForwardStream> {
        let caller = self.member_calling(&request)?;
        let node = self.node.clone();
        let proposals = messages(request).map(move |proposal| {
            node.control().consensus.peers().demand().note_write();
            match caller.check(&node) {
                Ok(()) => proposal,
                // A deadline in the past has it rejected, so that its sender can say "not applied".
                // Ending the stream would leave the outcome unknown.
                Err(_) => Proposal { until_uptime_ms: Some(0), ..proposal },
            }
        });
        let leadership = &self.node.control().leadership;
        let mut response = Response::new(leadership.clone().propose_all(proposals).map(Ok).boxed());
        response.metadata_mut().insert(UPTIME_HEADER, leadership.uptime_ms().into());
        Ok(response)
    }

    async fn read_index(
        &self,
        request: Request<Streaming<Empty>>,
    ) -> PeerResult<Self::ReadIndexStream> {
        let caller = self.member_calling(&request)?;
        let node = self.node.clone();
        let points = messages(request).then(move |Empty {}| {
            let node = node.clone();
            async move {
                caller.check(&node)?;
                let point = node.control().leadership.read_point().await;
                node.control().consensus.peers().demand().note_read();
                Ok(point.unwrap_or_default())
            }
        });
        Ok(Response::new(points.boxed()))
    }

    async fn change(&self, request: Request<ChangeRequest>) -> PeerResult<ChangeResponse> {
        self.member_calling(&request)?;
        let change =
            request.into_inner().change.ok_or_else(|| Status::invalid_argument("no change"))?;
        let result = match membership::lead_change(&self.node, change).await {
            Ok(id) => change_response::Result::Id(id),
            Err(error) => change_response::Result::Failure(error.into()),
        };
        Ok(Response::new(ChangeResponse { result: Some(result) }))
    }

    async fn beacons(&self, request: Request<Empty>) -> PeerResult<Self::BeaconsStream> {
        self.addressed(&request)?;
        let no_port = || Status::unimplemented("this node has no Sentinel port");
        Ok(Response::new(self.discovery.clone().ok_or_else(no_port)?.beacons().map(Ok).boxed()))
    }

    async fn clients(&self, request: Request<Empty>) -> PeerResult<ClientsResponse> {
        let clients = self.node.callers().busiest(self.addressed(&request)?.id);
        Ok(Response::new(ClientsResponse { clients, missing: Vec::new() }))
    }

    async fn digest(&self, request: Request<DigestRequest>) -> PeerResult<DigestResponse> {
        self.addressed(&request)?;
        Ok(Response::new(
            self.node.control().digests.digest(request.into_inner().checkpoint).await?,
        ))
    }
}
