//! The `Kv` service. Each method is a transaction of one operation.

use nxkv_machine::{CheckedTxn, command::op::Kind, op};
use nxkv_proto::v1::{kv_server::Kv, *};
use prost::Message;
use tokio::time::Instant;
use tonic::{Request, Response, Streaming};

use super::{Answer, Answers, Service, no_room, pipeline, respond, translate};
use crate::{
    error::Error,
    node::{accepted, only_reply},
};

impl Service {
    /// A reply for which there is no room is dropped, not kept waiting. A read then waits for the room,
    /// and runs again.
    async fn transact(&self, request: TxnRequest, deadline: Instant) -> Answer<TxnResponse> {
        self.counted(translate::name(&request), async {
            let (txn, plan) = translate::txn(request)?;
            let read = txn.is_read().then(|| txn.clone());
            let mut share =
                if read.is_some() { self.memory.read_share() } else { self.memory.share() };
            let mut outcome = self.node.transact(txn, deadline).await?;
            while let bytes = outcome.encoded_len()
                && !share.try_hold(bytes)
            {
                drop(outcome);
                let read = read.clone().ok_or_else(|| no_room().unknown())?;
                if !share.hold(bytes, deadline).await {
                    return Err(no_room().into());
                }
                outcome = self.node.transact(read, deadline).await?;
            }
            Ok(respond(plan.response(accepted(outcome)?), share))
        })
        .await
    }
}

/// The body of a method whose request and response are the variant `$method` of an operation.
macro_rules! one_operation {
    ($service:ident, $request:ident, $method:ident $(, $id:ident)?) => {{
        let deadline = $service.deadline(&$request);
        let request = $request.into_inner();
        let txn = TxnRequest { $($id: request.$id,)? ..TxnRequest::default() };
        $(let mut request = request; request.$id = None;)?
        let then = vec![Operation { request: Some(operation::Request::$method(request)) }];
        let (metadata, mut answer, extensions) =
            $service.transact(TxnRequest { then, ..txn }, deadline).await?.into_parts();
        match answer.results.pop().and_then(|result| result.response) {
            Some(operation_result::Response::$method(response)) => {
                Ok(Response::from_parts(metadata, response, extensions))
            }
            _ => Err(Error::invalid("the request id was first used for another request").into()),
        }
    }};
}

#[tonic::async_trait]
impl Kv for Service {
    type PipelineStream = Answers<PipelineResponse>;

    async fn set(&self, request: Request<SetRequest>) -> Answer<SetResponse> {
        one_operation!(self, request, Set, id)
    }

    async fn set_nx(&self, request: Request<SetNxRequest>) -> Answer<SetNxResponse> {
        one_operation!(self, request, SetNx, id)
    }

    async fn get_set(&self, request: Request<GetSetRequest>) -> Answer<GetSetResponse> {
        one_operation!(self, request, GetSet, id)
    }

    async fn del(&self, request: Request<DelRequest>) -> Answer<DelResponse> {
        one_operation!(self, request, Del, id)
    }

    async fn get(&self, request: Request<GetRequest>) -> Answer<GetResponse> {
        one_operation!(self, request, Get)
    }

    async fn expire(&self, request: Request<ExpireRequest>) -> Answer<ExpireResponse> {
        one_operation!(self, request, Expire, id)
    }

    async fn persist(&self, request: Request<PersistRequest>) -> Answer<PersistResponse> {
        one_operation!(self, request, Persist, id)
    }

    async fn ttl(&self, request: Request<TtlRequest>) -> Answer<TtlResponse> {
        one_operation!(self, request, Ttl)
    }

    async fn incr(&self, request: Request<IncrRequest>) -> Answer<IncrResponse> {
        one_operation!(self, request, Incr, id)
    }

    async fn scan(&self, request: Request<ScanRequest>) -> Answer<ScanResponse> {
        one_operation!(self, request, Scan)
    }

    async fn txn(&self, request: Request<TxnRequest>) -> Answer<TxnResponse> {
        let deadline = self.deadline(&request);
        self.transact(request.into_inner(), deadline).await
    }

    async fn open_session(
        &self,
        request: Request<OpenSessionRequest>,
    ) -> Answer<OpenSessionResponse> {
        let open = op::global(Kind::OpenSession(self.node.env().random()));
        self.answer("opensession", async {
            Ok(OpenSessionResponse {
                session: only_reply(
                    self.node.transact(CheckedTxn::of(open)?, self.deadline(&request)).await?,
                )?
                .token,
            })
        })
        .await
    }

    async fn pipeline(
        &self,
        request: Request<Streaming<PipelineRequest>>,
    ) -> Answer<Self::PipelineStream> {
        Ok(pipeline::serve(self.clone(), request.into_inner()))
    }
}
