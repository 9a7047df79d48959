//! Who may call the peer port at all.
//!
//! | This node has | A caller needs |
//! |---|---|
//! | TLS | a certificate from `--peer-ca`, which the handshake has checked |
//! | tokens, and no TLS | the admin token |
//! | neither | nothing; but once the cluster has users, nobody gets in without `--insecure` |

use anyhow::{Result, ensure};
use tonic::{Request, Status, service::Interceptor};

use crate::node::Node;

const CANNOT_KNOW_PEERS: &str = "the cluster has users, and a node with neither tokens nor TLS \
    cannot tell its peers from them: start it with --token-file and --admin-token-file, or else --insecure";

pub fn interceptor(node: &Node) -> impl Interceptor + Clone + use<> {
    let (access, config) = (node.access().clone(), &node.control().config);
    let needs_token = config.tls.is_none() && (access.has_tokens() || !config.insecure);
    move |request: Request<()>| {
        // Without tokens everybody is an admin until the cluster has users, and then nobody is.
        let is_admin =
            || access.bearer(request.metadata().as_ref()).is_some_and(|it| it.rights.admin);
        match !needs_token || is_admin() {
            true => Ok(request),
            false if access.has_tokens() => {
                Err(Status::unauthenticated("the peer port needs the admin token"))
            }
            false => Err(Status::unauthenticated(CANNOT_KNOW_PEERS)),
        }
    }
}

/// Refuses to start a node whose peer port would let nobody in. It would look like a member, and never
/// hear from the others.
pub fn check_admits_peers(node: &Node) -> Result<()> {
    let config = &node.control().config;
    let is_shut = config.tls.is_none() && config.tokens.is_none() && !node.access().is_open();
    ensure!(!is_shut || config.insecure || config.join.is_empty(), CANNOT_KNOW_PEERS);
    Ok(())
}
