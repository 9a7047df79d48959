//! Raw gRPC: stubs that never retry, and the details of a failed call.

use std::net::SocketAddr;

use nxkv_proto::v1::{
    Reason, cluster_client::ClusterClient, kv_client::KvClient, lock_client::LockClient,
    watch_client::WatchClient,
};
use tonic::{
    Request, Status,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{self, ClientTlsConfig},
};
use tonic_types::StatusExt;

pub type Channel = InterceptedService<transport::Channel, Access>;
pub type Kv = KvClient<Channel>;
pub type Locks = LockClient<Channel>;
pub type Watches = WatchClient<Channel>;
pub type Admin = ClusterClient<Channel>;

/// What a caller needs to be let in.
#[derive(Clone, Default)]
pub struct Access {
    pub tls: Option<ClientTlsConfig>,
    pub token: Option<String>,
}

impl Access {
    /// A new channel, which connects when it is used and again after a failure.
    pub fn channel(&self, address: SocketAddr) -> Channel {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let mut endpoint = transport::Endpoint::from_shared(format!("{scheme}://{address}"))
            .expect("an address makes a URI");
        if let Some(tls) = &self.tls {
            endpoint = endpoint.tls_config(tls.clone()).expect("the TLS settings are valid");
        }
        InterceptedService::new(endpoint.connect_lazy(), self.clone())
    }
}

impl Interceptor for Access {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.token {
            let header = format!("Bearer {token}").parse().expect("the token fits in a header");
            request.metadata_mut().insert("authorization", header);
        }
        Ok(request)
    }
}

/// What nxkv says about a call that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    pub not_applied: bool,
}

/// The details of a status, or `None` if it did not come from nxkv.
pub fn refusal(status: &Status) -> Option<Refusal> {
    let info = status.get_details_error_info().filter(|info| info.domain == "nxkv")?;
    let not_applied = match info.metadata.get("outcome").map(String::as_str) {
        Some("not_applied") => true,
        Some("unknown") => false,
        _ => panic!("no outcome in {status:?}"),
    };
    let reason = Reason::from_str_name(&info.reason);
    Some(Refusal { reason: reason.unwrap_or_else(|| panic!("no reason in {info:?}")), not_applied })
}
