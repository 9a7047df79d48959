//! Holds an import still in the middle of its copy, so that a test can act there without a race.

use std::{net::SocketAddr, process::Stdio};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use nxkv_tests::{Cluster, Finished, within};
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    process::Child,
    sync::watch,
    task::JoinSet,
};

use super::{Redis, import_command};

/// The import is held when it sends this to nxkv.
pub const MARK: &str = "hold-it-here";

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    Holding,
    Open,
}

pub struct HeldImport {
    process: Child,
    state: watch::Sender<State>,
    _proxy: JoinSet<()>,
}

impl HeldImport {
    pub async fn start(cluster: &Cluster, redis: &Redis, flags: &str) -> Self {
        Self::start_from(cluster, &redis.url(), flags).await
    }

    pub async fn start_from(cluster: &Cluster, url: &str, flags: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let flags = format!("{flags} --redis {}", listener.local_addr().unwrap());
        let (target, state) = (cluster.node(1).redis_address(), watch::Sender::new(State::Waiting));
        let (mut proxy, shared) = (JoinSet::new(), state.clone());
        proxy.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                connections.spawn(pass(listener.accept().await.unwrap().0, target, shared.clone()));
            }
        });

        let mut import = import_command(cluster, url, &flags);
        let process = import.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut changes = state.subscribe();
        within("the mark", changes.wait_for(|state| *state == State::Holding)).await.unwrap();
        Self { process, state, _proxy: proxy }
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id().unwrap() as i32), signal).unwrap();
    }

    /// Lets it go on, and waits for its end.
    pub async fn release(self) -> Finished {
        self.state.send_replace(State::Open);
        self.ended().await
    }

    pub async fn ended(self) -> Finished {
        let output = within("the import to end", self.process.wait_with_output()).await.unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Finished { code: output.status.code(), stdout, stderr }
    }
}

async fn pass(
    client: TcpStream,
    target: SocketAddr,
    state: watch::Sender<State>,
) -> io::Result<()> {
    let (mut requests, mut to_client) = client.into_split();
    let (mut replies, mut to_node) = TcpStream::connect(target).await?.into_split();
    let forward = async {
        // It keeps the end of the last read, as the mark may lie across two.
        let mut bytes = Vec::with_capacity(1 << 16);
        loop {
            let sent = bytes.len();
            if requests.read_buf(&mut bytes).await? == 0 {
                return Ok(());
            }
            if *state.borrow() == State::Waiting && String::from_utf8_lossy(&bytes).contains(MARK) {
                state.send_replace(State::Holding);
                state.subscribe().wait_for(|state| *state == State::Open).await.unwrap();
            }
            to_node.write_all(&bytes[sent..]).await?;
            bytes.drain(..bytes.len().saturating_sub(MARK.len()));
        }
    };
    tokio::select! {
        ended = forward => ended,
        ended = io::copy(&mut replies, &mut to_client) => ended.map(drop),
    }
}
