//! `nxkv serve`

mod log_queue;
mod logging;
mod sentinel;
mod signals;

use std::{
    net::SocketAddr,
    num::NonZeroUsize,
    panic,
    path::{Path, PathBuf},
    process,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use nix::sys::stat::{Mode, umask};
use nxkv_server::{Config, FATAL, Fault, Reloads, TlsFiles, Tokens};
use tracing::{error, level_filters::LevelFilter};

use self::{logging::LogFormat, sentinel::SentinelArgs};
use crate::{
    connect::{ADMIN_TOKEN_VARIABLE, TOKEN_VARIABLE, secret},
    exit::Exit,
    input,
    limits::FILES_RESERVED,
};

const LOG_LEVELS: [&str; 4] = ["error", "warn", "info", "debug"];

/// Run a node. Alone, it is a cluster of one
#[derive(clap::Args)]
pub struct Args {
    /// Where the node keeps its data
    #[arg(long, env = "NXKV_DATA_DIR", value_name = "DIR", default_value = "./nxkv-data")]
    data_dir: PathBuf,
    /// The IP address and port for gRPC
    #[arg(long, env = "NXKV_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7401")]
    #[arg(value_parser = input::socket_address)]
    listen: SocketAddr,
    /// For the Redis protocol
    #[arg(long, env = "NXKV_REDIS_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7501")]
    #[arg(value_parser = input::socket_address)]
    redis_listen: SocketAddr,
    /// For the other nodes
    #[arg(long, env = "NXKV_PEER_LISTEN", value_name = "ADDR", default_value = PEER_LISTEN)]
    #[arg(value_parser = input::socket_address)]
    peer_listen: SocketAddr,
    /// For the status page, /metrics, /livez and /readyz
    #[arg(long, env = "NXKV_HTTP_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7701")]
    #[arg(value_parser = input::socket_address)]
    http_listen: SocketAddr,
    /// The peer addresses of all nodes, this one too. An empty node then waits for `cluster init` or `add`
    #[arg(long, env = "NXKV_JOIN", value_name = "HOST:PORT,...")]
    join: Option<String>,
    /// Accept a data directory that was last used with another --peer-listen
    #[arg(long, env = "NXKV_MOVED")]
    moved: bool,
    /// Keep the cluster at its present feature level, so that any node can go back to the last release
    #[arg(long, env = "NXKV_HOLD_LEVEL")]
    hold_level: bool,

    /// This node's certificate chain, in PEM form. It turns on TLS for every port
    #[arg(long, env = "NXKV_TLS_CERT", value_name = "FILE", help_heading = "Security")]
    #[arg(requires_all = ["tls_key", "peer_ca"])]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "NXKV_TLS_KEY", value_name = "FILE", help_heading = "Security")]
    #[arg(requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The authority that signs the nodes' certificates, and nobody else's
    #[arg(long, env = "NXKV_PEER_CA", value_name = "FILE", help_heading = "Security")]
    #[arg(requires = "tls_cert")]
    peer_ca: Option<PathBuf>,
    /// Read the clients' token from this file instead of NXKV_TOKEN
    #[arg(long, env = "NXKV_TOKEN_FILE", value_name = "FILE", help_heading = "Security")]
    token_file: Option<PathBuf>,
    /// Read the admin token from this file instead of NXKV_ADMIN_TOKEN
    #[arg(long, env = "NXKV_ADMIN_TOKEN_FILE", value_name = "FILE", help_heading = "Security")]
    admin_token_file: Option<PathBuf>,
    /// Listen beyond loopback, or be a member of a cluster with users, without TLS or tokens
    #[arg(long, env = "NXKV_INSECURE", help_heading = "Security")]
    insecure: bool,

    /// How long followers stay loyal to a silent leader. Give every node the same
    #[arg(long, env = "NXKV_ELECTION_TIMEOUT", value_name = "DURATION", help_heading = "Tuning")]
    #[arg(default_value = "600ms", value_parser = input::duration)]
    election_timeout: Duration,
    /// The least log between two snapshots
    #[arg(long, env = "NXKV_SNAPSHOT_LOG_BYTES", value_name = "SIZE", help_heading = "Tuning")]
    #[arg(default_value = "64MiB")]
    snapshot_log_bytes: ByteSize,
    /// The most connections to the gRPC port, and again to the Redis and Sentinel ports
    #[arg(long, env = "NXKV_MAX_CONNECTIONS", value_name = "N", help_heading = "Tuning")]
    #[arg(default_value = "10000")]
    max_connections: NonZeroUsize,
    /// Threads for network and Raft work [default: half the cores, at most 8]
    #[arg(long, env = "NXKV_THREADS", value_name = "N", help_heading = "Tuning")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..))]
    threads: Option<u8>,

    /// How to write the log, which goes to standard error
    #[arg(long, env = "NXKV_LOG_FORMAT", value_name = "FORMAT", help_heading = "Logging")]
    #[arg(default_value = "text", ignore_case = true)]
    log_format: LogFormat,
    /// How much to log. Debug includes Raft's own account of itself
    #[arg(long, env = "NXKV_LOG_LEVEL", value_name = "LEVEL", help_heading = "Logging")]
    #[arg(default_value = "info", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(LOG_LEVELS).try_map(|it| it.parse::<LevelFilter>()))]
    log_level: LevelFilter,

    #[command(flatten)]
    sentinel: SentinelArgs,
}

pub const PEER_LISTEN: &str = "127.0.0.1:7601";

pub fn run(args: Args) -> Result<Exit> {
    logging::start(args.log_format, args.log_level)?;
    // A node with a broken invariant must not go on, whichever thread found it.
    panic::set_hook(Box::new(|panic| {
        error!(target: FATAL, "{panic}");
        process::abort();
    }));
    match serve(args) {
        Ok(()) => {
            logging::flush();
            Ok(Exit::DONE)
        }
        Err(failure) => {
            error!(target: FATAL, "{failure:#}");
            Ok(if failure.is::<Fault>() { Exit::FAULT } else { Exit::BAD_INPUT })
        }
    }
}

fn serve(args: Args) -> Result<()> {
    let files = (args.token_file.clone(), args.admin_token_file.clone());
    let read_tokens = Arc::new(move || tokens(files.0.as_deref(), files.1.as_deref()));
    let reloads = Reloads { asked: Arc::default(), read_tokens };
    let stop = signals::listen(reloads.asked.clone())?;
    keep_files_private();
    let half_the_cores = (thread::available_parallelism()?.get() / 2).clamp(1, 8);
    let runtime = match args.threads.map_or(half_the_cores, usize::from) {
        1 => tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        n => tokio::runtime::Builder::new_multi_thread().worker_threads(n).enable_all().build()?,
    };
    let env = nxkv_server::env::os();
    let served = runtime.block_on(nxkv_server::serve(config(args)?, env, stop, reloads));
    // After a storage fault, dropping sled can hang.
    std::mem::forget(runtime);
    served
}

/// Makes all later files their owner's alone. It takes the umask, as sled gives its files the default mode.
pub fn keep_files_private() {
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
}

fn tokens(client_file: Option<&Path>, admin_file: Option<&Path>) -> Result<Option<Tokens>> {
    match (secret(client_file, TOKEN_VARIABLE)?, secret(admin_file, ADMIN_TOKEN_VARIABLE)?) {
        (None, None) => Ok(None),
        (Some(client), Some(admin)) => Tokens::new(&client, &admin).map(Some),
        _ => bail!("give both a client token and an admin token, or neither"),
    }
}

fn config(args: Args) -> Result<Config> {
    let tokens = tokens(args.token_file.as_deref(), args.admin_token_file.as_deref())?;
    let join: Vec<_> =
        args.join.iter().flat_map(|it| input::list(it)).map(str::to_lowercase).collect();
    if args.join.is_some() && join.is_empty() {
        // Most likely a variable that was not set. Going on would found a cluster of one.
        bail!("--join lists no address");
    }
    let tls = args.tls_cert.zip(args.tls_key).zip(args.peer_ca);
    let sentinel = args.sentinel.config();
    let client_ports = 2 + u64::from(sentinel.is_some());
    Ok(Config {
        data_dir: args.data_dir,
        listen: args.listen,
        redis_listen: args.redis_listen,
        peer_listen: args.peer_listen,
        http_listen: args.http_listen,
        sentinel,
        join,
        moved: args.moved,
        hold_level: args.hold_level,
        election_timeout: args.election_timeout,
        snapshot_log_bytes: args.snapshot_log_bytes.0,
        connections_max: connections_allowed(args.max_connections.get(), client_ports)?,
        tls: tls.map(|((cert, key), peer_ca)| TlsFiles { cert, key, peer_ca }),
        tokens,
        insecure: args.insecure,
    })
}

/// Raises the limit on open files as far as it goes, and fits the connections to it. Every segment of the
/// log stays open, and a node that cannot open the next one has to stop.
fn connections_allowed(wanted: usize, ports: u64) -> Result<usize> {
    let files = rlimit::increase_nofile_limit(u64::MAX)?;
    let allowed = wanted.min((files.saturating_sub(FILES_RESERVED) / ports).max(1) as usize);
    if allowed < wanted {
        tracing::warn!(
            "a limit of {files} open files leaves room for {allowed} connections a port"
        );
    }
    Ok(allowed)
}
