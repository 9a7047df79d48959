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
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::either::Either;
use tonic::transport::server::Connected;
use tracing::warn;

use crate::limits::{CLIENT_PING, HANDSHAKE};

/// Connections past the cap that are being told so.
const REFUSALS_MAX: usize = 64;

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

/// What a port does with those who connect.
pub struct Door {
    pub tls: Option<TlsAcceptor>,
    pub connections_max: usize,
    /// Sent to a connection past the cap, in the port's own protocol.
    pub refusal: &'static [u8],
}

impl Listener {
    pub async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address} ({flag})"))?;
        Ok(Self { address: socket.local_addr()?, socket })
    }

    /// The connections that got in. Handshakes overlap, so a slow one holds up no other.
    pub fn accept(self, door: Door) -> impl Stream<Item = Connection> + Send {
        let (port, pending_max) = (self.address.port(), door.connections_max + REFUSALS_MAX);
        let room = Arc::new(Semaphore::new(door.connections_max.min(Semaphore::MAX_PERMITS)));
        let door = Arc::new(door);
        let sockets = stream::unfold(self.socket, |socket| async {
            let accepted = socket.accept().await;
            if accepted.is_err() {
                // Most likely out of file descriptors, which an instant retry will not mend.
                sleep(Duration::from_millis(50)).await;
            }
            Some((accepted, socket))
        });
        let admitted = sockets.map(move |accepted| {
            let (door, permit) = (door.clone(), room.clone().try_acquire_owned().ok());
            async move {
                let (socket, from) = accepted?;
                let admitted = timeout(HANDSHAKE, door.admit(socket, permit)).await;
                let admitted = admitted.unwrap_or_else(|late| Err(late.into()));
                admitted.map_err(|error| io::Error::new(error.kind(), format!("{from}: {error}")))
            }
        });

        // Anybody can fail a handshake, so they must not be able to fill the log that way.
        let mut quiet_until = Instant::now();
        admitted.buffer_unordered(pending_max).filter_map(move |admitted| {
            if let Err(error) = &admitted
                && error.kind() != io::ErrorKind::UnexpectedEof
                && Instant::now() >= quiet_until
            {
                quiet_until = Instant::now() + Duration::from_secs(5);
                warn!(port, "refused a connection: {error}");
            }
            std::future::ready(admitted.ok())
        })
    }
}

impl Door {
    async fn admit(
        &self,
        socket: TcpStream,
        permit: Option<OwnedSemaphorePermit>,
    ) -> io::Result<Connection> {
        socket.set_nodelay(true)?;
        // A lock waiter whose machine has gone must not stay in line.
        let probes = TcpKeepalive::new().with_time(CLIENT_PING).with_interval(CLIENT_PING);
        SockRef::from(&socket).set_tcp_keepalive(&probes.with_retries(3))?;

        let mut io = match &self.tls {
            Some(tls) => Either::Right(Box::new(tls.accept(socket).await?)),
            None => Either::Left(socket),
        };
        let Some(permit) = permit else {
            io.write_all(self.refusal).await?;
            io.shutdown().await?;
            return Err(io::Error::other(format!("there are {} already", self.connections_max)));
        };
        Ok(Connection { io, _permit: permit })
    }
}

pub struct Connection {
    io: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    _permit: OwnedSemaphorePermit,
}

impl Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buf)
    }
}

impl AsyncWrite for Connection {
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
