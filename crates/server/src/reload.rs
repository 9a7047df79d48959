//! Reading the certificates and the token files again, as on SIGHUP.
//!
//! Each of the two changes as a whole or not at all: a bad file is reported, and the node goes on with
//! what it had.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::{Notify, watch};
use tracing::{error, info};

use crate::{access::Tokens, node::Node, tls::Tls};

/// How the program that runs a node has it read its files again.
#[derive(Clone)]
pub struct Reloads {
    pub asked: Arc<Notify>,
    /// Reads the tokens from wherever `Config::tokens` came from. It may block.
    pub read_tokens: Arc<dyn Fn() -> Result<Option<Tokens>> + Send + Sync>,
}

pub async fn when_asked(
    reloads: Reloads,
    node: Node,
    tls: Option<watch::Sender<Tls>>,
) -> Result<()> {
    let (config, peers) = (&node.control().config, node.control().consensus.peers());
    loop {
        reloads.asked.notified().await;
        if let Some((files, current)) = config.tls.as_ref().zip(tls.as_ref()) {
            let (paths, has_peers) = (files.clone(), !config.join.is_empty());
            let loaded =
                node.env().threads().blocking(move || Tls::load(&paths, has_peers)).await?;
            let checked = loaded.and_then(|new| match own_address(&node) {
                Some(address) => {
                    new.check_replaces(&current.borrow(), &address, files).map(|()| new)
                }
                None => Ok(new),
            });
            match checked {
                Ok(tls) => {
                    peers.set_tls(tls.outgoing.clone());
                    current.send_replace(tls);
                    info!("reloaded the certificates");
                }
                Err(cause) => error!("kept the old certificates: {cause:#}"),
            }
        }
        let read_tokens = reloads.read_tokens.clone();
        match node.env().threads().blocking(move || read_tokens()).await? {
            Ok(Some(tokens)) => {
                peers.set_admin_token(tokens.admin());
                node.access().set_tokens(tokens);
                info!("reloaded the tokens");
            }
            Ok(None) if tls.is_none() => info!("there are no certificates or tokens to reload"),
            Ok(None) => {}
            Err(cause) => error!("kept the old tokens: {cause:#}"),
        }
    }
}

/// Where the other members call this node. `None` until it is one.
fn own_address(node: &Node) -> Option<String> {
    let member = node.control().consensus.member().ok()?;
    Some(member.membership().get_node(&member.id)?.addr.clone())
}
