//! The `Kv` service. What each method means is in `methods`.

use nxkv_machine::{
    command::{Outcome, op::Kind},
    op,
};
use nxkv_proto::v1::{kv_server::Kv, *};
use prost::Message;
use tokio::time::Instant;
use tonic::{Request, Streaming};

use super::{
    GrpcService, RpcResult, RpcStream,
    admission::respond,
    caller,
    methods::KvMethod,
    pipeline,
    pipeline_input::Input,
    txn::{self, Translated},
};
use crate::{
    error::Error,
    node::{accepted, only_reply},
};

impl GrpcService {
    /// Serves a method that is a transaction of its own operations and nothing else.
    async fn unary<M: KvMethod>(&self, request: Request<M>) -> RpcResult<M::Response> {
        let (deadline, by) = (self.deadline(&request), caller(&request).principal.clone());
        self.counted(M::NAME, async {
            let request = txn::unary(request.into_inner(), &by)?;
            self.run(request, deadline, |decoder, outcome| decoder.response::<M>(outcome)).await
        })
        .await
    }

    /// Runs a transaction once, within the memory budget.
    async fn run<D, T: Message>(
        &self,
        Translated { txn, reserve_bytes, decoder }: Translated<D>,
        deadline: Instant,
        decode: impl FnOnce(D, Outcome) -> Result<T, Error>,
    ) -> RpcResult<T> {
        let reservation = self.admission.reserve(reserve_bytes, deadline).await?;
        let response = decode(decoder, accepted(self.node.transact(txn, deadline).await?)?)?;
        let permit = match reservation {
            Some(reservation) => reservation.shrink_to(response.encoded_len()),
            None => self.admission.unreserved_reply(response.encoded_len())?,
        };
        Ok(respond(response, permit))
    }
}

#[tonic::async_trait]
impl Kv for GrpcService {
    type PipelineStream = RpcStream<PipelineResponse>;

    async fn set(&self, request: Request<SetRequest>) -> RpcResult<SetResponse> {
        self.unary(request).await
    }

    async fn set_nx(&self, request: Request<SetNxRequest>) -> RpcResult<SetNxResponse> {
        self.unary(request).await
    }

    async fn get_set(&self, request: Request<GetSetRequest>) -> RpcResult<GetSetResponse> {
        self.unary(request).await
    }

    async fn del(&self, request: Request<DelRequest>) -> RpcResult<DelResponse> {
        self.unary(request).await
    }

    async fn get(&self, request: Request<GetRequest>) -> RpcResult<GetResponse> {
        self.unary(request).await
    }

    async fn expire(&self, request: Request<ExpireRequest>) -> RpcResult<ExpireResponse> {
        self.unary(request).await
    }

    async fn persist(&self, request: Request<PersistRequest>) -> RpcResult<PersistResponse> {
        self.unary(request).await
    }

    async fn ttl(&self, request: Request<TtlRequest>) -> RpcResult<TtlResponse> {
        self.unary(request).await
    }

    async fn incr(&self, request: Request<IncrRequest>) -> RpcResult<IncrResponse> {
        self.unary(request).await
    }

    async fn scan(&self, request: Request<ScanRequest>) -> RpcResult<ScanResponse> {
        self.unary(request).await
    }

    async fn txn(&self, request: Request<TxnRequest>) -> RpcResult<TxnResponse> {
        let (deadline, by) = (self.deadline(&request), caller(&request).principal.clone());
        let request = request.into_inner();
        self.counted(txn::name(&request), async {
            let request = txn::guarded(request, &by)?;
            self.run(request, deadline, |decoder, outcome| Ok(decoder.response(outcome))).await
        })
        .await
    }

    async fn open_session(
        &self,
        request: Request<OpenSessionRequest>,
    ) -> RpcResult<OpenSessionResponse> {
        let open = op::global(Kind::OpenSession(self.node.env().random()));
        self.reply("opensession", async {
            let open = txn::permit_one(open, &caller(&request).principal)?;
            let outcome = self.node.transact(open, self.deadline(&request)).await?;
            Ok(OpenSessionResponse { session: only_reply(outcome)?.token })
        })
        .await
    }

    async fn pipeline(
        &self,
        request: Request<Streaming<PipelineRequest>>,
    ) -> RpcResult<Self::PipelineStream> {
        let by = caller(&request).principal.clone();
        let caller = caller(&request);
        let tally = self.tally(&caller.principal.name, caller.address, request.metadata().as_ref());
        let opened = self.arrival(&request);
        Ok(pipeline::serve(self.clone(), by, tally, Input::new(request.into_inner(), opened)))
    }
}
