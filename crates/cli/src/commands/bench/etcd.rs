//! Claims and reads against etcd, so that one program loads both sides of a comparison. A claim is a
//! transaction on create-revision 0. The messages have only the fields of etcd's API that are used.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use prost::Message;
use tonic::{Request, client::Grpc, codegen::http::uri::PathAndQuery, transport::Channel};
use tonic_prost::ProstCodec;

use super::{
    caller::Caller,
    grpc::reply,
    keys::{Batch, KeyNames},
};

/// `Compare.target`'s CREATE.
const CREATE_REVISION: i32 = 1;
/// etcd's default limit on the operations of a transaction.
const OPERATIONS_MAX: usize = 128;

/// A `PutRequest`; without a value, a `RangeRequest` or `DeleteRangeRequest` for one key.
#[derive(Clone, Message)]
struct Pair {
    #[prost(bytes, tag = 1)]
    key: Vec<u8>,
    #[prost(bytes, tag = 2)]
    value: Vec<u8>,
}

#[derive(Message)]
struct Compare {
    #[prost(int32, tag = 2)]
    target: i32,
    #[prost(bytes, tag = 3)]
    key: Vec<u8>,
    #[prost(int64, optional, tag = 5)]
    create_revision: Option<i64>,
}

#[derive(Message)]
struct RequestOp {
    #[prost(message, tag = 2)]
    put: Option<Pair>,
    #[prost(message, tag = 3)]
    delete: Option<Pair>,
}

#[derive(Message)]
struct TxnRequest {
    #[prost(message, repeated, tag = 1)]
    compare: Vec<Compare>,
    #[prost(message, repeated, tag = 2)]
    success: Vec<RequestOp>,
}

#[derive(Message)]
struct TxnResponse {
    #[prost(bool, tag = 2)]
    succeeded: bool,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(message, repeated, tag = 2)]
    kvs: Vec<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(bytes, tag = 5)]
    value: Vec<u8>,
}

#[derive(Clone)]
pub struct Etcd(pub Grpc<Channel>);

impl Etcd {
    async fn call<Q, A>(&mut self, method: &'static str, request: Q) -> Result<A>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        self.0.ready().await.context("the connection to etcd is closed")?;
        let method = PathAndQuery::from_static(method);
        Ok(reply(self.0.unary(Request::new(request), method, ProstCodec::default()).await)?)
    }

    async fn txn(&mut self, compare: Vec<Compare>, success: Vec<RequestOp>) -> Result<bool> {
        let request = TxnRequest { compare, success };
        Ok(self.call::<_, TxnResponse>("/etcdserverpb.KV/Txn", request).await?.succeeded)
    }
}

fn only(keys: KeyNames, number: u64) -> Pair {
    Pair { key: keys.key(number).into(), value: Vec::new() }
}

const UNSUPPORTED: &str = "with --etcd the loads are claims, without --ttl, and reads";

impl Caller for Etcd {
    async fn claim(&mut self, keys: KeyNames, batch: Batch, ttl: Option<Duration>) -> Result<bool> {
        if ttl.is_some() {
            bail!(UNSUPPORTED);
        }
        let put = Pair { value: keys.value(batch.start).into(), ..only(keys, batch.start) };
        let absent =
            Compare { target: CREATE_REVISION, key: put.key.clone(), create_revision: Some(0) };
        self.txn(vec![absent], vec![RequestOp { put: Some(put), delete: None }]).await
    }

    async fn read(&mut self, keys: KeyNames, batch: Batch) -> Result<bool> {
        let found: RangeResponse =
            self.call("/etcdserverpb.KV/Range", only(keys, batch.start)).await?;
        Ok(found.kvs.first().is_some_and(|pair| pair.value == keys.value(batch.start)))
    }

    async fn delete(&mut self, keys: KeyNames, batch: Batch) -> Result<()> {
        for numbers in batch.collect::<Vec<_>>().chunks(OPERATIONS_MAX) {
            let delete = |&number| RequestOp { put: None, delete: Some(only(keys, number)) };
            self.txn(Vec::new(), numbers.iter().map(delete).collect()).await?;
        }
        Ok(())
    }

    async fn release(&mut self, _: KeyNames, _: Batch) -> Result<bool> {
        bail!(UNSUPPORTED)
    }

    async fn lock(&mut self, _: &[u8], _: &[u8], _: Duration) -> Result<bool> {
        bail!(UNSUPPORTED)
    }

    async fn unlock(&mut self, _: &[u8], _: &[u8]) -> Result<bool> {
        bail!(UNSUPPORTED)
    }
}
