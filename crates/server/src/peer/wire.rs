//! Raft's messages to and from the peer protocol.

use std::{io, time::Duration};

use nxkv_proto::peer::{self as pb, append_response};
use nxkv_store::{
    Types, Vote,
    codec::{decode_entry, decode_log_id, decode_vote, encode_entry, encode_log_id, encode_vote},
};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderRequest,
    VoteRequest, VoteResponse,
};
use tonic::Status;

/// A vote that is left out counts as the lowest, which every node refuses.
pub fn vote(vote: Option<nxkv_proto::raft::Vote>) -> Vote {
    decode_vote(vote.unwrap_or_default())
}

pub fn encode_append(request: AppendEntriesRequest<Types>) -> pb::AppendRequest {
    pb::AppendRequest {
        vote: Some(encode_vote(&request.vote)),
        previous: request.prev_log_id.as_ref().map(encode_log_id),
        entries: request.entries.iter().map(encode_entry).collect(),
        committed: request.leader_commit.as_ref().map(encode_log_id),
    }
}

pub fn decode_append(request: pb::AppendRequest) -> io::Result<AppendEntriesRequest<Types>> {
    Ok(AppendEntriesRequest {
        vote: vote(request.vote),
        prev_log_id: request.previous.map(decode_log_id),
        entries: request.entries.into_iter().map(decode_entry).collect::<io::Result<_>>()?,
        leader_commit: request.committed.map(decode_log_id),
    })
}

/// `unix` is the follower's wall clock, which the leader weighs against the others.
pub fn encode_appended(result: AppendResult<Types>, unix: Duration) -> pb::AppendResponse {
    use append_response::{Conflict, Hint, Matched, Result};
    let result = match result {
        Ok(up_to) => Result::Matched(Matched { up_to: up_to.as_ref().map(encode_log_id) }),
        Err(AppendError::HigherVote(vote)) => Result::HigherVote(encode_vote(&vote)),
        Err(AppendError::Conflict { log_id, hint }) => Result::Conflict(Conflict {
            expected: Some(encode_log_id(&log_id)),
            hint: hint.map(|hint| Hint { ids: hint.log_ids.iter().map(encode_log_id).collect() }),
        }),
    };
    pb::AppendResponse { result: Some(result), unix_us: Some(unix.as_micros() as u64) }
}

pub fn decode_appended(response: pb::AppendResponse) -> Result<AppendResult<Types>, Status> {
    use append_response::Result;
    Ok(
        match response.result.ok_or_else(|| Status::internal("the answer to an append is empty"))? {
            Result::Matched(matched) => Ok(matched.up_to.map(decode_log_id)),
            Result::HigherVote(vote) => Err(AppendError::HigherVote(decode_vote(vote))),
            Result::Conflict(conflict) => Err(AppendError::Conflict {
                log_id: decode_log_id(conflict.expected.unwrap_or_default()),
                hint: conflict.hint.map(|hint| {
                    ConflictHint::new(hint.ids.into_iter().map(decode_log_id).collect())
                }),
            }),
        },
    )
}

pub fn encode_vote_request(request: VoteRequest<Types>) -> pb::VoteRequest {
    pb::VoteRequest {
        vote: Some(encode_vote(&request.vote)),
        last: request.last_log_id.as_ref().map(encode_log_id),
        transfer_from: request.leadership_transfer_from.as_ref().map(encode_vote),
    }
}

pub fn decode_vote_request(request: pb::VoteRequest) -> VoteRequest<Types> {
    VoteRequest {
        vote: vote(request.vote),
        last_log_id: request.last.map(decode_log_id),
        leadership_transfer_from: request.transfer_from.map(decode_vote),
    }
}

pub fn encode_vote_response(response: VoteResponse<Types>) -> pb::VoteResponse {
    pb::VoteResponse {
        vote: Some(encode_vote(&response.vote)),
        granted: response.vote_granted,
        last: response.last_log_id.as_ref().map(encode_log_id),
    }
}

pub fn decode_vote_response(response: pb::VoteResponse) -> VoteResponse<Types> {
    VoteResponse::new(vote(response.vote), response.last.map(decode_log_id), response.granted)
}

pub fn encode_transfer(request: TransferLeaderRequest<Types>) -> pb::TransferRequest {
    pb::TransferRequest {
        from: Some(encode_vote(request.from_leader())),
        to: *request.to_node_id(),
        last: request.last_log_id().map(encode_log_id),
    }
}

pub fn decode_transfer(request: pb::TransferRequest) -> TransferLeaderRequest<Types> {
    TransferLeaderRequest::new(vote(request.from), request.to, request.last.map(decode_log_id))
}
