//! What every part of a run shares: the true time, the log, and a hash of all that the network carried.

use std::{
    fmt, io, mem,
    sync::{
        LazyLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tracing::Level;
use tracing_subscriber::{
    Layer,
    filter::Targets,
    fmt::{format::Writer, time::FormatTime},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};
use xxhash_rust::xxh3::Xxh3;

use crate::paths;

/// A node that spins may log without end.
const LOG_BYTES_MAX: usize = 256 << 20;

static NOW_MS: AtomicU64 = AtomicU64::new(0);
/// The machine whose node is running, or 0.
static MACHINE: AtomicUsize = AtomicUsize::new(0);
static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static HASH: LazyLock<Mutex<Xxh3>> = LazyLock::new(Mutex::default);

/// The true time since the run began, as of the last tick.
pub fn now() -> Duration {
    Duration::from_millis(NOW_MS.load(Relaxed))
}

pub fn now_us() -> i64 {
    now().as_micros() as i64
}

pub fn set_now(now: Duration) {
    NOW_MS.store(now.as_millis() as u64, Relaxed);
}

/// Has the log name this machine for as long as `work` runs.
pub fn on_machine(number: usize, work: impl FnOnce()) {
    MACHINE.store(number, Relaxed);
    work();
    MACHINE.store(0, Relaxed);
}

/// When and where the run is.
pub fn place() -> String {
    let seconds = now().as_secs_f64();
    match MACHINE.load(Relaxed) {
        0 => format!("{seconds:8.3}          "),
        number => format!("{seconds:8.3} machine {number}"),
    }
}

/// Adds bytes, and the present time, to the hash.
pub fn record(bytes: &[u8]) {
    let mut hash = HASH.lock();
    hash.update(&NOW_MS.load(Relaxed).to_le_bytes());
    hash.update(bytes);
}

pub fn hash() -> u64 {
    HASH.lock().digest()
}

pub fn start_logging(wanted: Option<Targets>) {
    let usual = [("nxkv", Level::DEBUG), ("simulate", Level::DEBUG)];
    let targets = Targets::new().with_default(Level::ERROR).with_targets(usual);
    let targets = targets.with_targets(wanted.unwrap_or_default());
    let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_target(false);
    let lines = lines.with_timer(Log).with_writer(|| Log);
    tracing_subscriber::registry().with(lines.with_filter(targets)).init();
}

pub fn take_log() -> Vec<u8> {
    mem::take(&mut LOG.lock())
}

struct Log;

impl FormatTime for Log {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        line.write_str(&place())
    }
}

impl io::Write for Log {
    /// It is given one whole line at a time.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        paths::find_in(&String::from_utf8_lossy(line));
        let mut log = LOG.lock();
        if log.len() < LOG_BYTES_MAX { log.write(line) } else { Ok(line.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
