//! Who a node is, as a few lines of text that end with their own checksum.

use std::path::Path;

use crate::{checked_text, error::Result};

/// Which node of which cluster a data directory belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub cluster_id: u64,
    pub node_id: u64,
    /// The peer address that the node last listened on.
    pub peer_listen: String,
}

impl Identity {
    pub(crate) fn encode(&self) -> String {
        let Self { cluster_id, node_id, peer_listen } = self;
        let text = format!("cluster {cluster_id:016x}\nnode {node_id}\npeer {peer_listen}\n");
        checked_text::encode(&text)
    }

    pub(crate) fn read(path: &Path) -> Result<Option<Self>> {
        checked_text::read(path, Self::decode)
    }

    fn decode(text: &str) -> Option<Self> {
        let (cluster_id, rest) = text.strip_prefix("cluster ")?.split_once("\nnode ")?;
        let (node_id, rest) = rest.split_once("\npeer ")?;
        let (peer_listen, _) = rest.rsplit_once("\ncrc32 ")?;
        let identity = Self {
            cluster_id: u64::from_str_radix(cluster_id, 16).ok()?,
            node_id: node_id.parse().ok()?,
            peer_listen: peer_listen.to_owned(),
        };
        (identity.encode() == text).then_some(identity)
    }
}
