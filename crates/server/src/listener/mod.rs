//! Accepting connections on one port: a cap on their number, and the TLS handshake.

mod refusal;

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use anyhow::Context as _;
use futures::{Stream, StreamExt, stream::BoxStream};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, ReadBuf},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};
use tonic::transport::server::Connected;
use tracing::warn;

pub use self::refusal::PortProtocol;
use self::refusal::{ConnectionRefusal, hang_up};
use crate::{
    env::{Env, Incoming, Port, Socket},
    limits::HANDSHAKE,
    tls::PortTls,
};

/// Connections past the cap that are being told so.
const REFUSALS_MAX: usize = 64;
/// The least time between two lines in the log about one port's refusals.
const WARNING_INTERVAL: Duration = Duration::from_secs(5);
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 22;

/// A port that is bound, and does not accept yet.
pub struct Listener {
    connections: BoxStream<'static, io::Result<Incoming>>,
    pub address: SocketAddr,
}

/// What a port does with those who connect.
pub struct AcceptPolicy {
    pub tls: Option<PortTls>,
    pub connections_max: usize,
    pub protocol: PortProtocol,
}

impl Listener {
    pub async fn bind(env: &Env, address: SocketAddr, flag: &str) -> anyhow::Result<Self> {
        let Port { address, connections } = env
            .listen(address)
            .await
            .with_context(|| format!("cannot listen on {address} ({flag})"))?;
        Ok(Self { address, connections })
    }

    /// The connections that got in. Handshakes overlap, so a slow one holds up no other.
    pub fn accept(self, policy: AcceptPolicy) -> impl Stream<Item = Accepted> + Send {
        let (port, pending_max) = (self.address.port(), policy.connections_max + REFUSALS_MAX);
        let places = Arc::new(Semaphore::new(policy.connections_max.min(Semaphore::MAX_PERMITS)));
        let policy = Arc::new(policy);
        let admitted = self.connections.map(move |accepted| {
            let (policy, permit) = (policy.clone(), places.clone().try_acquire_owned().ok());
            async move {
                let incoming: Incoming = accepted?;
                let from = incoming.from;
                let admitted = policy.admit(incoming, permit).await;
                admitted.map_err(|error| {
                    let why = nxkv_tls::explain(&error, "--peer-ca").unwrap_or(error.to_string());
                    io::Error::new(error.kind(), format!("{from}: {why}"))
                })
            }
        });

        // Anybody can fail a handshake, so they must not be able to fill the log that way.
        let mut quiet_until = Instant::now();
        admitted.buffer_unordered(pending_max).filter_map(move |admitted| {
            if let Err(error) = &admitted
                && !caller_went_away(error)
                && Instant::now() >= quiet_until
            {
                quiet_until = Instant::now() + WARNING_INTERVAL;
                warn!(port, "refused a connection: {error}");
            }
            std::future::ready(admitted.ok())
        })
    }
}

/// Whether the caller just went away, as a load balancer's check does. That is nothing to report.
fn caller_went_away(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe)
}

impl AcceptPolicy {
    /// Runs the handshake, or turns the caller away. `permit` is `None` if the port is at its cap.
    async fn admit(
        &self,
        Incoming { socket, from, to }: Incoming,
        permit: Option<OwnedSemaphorePermit>,
    ) -> io::Result<Accepted> {
        let deadline = Instant::now() + HANDSHAKE;
        let refuse = async |refusal: ConnectionRefusal, io: Box<dyn Socket>| {
            let _ = timeout_at(deadline, refusal.send(self.protocol, io)).await;
            Err(io::Error::other(refusal))
        };
        let io = match &self.tls {
            None => socket,
            Some(tls) => {
                // Its buffer is only for a look at the first byte. Larger reads go past it.
                let mut socket = BufReader::with_capacity(1, socket);
                let first = timeout_at(deadline, socket.fill_buf()).await??;
                if first.is_empty() {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                if first != [TLS_HANDSHAKE] {
                    return refuse(ConnectionRefusal::PlainText, Box::new(socket)).await;
                }
                match timeout_at(deadline, tls.acceptor().accept(socket).into_fallible()).await? {
                    Ok(secured) => Box::new(secured),
                    Err((error, socket)) => {
                        let _ = timeout_at(deadline, hang_up(socket)).await;
                        return Err(error);
                    }
                }
            }
        };
        match permit {
            Some(permit) => Ok(Accepted { io, from, to, _permit: permit }),
            None => refuse(ConnectionRefusal::Crowded, io).await,
        }
    }
}

/// An accepted connection. It counts against its port's cap until it is dropped.
pub struct Accepted {
    io: Box<dyn Socket>,
    pub from: SocketAddr,
    pub to: SocketAddr,
    _permit: OwnedSemaphorePermit,
}

impl Connected for Accepted {
    type ConnectInfo = SocketAddr;

    fn connect_info(&self) -> SocketAddr {
        self.from
    }
}

impl AsyncRead for Accepted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buf)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
