//! What one cluster has to itself: a directory, a block of loopback addresses, and a turn to run.
//!
//! Each node has its own IP address in the block and the same ports as every other node. So no test
//! races another for a free port, and a node that restarts finds its ports as it left them.

use std::{
    cell::RefCell,
    fs, io,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    sync::{
        Arc, LazyLock, Weak,
        atomic::{AtomicBool, AtomicU8, Ordering},
    },
    thread,
};

use tokio::sync::{Semaphore, SemaphorePermit};

/// Listening on this port of a block's first address claims the block, across processes.
const CLAIM_PORT: u16 = 17_000;

/// One turn for each core.
static TURNS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(thread::available_parallelism().map_or(1, usize::from)));

thread_local! {
    /// A test with two clusters runs both in one turn, or it could wait for itself.
    static TURN: RefCell<Weak<SemaphorePermit<'static>>> = const { RefCell::new(Weak::new()) };
}

pub struct Site {
    dir: PathBuf,
    keep: AtomicBool,
    block: [u8; 2],
    next_host: AtomicU8,
    _claim: TcpListener,
    _turn: Arc<SemaphorePermit<'static>>,
}

impl Site {
    pub async fn claim() -> Self {
        let turn = match TURN.with_borrow(Weak::upgrade) {
            Some(turn) => turn,
            None => Arc::new(TURNS.acquire().await.expect("the semaphore is never closed")),
        };
        TURN.set(Arc::downgrade(&turn));

        let (block, claim) = loop {
            let block = [rand::random_range(1..=254), rand::random()];
            match TcpListener::bind((Ipv4Addr::new(127, block[0], block[1], 1), CLAIM_PORT)) {
                Ok(claim) => break (block, claim),
                Err(error) => assert_eq!(error.kind(), io::ErrorKind::AddrInUse, "{error}"),
            }
        };
        let dir = tempfile::Builder::new().prefix("nxkv-test-").tempdir();
        Self {
            // The shim knows a node's files by their real paths.
            dir: dir.and_then(|dir| dir.keep().canonicalize()).expect("a directory can be made"),
            keep: AtomicBool::new(false),
            block,
            next_host: AtomicU8::new(1),
            _claim: claim,
            _turn: turn,
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Leaves the directory in place at the end.
    pub fn keep(&self) {
        self.keep.store(true, Ordering::Relaxed);
    }

    /// An address that nothing has used.
    pub fn new_ip(&self) -> Ipv4Addr {
        let host = self.next_host.fetch_add(1, Ordering::Relaxed);
        assert!(host < 255, "the cluster has used all of its addresses");
        Ipv4Addr::new(127, self.block[0], self.block[1], host)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if !*self.keep.get_mut() {
            fs::remove_dir_all(&self.dir).ok();
        }
    }
}
