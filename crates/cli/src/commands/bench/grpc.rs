//! The loads as a generated gRPC client would send them: one unary call each, with no request id and
//! no retry. A batch is one key, except to delete.

use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use nxkv_client::proto::{
    AcquireRequest, DelRequest, GetRequest, ReleaseRequest, SetNxRequest, kv_client::KvClient,
    lock_client::LockClient,
};
use tonic::{
    Request, Response, Status,
    metadata::AsciiMetadataValue,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

use super::{
    caller::{Caller, LOCK_WAIT},
    keys::{Batch, KeyNames},
};
use crate::{
    connect::Options,
    exit::{Exit, Failure},
};

#[derive(Clone)]
pub struct Unary {
    kv: KvClient<Channel>,
    locks: LockClient<Channel>,
    authorization: Option<AsciiMetadataValue>,
    db: u32,
}

pub async fn channels(address: &str, count: u32, options: &Options) -> Result<Vec<Channel>> {
    let endpoint = match options.tls_ca()? {
        Some(pem) => Endpoint::from_shared(format!("https://{address}"))?
            .tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)))?,
        None => Endpoint::from_shared(format!("http://{address}"))?,
    };
    // Pings notice a frozen node, without the cost of a timer for each call.
    let endpoint = endpoint
        .connect_timeout(options.timeout())
        .http2_keep_alive_interval(Duration::from_secs(1))
        .keep_alive_timeout(options.timeout());
    let mut channels = Vec::new();
    for _ in 0..count {
        let Ok(channel) = endpoint.connect().await else {
            bail!(Failure(Exit::NOT_APPLIED, format!("cannot connect to {address}")));
        };
        channels.push(channel);
    }
    Ok(channels)
}

pub async fn connect(address: &str, connections: u32, options: &Options) -> Result<Vec<Unary>> {
    let authorization =
        options.token()?.map(|token| format!("Bearer {token}").parse()).transpose()?;
    let unary = |channel: Channel| Unary {
        kv: KvClient::new(channel.clone()),
        locks: LockClient::new(channel),
        authorization: authorization.clone(),
        db: options.db,
    };
    Ok(channels(address, connections, options).await?.into_iter().map(unary).collect())
}

impl Unary {
    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        request
    }
}

pub fn reply<T>(response: Result<Response<T>, Status>) -> Result<T, Failure> {
    response.map(Response::into_inner).map_err(|status| {
        Failure(Exit::UNKNOWN, format!("a call failed: {:?}: {}", status.code(), status.message()))
    })
}

fn bytes(bytes: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(bytes.as_ref())
}

impl Caller for Unary {
    async fn claim(&mut self, keys: KeyNames, batch: Batch, ttl: Option<Duration>) -> Result<bool> {
        let (key, value) = (bytes(keys.key(batch.start)), bytes(keys.value(batch.start)));
        let ttl_ms = ttl.map(|ttl| ttl.as_millis() as u64);
        let request = self.request(SetNxRequest { key, value, ttl_ms, db: self.db, id: None });
        Ok(reply(self.kv.set_nx(request).await)?.set)
    }

    async fn release(&mut self, keys: KeyNames, batch: Batch) -> Result<bool> {
        let if_equal = Some(bytes(keys.value(batch.start)));
        let keys = vec![bytes(keys.key(batch.start))];
        let request = self.request(DelRequest { keys, if_equal, db: self.db, id: None });
        Ok(reply(self.kv.del(request).await)?.deleted == 1)
    }

    async fn read(&mut self, keys: KeyNames, batch: Batch) -> Result<bool> {
        let request = self.request(GetRequest { key: bytes(keys.key(batch.start)), db: self.db });
        let item = reply(self.kv.get(request).await)?.item;
        Ok(item.is_some_and(|item| item.value == keys.value(batch.start)[..]))
    }

    async fn lock(&mut self, key: &[u8], owner: &[u8], ttl: Duration) -> Result<bool> {
        let (key, owner) = (bytes(key), bytes(owner));
        let (ttl_ms, wait_ms) = (ttl.as_millis() as u64, LOCK_WAIT.as_millis() as u64);
        let request = self.request(AcquireRequest { key, owner, ttl_ms, wait_ms, db: self.db });
        Ok(reply(self.locks.acquire(request).await)?.acquired)
    }

    async fn unlock(&mut self, key: &[u8], owner: &[u8]) -> Result<bool> {
        let (key, owner) = (bytes(key), bytes(owner));
        let request = self.request(ReleaseRequest { key, owner, token: 0, db: self.db, id: None });
        Ok(reply(self.locks.release(request).await)?.released)
    }

    async fn delete(&mut self, keys: KeyNames, batch: Batch) -> Result<()> {
        let keys = batch.map(|number| bytes(keys.key(number))).collect();
        let request = self.request(DelRequest { keys, if_equal: None, db: self.db, id: None });
        reply(self.kv.del(request).await)?;
        Ok(())
    }
}
