//! What a node takes from the world outside it: time, chance, the network, threads and the disk.
//!
//! All of it comes through one [`Env`], so that the simulation can hand in its own; `clippy.toml` forbids
//! the direct calls. Timers and deadlines are not here. They use tokio's clock, which can be paused.

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use nix::time::ClockId;
use nxkv_machine::Report;
use nxkv_store::{Platform, State, Threads};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::sleep,
};
use tonic::transport::{Channel, Endpoint};

use crate::limits::{CLIENT_PING, Kept};

/// The pause after a failure to accept.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// The unanswered TCP probes after which a connection is dropped.
const KEEPALIVE_PROBES: u32 = 3;

pub type Env = Arc<dyn Environment>;

/// The machine that one node runs on.
pub trait Environment: Send + Sync {
    /// The time since some moment before this process began. It never runs faster than real time.
    fn steady(&self) -> Duration;

    /// This machine's wall clock, which may be wrong.
    fn unix(&self) -> Duration;

    fn random(&self) -> u64;

    /// A channel that connects when it is first used, and again whenever it breaks.
    fn connect(&self, endpoint: Endpoint) -> Channel;

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Port>>;

    fn platform(&self) -> &Platform;

    fn threads(&self) -> &Threads {
        &self.platform().threads
    }

    /// How much of the past the node keeps. A simulation may keep little, so that it runs out.
    fn kept(&self) -> Kept {
        Kept::DEFAULT
    }

    /// Lets a simulation check the state after each change. It gets the term and the report of the entry
    /// that made the change, or `None` after a snapshot or one of Raft's own entries.
    fn witness(&self, _state: &State, _entry: Option<(u64, &Report)>) {}
}

/// A port that is bound. Dropping it closes it.
pub struct Port {
    pub address: SocketAddr,
    /// It never ends.
    pub connections: BoxStream<'static, io::Result<Incoming>>,
}

/// A connection that has just been accepted.
pub struct Incoming {
    pub socket: Box<dyn Socket>,
    pub from: SocketAddr,
    pub to: SocketAddr,
}

/// Bytes both ways.
pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

/// The operating system's.
pub fn os() -> Env {
    Arc::new(Os(Platform::os()))
}

struct Os(Platform);

#[expect(clippy::disallowed_methods, reason = "this is the one place that makes these calls")]
impl Environment for Os {
    /// Not the standard library's `Instant`, which NTP may speed up by a twelfth.
    fn steady(&self) -> Duration {
        ClockId::CLOCK_MONOTONIC_RAW.now().expect("the system has a raw monotonic clock").into()
    }

    fn unix(&self) -> Duration {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn connect(&self, endpoint: Endpoint) -> Channel {
        endpoint.connect_lazy()
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Port>> {
        let open = async move {
            let listener = TcpListener::bind(address).await?;
            let address = listener.local_addr()?;
            let connections = stream::unfold(listener, |listener| async {
                let accepted = listener.accept().await;
                if accepted.is_err() {
                    // Most likely out of file descriptors, which an instant retry will not mend.
                    sleep(ACCEPT_PAUSE).await;
                }
                Some((accepted.and_then(set_up), listener))
            });
            Ok(Port { address, connections: connections.boxed() })
        };
        open.boxed()
    }

    fn platform(&self) -> &Platform {
        &self.0
    }
}

fn set_up((socket, from): (TcpStream, SocketAddr)) -> io::Result<Incoming> {
    socket.set_nodelay(true)?;
    // A lock waiter whose machine has gone must not stay in line.
    let probes = TcpKeepalive::new().with_time(CLIENT_PING).with_interval(CLIENT_PING);
    SockRef::from(&socket).set_tcp_keepalive(&probes.with_retries(KEEPALIVE_PROBES))?;
    Ok(Incoming { to: socket.local_addr()?, from, socket: Box::new(socket) })
}
