//! A machine's sockets, which go on working while its node is paused, and close when the node dies.
//!
//! Each connection is a turmoil stream, a pipe to the process, and a task that copies between the two.
//! Faults that single out a direction or a connection act on that task.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use futures::StreamExt;
use nxkv_server::env::{Incoming, Port};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream},
    sync::{mpsc, oneshot, watch},
    task::{AbortHandle, JoinHandle},
};
use tokio_stream::wrappers::ReceiverStream;
use turmoil::net::{TcpListener, TcpStream};

use crate::trace;

const BUFFER_BYTES: usize = 256 << 10;
const SEGMENT_BYTES: usize = 4 << 10;
/// The connections that wait to be accepted, and the calls that wait for the kernel.
const BACKLOG: usize = 1024;

/// A part of a machine's traffic with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    In,
    Out,
    /// Both ways, on the connections that this machine made.
    Dialed,
    Accepted,
    /// Not held, but closed as soon as it is accepted.
    NewCalls,
}

enum Call {
    Listen(u16, mpsc::Sender<Incoming>),
    Connect(SocketAddr, oneshot::Sender<io::Result<DuplexStream>>),
}

pub struct Kernel {
    calls: mpsc::Sender<Call>,
    /// Taken by [`Self::run`].
    called: Mutex<Option<mpsc::Receiver<Call>>>,
    /// A flow is here once for each fault that holds it up.
    held: watch::Sender<Vec<(IpAddr, Flow)>>,
    connections: Mutex<Vec<(IpAddr, AbortHandle)>>,
}

impl Kernel {
    pub fn new() -> Self {
        let (calls, called) = mpsc::channel(BACKLOG);
        let (held, connections) = Default::default();
        Self { calls, called: Mutex::new(Some(called)), held, connections }
    }

    /// The port opens at the next tick.
    pub async fn listen(&self, address: SocketAddr) -> io::Result<Port> {
        let (accepted, backlog) = mpsc::channel(BACKLOG);
        self.call(Call::Listen(address.port(), accepted)).await;
        Ok(Port { address, connections: ReceiverStream::new(backlog).map(Ok).boxed() })
    }

    pub async fn connect(&self, address: SocketAddr) -> io::Result<DuplexStream> {
        let (result, connected) = oneshot::channel();
        self.call(Call::Connect(address, result)).await;
        connected.await.map_err(io::Error::other)?
    }

    async fn call(&self, call: Call) {
        assert!(self.calls.send(call).await.is_ok(), "the kernel never stops");
    }

    pub fn hold(&self, peer: IpAddr, flow: Flow) {
        self.held.send_modify(|held| held.push((peer, flow)));
    }

    pub fn release(&self, peer: IpAddr, flow: Flow) {
        self.held.send_modify(|held| {
            let place = held.iter().position(|it| *it == (peer, flow));
            held.swap_remove(place.expect("the flow was held"));
        });
    }

    /// Breaks every connection with a machine. What was on its way is lost.
    pub fn reset(&self, peer: IpAddr) {
        let mut connections = self.connections.lock();
        connections.extract_if(.., |(ip, _)| *ip == peer).for_each(|(_, task)| task.abort());
    }

    pub async fn run(self: Arc<Self>) -> io::Result<()> {
        let mut calls = self.called.lock().take().expect("a kernel runs once");
        let mut ports = BTreeMap::<u16, JoinHandle<()>>::new();
        while let Some(call) = calls.recv().await {
            match call {
                Call::Listen(port, backlog) => {
                    // Its last owner has closed it, which its task may not have seen yet.
                    if let Some(old) = ports.remove(&port) {
                        old.await?;
                    }
                    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?;
                    ports.insert(port, tokio::spawn(self.clone().accept(listener, backlog)));
                }
                Call::Connect(address, mut result) => {
                    let this = self.clone();
                    tokio::spawn(async move {
                        let stream = tokio::select! {
                            stream = TcpStream::connect(address) => stream,
                            () = result.closed() => return,
                        };
                        _ = result.send(stream.map(|it| this.pipe(it, address.ip(), Flow::Dialed)));
                    });
                }
            }
        }
        Ok(())
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, backlog: mpsc::Sender<Incoming>) {
        loop {
            let (stream, from) = tokio::select! {
                biased;
                () = backlog.closed() => return,
                accepted = listener.accept() => accepted.expect("turmoil's accept does not fail"),
            };
            if !self.held.borrow().contains(&(from.ip(), Flow::NewCalls)) {
                let to = stream.local_addr().expect("a stream has an address");
                let socket = Box::new(self.pipe(stream, from.ip(), Flow::Accepted));
                _ = backlog.try_send(Incoming { socket, from, to });
            }
        }
    }

    /// Returns the process's end.
    fn pipe(self: &Arc<Self>, stream: TcpStream, peer: IpAddr, made: Flow) -> DuplexStream {
        let (near, far) = tokio::io::duplex(BUFFER_BYTES);
        let ((received, sent), (written, readable)) = (stream.into_split(), tokio::io::split(near));
        let this = self.clone();
        let task = tokio::spawn(async move {
            let inward = async {
                // What a process wrote before it died is still sent.
                _ = this.copy(received, readable, peer, [Flow::In, made]).await;
                Ok(())
            };
            _ = tokio::try_join!(inward, this.copy(written, sent, peer, [Flow::Out, made]));
        });
        let mut connections = self.connections.lock();
        connections.retain(|(_, task)| !task.is_finished());
        connections.push((peer, task.abort_handle()));
        far
    }

    async fn copy(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        peer: IpAddr,
        flows: [Flow; 2],
    ) -> io::Result<()> {
        let (mut held, mut segment) = (self.held.subscribe(), vec![0; SEGMENT_BYTES]);
        loop {
            // A reset reaches the other side as the end of the stream.
            let length = from.read(&mut segment).await.unwrap_or(0);
            let may_go = |held: &Vec<_>| flows.iter().all(|&it| !held.contains(&(peer, it)));
            held.wait_for(may_go).await.map(drop).map_err(io::Error::other)?;
            if length == 0 {
                return to.shutdown().await;
            }
            trace::record(&segment[..length]);
            to.write_all(&segment[..length]).await?;
        }
    }
}
