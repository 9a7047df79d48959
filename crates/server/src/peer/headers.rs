//! The headers of calls between nodes. Their numbers are in decimal.

use tonic::{Request, Status, metadata::AsciiMetadataValue, service::Interceptor};

/// The cluster and the node that a call is meant for.
pub const CLUSTER_HEADER: &str = "nxkv-cluster";
pub const TARGET_HEADER: &str = "nxkv-target";
/// The id of the node that calls.
pub const CALLER_HEADER: &str = "nxkv-caller";
/// In the response to `Forward`: the leader's uptime.
pub const UPTIME_HEADER: &str = "nxkv-uptime-ms";

/// Whom a call is meant for. Any other node refuses it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Addressee {
    pub cluster_id: u64,
    pub id: u64,
}

/// Says in each call whom it is from and whom it is for.
#[derive(Clone)]
pub struct Headers {
    pub to: Option<Addressee>,
    pub caller: Option<u64>,
    pub authorization: Option<AsciiMetadataValue>,
}

impl Interceptor for Headers {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let headers = request.metadata_mut();
        if let Some(to) = self.to {
            headers.insert(CLUSTER_HEADER, to.cluster_id.into());
            headers.insert(TARGET_HEADER, to.id.into());
        }
        if let Some(caller) = self.caller {
            headers.insert(CALLER_HEADER, caller.into());
        }
        if let Some(authorization) = &self.authorization {
            headers.insert("authorization", authorization.clone());
        }
        Ok(request)
    }
}

pub fn bearer(token: &str) -> AsciiMetadataValue {
    let header = format!("Bearer {token}").parse();
    let mut header: AsciiMetadataValue = header.expect("a token is printable ASCII");
    header.set_sensitive(true);
    header
}

/// `None` if the header is missing, or is no number.
pub fn number_in<T>(request: &Request<T>, header: &str) -> Option<u64> {
    request.metadata().get(header)?.to_str().ok()?.parse().ok()
}
