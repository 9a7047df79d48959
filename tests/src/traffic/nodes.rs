//! How traffic reaches a cluster, which may be of real processes or simulated.

use std::{io, sync::Arc};

use futures::future::BoxFuture;
use nxkv_client::Client;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::harness::grpc::Channel;

pub type SharedNodes = Arc<dyn Nodes>;

/// The nodes that clients know of, which may change.
pub trait Nodes: Send + Sync {
    fn all(&self) -> Vec<Arc<dyn Ports>>;

    /// A new Rust client of them all.
    fn client(&self) -> Client;

    /// The node at a seat. Seats go round the nodes, so every seat has one however few they are.
    fn seated(&self, seat: usize) -> Arc<dyn Ports> {
        let mut nodes = self.all();
        nodes.swap_remove(seat % nodes.len())
    }
}

/// One node's ports. Each call makes a new connection.
pub trait Ports: Send + Sync {
    fn number(&self) -> usize;
    fn grpc(&self) -> Channel;
    fn redis(&self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>>;
}

/// Bytes both ways.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}
