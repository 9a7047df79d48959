//! A TCP proxy that stalls, delays and resets connections, by the address that they come from.
//!
//! A stall is what a partition looks like through TCP: nothing arrives and nothing fails, and what
//! was sent arrives late if the connection outlives it. Bytes are never lost from the middle of a
//! stream, as TCP would not lose them either.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, SocketAddr},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::BytesMut;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    runtime::{self, Runtime},
    sync::{mpsc, watch},
    task::{JoinHandle, JoinSet},
    time::{Instant, sleep_until},
};

const CHUNK_BYTES: usize = 32 * 1024;
const CHUNKS_IN_FLIGHT_MAX: usize = 256;

/// Proxies have their own thread, so that a busy or blocked test does not cut every link.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = runtime::Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("proxy").enable_all().build().expect("a runtime starts")
});

/// What happens to the bytes going one way.
#[derive(Clone, Copy, Default)]
pub struct Flow {
    pub stalled: bool,
    pub delay: Duration,
}

/// What happens to one caller's connections. The default is a healthy link.
#[derive(Clone, Copy, Default)]
pub struct Link {
    pub requests: Flow,
    pub replies: Flow,
    /// Every connection is reset at once.
    pub reset: bool,
}

#[derive(Default)]
struct Rules {
    by_caller: HashMap<IpAddr, Link>,
    others: Link,
    /// Counts the times that all connections were ended.
    severed: u64,
    /// Where new connections go in place of the target.
    diverted_to: Option<SocketAddr>,
}

impl Rules {
    fn link(&self, caller: IpAddr) -> Link {
        self.by_caller.get(&caller).copied().unwrap_or(self.others)
    }
}

#[derive(Default)]
struct Counts {
    connections: AtomicU64,
    /// How often each caller has sent something.
    sends: Mutex<HashMap<IpAddr, u64>>,
}

pub struct Proxy {
    address: SocketAddr,
    target: SocketAddr,
    rules: watch::Sender<Rules>,
    counts: Arc<Counts>,
    listening: Mutex<Option<JoinHandle<()>>>,
}

impl Proxy {
    /// A proxy that is not yet listening.
    pub fn new(address: SocketAddr, target: SocketAddr) -> Self {
        let (rules, counts, listening) = Default::default();
        Self { address, target, rules, counts, listening }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Starts listening, unless it is.
    pub fn open(&self) {
        self.listening.lock().get_or_insert_with(|| {
            let _runtime = RUNTIME.enter();
            let listener = std::net::TcpListener::bind(self.address)
                .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
                .and_then(TcpListener::from_std)
                .unwrap_or_else(|error| panic!("cannot listen on {}: {error}", self.address));
            RUNTIME.spawn(accept(
                listener,
                self.target,
                self.rules.subscribe(),
                self.counts.clone(),
            ))
        });
    }

    /// Ends all connections and refuses new ones, as the port of a dead process does.
    pub fn close(&self) {
        let mut listening = self.listening.lock();
        if let Some(task) = listening.take() {
            task.abort();
            // The port must be free before anyone can open it again.
            while !task.is_finished() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }

    /// Lets requests through and holds replies back, until [`Self::sever`] drops them for good.
    pub fn hold_replies(&self) {
        self.rules.send_modify(|rules| rules.others.replies.stalled = true);
    }

    /// Holds everything back, both ways.
    pub fn stall(&self) {
        self.rules.send_modify(|rules| {
            rules.others.requests.stalled = true;
            rules.others.replies.stalled = true;
        });
    }

    /// Resets the present connections, dropping what they hold.
    pub fn sever(&self) {
        self.rules.send_modify(|rules| rules.severed += 1);
    }

    /// Changes what happens to the connections from one address, now and later.
    pub fn change(&self, caller: IpAddr, change: impl FnOnce(&mut Link)) {
        self.rules.send_modify(|rules| change(rules.by_caller.entry(caller).or_default()));
    }

    /// Sends new connections elsewhere, or with `None` to the target again. Those that exist stay as
    /// they are, as they do when a name is given another address.
    pub fn divert(&self, to: Option<SocketAddr>) {
        self.rules.send_modify(|rules| rules.diverted_to = to);
    }

    /// How many connections it has passed on.
    pub fn connections(&self) -> u64 {
        self.counts.connections.load(Relaxed)
    }

    /// How often a caller has sent something, on any connection.
    pub fn sends(&self, caller: IpAddr) -> u64 {
        self.counts.sends.lock().get(&caller).copied().unwrap_or(0)
    }

    /// Lets everything through again.
    pub fn heal(&self) {
        self.rules.send_modify(|rules| {
            rules.by_caller.clear();
            rules.others = Link::default();
        });
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.close();
    }
}

async fn accept(
    listener: TcpListener,
    target: SocketAddr,
    rules: watch::Receiver<Rules>,
    counts: Arc<Counts>,
) {
    let mut connections = JoinSet::new();
    loop {
        if let Ok((stream, caller)) = listener.accept().await {
            connections.spawn(carry(stream, caller.ip(), target, rules.clone(), counts.clone()));
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn carry(
    mut near: TcpStream,
    caller: IpAddr,
    target: SocketAddr,
    rules: watch::Receiver<Rules>,
    counts: Arc<Counts>,
) {
    let severed = rules.borrow().severed;
    let ended = until(&rules, |rules| rules.severed != severed || rules.link(caller).reset);
    let relay = async {
        until(&rules, |rules| !rules.link(caller).requests.stalled).await;
        let target = rules.borrow().diverted_to.unwrap_or(target);
        let mut far = TcpStream::connect(target).await?;
        counts.connections.fetch_add(1, Relaxed);
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
        let count = || *counts.sends.lock().entry(caller).or_default() += 1;
        tokio::try_join!(
            pump(from_near, to_far, &rules, |rules| rules.link(caller).requests, count),
            pump(from_far, to_near, &rules, |rules| rules.link(caller).replies, || {}),
        )
    };
    let clean = tokio::select! {
        biased;
        () = ended => false,
        relayed = relay => relayed.is_ok(),
    };
    if !clean {
        near.set_zero_linger().ok();
    }
}

/// Copies one direction. Its end, an empty chunk, is stalled and delayed like any other.
async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    rules: &watch::Receiver<Rules>,
    flow: impl Fn(&Rules) -> Flow,
    on_read: impl Fn(),
) -> io::Result<()> {
    let (sender, mut in_flight) = mpsc::channel(CHUNKS_IN_FLIGHT_MAX);
    let read = async {
        let mut buffer = BytesMut::new();
        loop {
            buffer.reserve(CHUNK_BYTES);
            let length = from.read_buf(&mut buffer).await.unwrap_or(0);
            on_read();
            if sender.send((Instant::now(), buffer.split())).await.is_err() || length == 0 {
                return Ok(());
            }
        }
    };
    let write = async {
        while let Some((sent, chunk)) = in_flight.recv().await {
            let delay = flow(&rules.borrow()).delay;
            if !delay.is_zero() {
                sleep_until(sent + delay).await;
            }
            until(rules, |rules| !flow(rules).stalled).await;
            if chunk.is_empty() {
                break;
            }
            to.write_all(&chunk).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(|_| ())
}

async fn until(rules: &watch::Receiver<Rules>, holds: impl Fn(&Rules) -> bool) {
    if !holds(&rules.borrow()) {
        rules.clone().wait_for(holds).await.ok();
    }
}
