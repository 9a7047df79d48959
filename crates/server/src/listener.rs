//! Accepting connections on one port: a cap on their number, socket options, and the TLS handshake.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use anyhow::Context as _;
use futures::{Stream, StreamExt, stream};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, timeout_at},
};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tonic::transport::server::Connected;
use tracing::warn;

use crate::{
    limits::{CLIENT_PING, HANDSHAKE},
    refusal::{ConnectionRefusal, PortProtocol, hang_up},
    tls::PortTls,
};

/// Connections past the cap that are being told so.
const REFUSALS_MAX: usize = 64;
/// The pause after a failure to accept.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// The least time between two lines in the log about one port's refusals.
const WARNING_INTERVAL: Duration = Duration::from_secs(5);
/// The unanswered TCP probes after which a connection is dropped.
const KEEPALIVE_PROBES: u32 = 3;
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 22;

/// A port that is bound, and does not accept yet.
pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

/// What a port does with those who connect.
pub struct AcceptPolicy {
    pub tls: Option<PortTls>,
    pub connections_max: usize,
    pub protocol: PortProtocol,
}

impl Listener {
    pub async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address} ({flag})"))?;
        Ok(Self { address: socket.local_addr()?, socket })
    }

    /// The connections that got in. Handshakes overlap, so a slow one holds up no other.
    pub fn accept(self, policy: AcceptPolicy) -> impl Stream<Item = Accepted> + Send {
        let (port, pending_max) = (self.address.port(), policy.connections_max + REFUSALS_MAX);
        let places = Arc::new(Semaphore::new(policy.connections_max.min(Semaphore::MAX_PERMITS)));
        let policy = Arc::new(policy);
        let sockets = stream::unfold(self.socket, |socket| async {
            let accepted = socket.accept().await;
            if accepted.is_err() {
                // Most likely out of file descriptors, which an instant retry will not mend.
                sleep(ACCEPT_PAUSE).await;
            }
            Some((accepted, socket))
        });
        let admitted = sockets.map(move |accepted| {
            let (policy, permit) = (policy.clone(), places.clone().try_acquire_owned().ok());
            async move {
                let (socket, from) = accepted?;
                let admitted = policy.admit(socket, from, permit).await;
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
                && !is_hang_up(error)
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
fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe)
}

impl AcceptPolicy {
    async fn admit(
        &self,
        socket: TcpStream,
        from: SocketAddr,
        permit: Option<OwnedSemaphorePermit>,
    ) -> io::Result<Accepted> {
        socket.set_nodelay(true)?;
        let to = socket.local_addr()?;
        // A lock waiter whose machine has gone must not stay in line.
        let probes = TcpKeepalive::new().with_time(CLIENT_PING).with_interval(CLIENT_PING);
        SockRef::from(&socket).set_tcp_keepalive(&probes.with_retries(KEEPALIVE_PROBES))?;

        let deadline = Instant::now() + HANDSHAKE;
        let refuse = async |refusal: ConnectionRefusal, io| {
            let _ = timeout_at(deadline, refusal.send(self.protocol, io)).await;
            Err(io::Error::other(refusal))
        };
        let io = match &self.tls {
            None => Either::Left(socket),
            Some(tls) => {
                let mut first = [0];
                if timeout_at(deadline, socket.peek(&mut first)).await?? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                if first != [TLS_HANDSHAKE] {
                    return refuse(ConnectionRefusal::PlainText, Either::Left(socket)).await;
                }
                match timeout_at(deadline, tls.acceptor().accept(socket).into_fallible()).await? {
                    Ok(secured) => Either::Right(Box::new(secured)),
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
    io: Either<TcpStream, Box<TlsStream<TcpStream>>>,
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
