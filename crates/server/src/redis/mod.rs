//! The Redis port.

use tokio::io::{AsyncRead, AsyncWrite};

use crate::{access::Access, node::Node};

#[derive(Clone)]
pub struct Front {
    _node: Node,
    _access: Access,
}

impl Front {
    pub fn new(_node: Node, _access: Access) -> Self {
        Self { _node, _access }
    }

    /// The work that all connections share. It returns only if that fails.
    pub async fn run(&self) -> anyhow::Result<()> {
        std::future::pending().await
    }

    /// Serves one connection. Once `Node::stopping` is cancelled it answers what it has begun, and ends.
    pub async fn serve(self, _stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {}
}
