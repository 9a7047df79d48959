//! How Raft reaches the other nodes.
//!
//! openraft cancels no call, and its own time hints are too short to enforce: an answer includes the
//! follower's fsync. So every wait here has a bound of ours, set well above what a healthy node needs.

use std::{
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{
    FutureExt, Stream, StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use nxkv_proto::peer::{AppendRequest, AppendResponse, Empty, SnapshotChunk};
use nxkv_store::{SnapshotFile, Types, Vote, codec};
use openraft::{
    BasicNode, RaftNetworkFactory, RaftNetworkV2,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::{RPCOption, stream_append_sequential},
    raft::{
        AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
    type_config::alias::SnapshotOf,
};
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status, Streaming};
use tracing::info;

use super::{Addressee, Lane, Peer, Peers, RequestStream, cause, chunks, pacing::paced, wire};

/// How many times the usual timeout a follower gets to store entries.
const STALL_FACTOR: u32 = 5;

type AppendResults<'a> = BoxStream<'a, Result<AppendResult<Types>, RPCError<Types>>>;

/// Makes Raft's clients.
pub struct Network {
    pub peers: Peers,
    pub cluster_id: u64,
}

/// Raft's client of one member, for one purpose.
pub struct RaftClient {
    peers: Peers,
    to: Addressee,
    address: String,
    lane: Lane,
    heartbeats: Option<RequestStream<AppendRequest, AppendResponse>>,
}

impl Network {
    fn client(&self, id: u64, node: &BasicNode, lane: Lane) -> RaftClient {
        let to = Addressee { cluster_id: self.cluster_id, id };
        RaftClient {
            peers: self.peers.clone(),
            to,
            address: node.addr.clone(),
            lane,
            heartbeats: None,
        }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = RaftClient;

    async fn new_client(&mut self, id: u64, node: &BasicNode) -> RaftClient {
        self.client(id, node, Lane::Entries)
    }

    async fn new_heartbeat_client(&mut self, id: u64, node: &BasicNode) -> RaftClient {
        self.client(id, node, Lane::Control)
    }
}

fn unreachable(status: Status) -> Unreachable<Types> {
    Unreachable::from_string(cause(&status))
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    timeout(limit, call).await.map_err(|_| Status::deadline_exceeded("it does not answer"))?
}

impl RaftClient {
    fn peer(&self, lane: Lane) -> Result<Peer, Status> {
        Ok(self.peers.call(&self.address, lane, Some(self.to))?)
    }

    async fn control<T, F>(&self, call: impl FnOnce(Peer) -> F) -> Result<T, RPCError<Types>>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let answer =
            within(self.peers.answer_timeout(), async { call(self.peer(Lane::Control)?).await });
        Ok(answer.await.map_err(unreachable)?.into_inner())
    }

    async fn heartbeat(&mut self, request: AppendRequest) -> Result<AppendResult<Types>, Status> {
        let mut stream = match self.heartbeats.take() {
            Some(stream) => stream,
            None => {
                let mut peer = self.peer(Lane::Control)?;
                RequestStream::open(|requests| peer.append(requests)).await?
            }
        };
        let (id, vote) = (self.to.id, wire::vote(request.vote));
        // A heartbeat names the last entry that Raft knows the follower to have, from a snapshot too.
        if let Some(acknowledged) = request.previous {
            self.peers.acks().note(id, vote, acknowledged.index);
        }
        let result = check_answer(&self.peers, id, vote, stream.ask(request).await?)?;
        // The follower ends the stream after a refusal.
        self.heartbeats = result.is_ok().then_some(stream);
        Ok(result)
    }

    /// Sends entries without waiting for answers; HTTP/2's window is the only limit.
    async fn pipeline(
        &self,
        requests: impl Stream<Item = AppendEntriesRequest<Types>> + Send + 'static,
    ) -> Result<AppendResults<'static>, Status> {
        let unanswered = Arc::new(watch::Sender::new(0u64));
        let counter = unanswered.clone();
        let (matched, demand) = (watch::Sender::new(0), self.peers.demand().clone());
        // Every request of a stream has the same vote.
        let vote = Arc::new(OnceLock::new());
        let first = vote.clone();
        let requests = requests.inspect(move |request| _ = first.set(request.vote));
        let (requests, pump) = pumped(requests.map(wire::encode_append));
        let requests = paced(requests, matched.subscribe(), demand)
            .inspect(move |_| counter.send_modify(|count| *count += 1));
        let mut peer = self.peer(Lane::Entries)?;
        let answers =
            within(self.peers.answer_timeout(), peer.append(requests)).await?.into_inner();

        let limit = self.peers.answer_timeout() * STALL_FACTOR;
        let (peers, id) = (self.peers.clone(), self.to.id);
        let results = stream::try_unfold((answers, pump), move |(mut answers, pump)| {
            let (unanswered, peers, vote) = (unanswered.clone(), peers.clone(), vote.clone());
            async move {
                let answer = next_answer(&mut answers, &unanswered, limit).await?;
                let vote = vote.get().copied().unwrap_or(wire::vote(None));
                let result =
                    answer.map(|answer| check_answer(&peers, id, vote, answer)).transpose()?;
                Ok(result.map(|result| (result, (answers, pump))))
            }
        });
        let results = results.inspect_ok(move |result: &AppendResult<Types>| {
            if let Ok(Some(stored)) = result {
                matched.send_replace(stored.index);
            }
        });
        let hold = self.peers.retention().hold(self.to.id);
        let results = hold.follow(results.boxed(), |result| Some((*result.as_ref().ok()?)?.index));
        Ok(results.map_err(|status| unreachable(status).into()).boxed())
    }

    async fn send_snapshot(&self, vote: Vote, file: SnapshotFile) -> Result<Vote, Status> {
        // Raft tries an absent member several times a second. That must read nothing, hold back no
        // purge, and log nothing.
        let mut peer = self.peer(Lane::Snapshots)?;
        let greeting =
            within(self.peers.answer_timeout(), peer.hello(Empty {})).await?.into_inner();
        if greeting
            .status
            .is_none_or(|it| (it.cluster_id, it.id) != (self.to.cluster_id, self.to.id))
        {
            self.peers.reconnect(&self.address);
            return Err(Status::failed_precondition("another node answers at its address"));
        }
        info!(bytes = file.size_bytes(), "sending a snapshot to node {}", self.to.id);
        // The call ends only once the snapshot is installed, and the entries after it are needed next.
        let hold = self.peers.retention().hold(self.to.id);
        hold.keep_after(file.meta().last_log_id.map_or(0, |id| id.index));
        let mut vote = Some(codec::encode_vote(&vote));
        // A read that fails cuts the file short, which its receiver notices.
        let data = chunks(file, self.peers.env().threads().clone());
        let data = data.filter_map(|chunk| std::future::ready(chunk.ok()));
        let (data, _pump) = pumped(data.map(move |data| SnapshotChunk { vote: vote.take(), data }));
        // There is no limit on the whole, which may be long. Pings end it if the receiver goes silent.
        let vote = peer.snapshot(data).await?.into_inner();
        Ok(codec::decode_vote(vote))
    }
}

/// Decodes and checks a follower's answer to the leader with `vote`, and notes the wall clock that comes with it.
fn check_answer(
    peers: &Peers,
    id: u64,
    vote: Vote,
    answer: AppendResponse,
) -> Result<AppendResult<Types>, Status> {
    if let Some(unix_us) = answer.unix_us {
        peers.note_wall_clock(id, Duration::from_micros(unix_us));
    }
    peers.acks().check(id, vote, wire::decode_appended(answer)?)
}

/// Waits for ever while nothing is asked, and for `limit` once something is.
async fn next_answer(
    answers: &mut Streaming<AppendResponse>,
    unanswered: &watch::Sender<u64>,
    limit: Duration,
) -> Result<Option<AppendResponse>, Status> {
    let mut answer = pin!(answers.message());
    let mut asked = unanswered.subscribe();
    let early = tokio::select! {
        biased;
        answer = &mut answer => Some(answer),
        _ = asked.wait_for(|&count| count > 0) => None,
    };
    let answer = match early {
        Some(answer) => answer,
        None => within(limit, answer).await,
    };
    unanswered.send_modify(|count| *count = count.saturating_sub(1));
    answer
}

/// Reads a stream on a task of its own, which ends with the handle. Given to the transport, it would
/// outlive its call, and could be left half way through a read of the log with a lock held.
fn pumped<T: Send + 'static>(
    messages: impl Stream<Item = T> + Send + 'static,
) -> (ReceiverStream<T>, AbortOnDropHandle<Option<()>>) {
    let (sender, receiver) = mpsc::channel(2);
    let pump = tokio::spawn(async move {
        let mut messages = pin!(messages);
        loop {
            sender.reserve().await.ok()?.send(messages.next().await?);
        }
    });
    (receiver.into(), AbortOnDropHandle::new(pump))
}

impl RaftNetworkV2<Types> for RaftClient {
    type SnapshotData = SnapshotFile;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let result =
            within(self.peers.answer_timeout(), self.heartbeat(wire::encode_append(request))).await;
        self.peers.note_contact(self.to.id, result.as_ref().err());
        Ok(result.map_err(unreachable)?)
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Result<AppendResults<'s>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        match self.lane {
            Lane::Control => stream_append_sequential(self, requests, option),
            _ => async move { Ok(self.pipeline(requests).await.map_err(unreachable)?) }.boxed(),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let request = wire::encode_vote_request(request);
        self.control(|mut peer| async move { peer.vote(request).await })
            .await
            .map(wire::decode_vote_response)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let request = wire::encode_vote_request(request);
        self.control(|mut peer| async move { peer.pre_vote(request).await })
            .await
            .map(wire::decode_vote_response)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = wire::encode_transfer(request);
        self.control(|mut peer| async move { peer.transfer_leader(request).await })
            .await
            .map(|_| Ok(()))
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, SnapshotFile>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            vote = self.send_snapshot(vote, snapshot.snapshot) => {
                Ok(SnapshotResponse::new(vote.map_err(unreachable)?))
            }
        }
    }
}
