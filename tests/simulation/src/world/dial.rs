//! How the clients reach the machines.

use std::{io, net::SocketAddr, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use hyper_util::rt::TokioIo;
use nxkv_client::Client;
use nxkv_tests::{
    harness::grpc::{Access, Channel},
    traffic::{Nodes, Ports, Socket},
};
use tonic::{
    service::interceptor::InterceptedService,
    transport::{Endpoint, Uri},
};
use turmoil::net::TcpStream;

use super::{
    Machine, World,
    machine::{GRPC_PORT, REDIS_PORT},
};

impl Nodes for World {
    fn all(&self) -> Vec<Arc<dyn Ports>> {
        self.roster().into_iter().map(|machine| machine as _).collect()
    }

    fn client(&self) -> Client {
        let address = |machine: &Arc<Machine>| machine.address(GRPC_PORT).to_string();
        let addresses: Vec<_> = self.roster().iter().map(address).collect();
        let builder = Client::builder(addresses.join(",")).connector(|endpoint| {
            async move { endpoint.connect_with_connector(tower::service_fn(dial)).await }.boxed()
        });
        builder.build().expect("the addresses are valid")
    }
}

impl Ports for Machine {
    fn number(&self) -> usize {
        self.number
    }

    fn grpc(&self) -> Channel {
        let endpoint = Endpoint::from_shared(format!("http://{}", self.address(GRPC_PORT)));
        let endpoint = endpoint.expect("an address makes a URI");
        let channel = endpoint.connect_with_connector_lazy(tower::service_fn(dial));
        InterceptedService::new(channel, Access::default())
    }

    fn redis(&self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        async { Ok(Box::new(TcpStream::connect(self.address(REDIS_PORT)).await?) as _) }.boxed()
    }
}

pub fn address_of(uri: &Uri) -> io::Result<SocketAddr> {
    uri.authority().map_or("", |authority| authority.as_str()).parse().map_err(io::Error::other)
}

async fn dial(uri: Uri) -> io::Result<TokioIo<TcpStream>> {
    TcpStream::connect(address_of(&uri)?).await.map(TokioIo::new)
}
