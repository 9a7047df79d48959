//! One node: its addresses, its files and its process. [`super::probe`] talks to it.

use std::{
    ffi::{OsStr, OsString},
    fmt,
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::Arc,
    time::Duration,
};

use nix::{
    sys::{
        signal::{Signal, kill},
        wait::{Id, WaitPidFlag, waitid},
    },
    unistd::Pid,
};
use parking_lot::Mutex;
use tokio::process::{Child, Command};

use super::{
    grpc::Access,
    program::{Finished, binary, command, nxkv, run},
    proxy::Proxy,
    site::Site,
    wait::{eventually, eventually_some},
};

// Below the range from which Linux picks the ports of outgoing connections.
const GRPC_PORT: u16 = 17_400;
const GRPC_PROXY_PORT: u16 = 17_401;
const REDIS_PORT: u16 = 17_500;
const PEER_PORT: u16 = 17_600;
const PEER_PROXY_PORT: u16 = 17_601;
const HTTP_PORT: u16 = 17_700;
const SENTINEL_PORT: u16 = 17_900;

/// A handle to a node. Clones are the same node.
#[derive(Clone)]
pub struct Node {
    number: usize,
    state: Arc<Mutex<State>>,
    site: Arc<Site>,
}

struct State {
    ip: Ipv4Addr,
    peer_proxy: Arc<Proxy>,
    grpc_proxy: Arc<Proxy>,
    binary: PathBuf,
    join: Vec<SocketAddr>,
    flags: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    access: Access,
    /// Present from a start until the test ends the process or sees it end.
    process: Option<Child>,
    paused: bool,
    /// A fault was set that may end the process at any moment.
    doomed: bool,
    /// It may find at any moment that it must stop for good.
    leaving: bool,
}

impl Node {
    pub(super) fn new(number: usize, site: Arc<Site>) -> Self {
        let ip = site.new_ip();
        let state = State {
            ip,
            peer_proxy: proxy(ip, PEER_PROXY_PORT, PEER_PORT),
            grpc_proxy: proxy(ip, GRPC_PROXY_PORT, GRPC_PORT),
            binary: binary().to_owned(),
            join: Vec::new(),
            flags: Vec::new(),
            env: Vec::new(),
            access: Access::default(),
            process: None,
            paused: false,
            doomed: false,
            leaving: false,
        };
        Self { number, state: Arc::new(Mutex::new(state)), site }
    }

    /// Counts from 1 in the order that nodes were made. For the founders it is also their id.
    pub fn number(&self) -> usize {
        self.number
    }

    pub fn ip(&self) -> Ipv4Addr {
        self.state.lock().ip
    }

    pub fn grpc_address(&self) -> SocketAddr {
        (self.ip(), GRPC_PORT).into()
    }

    pub fn redis_address(&self) -> SocketAddr {
        (self.ip(), REDIS_PORT).into()
    }

    /// It is open only if the node is told to [listen](Self::open_sentinel_port) there.
    pub fn sentinel_address(&self) -> SocketAddr {
        (self.ip(), SENTINEL_PORT).into()
    }

    pub fn http_address(&self) -> SocketAddr {
        (self.ip(), HTTP_PORT).into()
    }

    /// Where the other nodes reach this one: its proxy.
    pub fn peer_address(&self) -> SocketAddr {
        (self.ip(), PEER_PROXY_PORT).into()
    }

    /// The peer port itself, behind the proxy.
    pub fn peer_listen_address(&self) -> SocketAddr {
        (self.ip(), PEER_PORT).into()
    }

    pub fn peer_proxy(&self) -> Arc<Proxy> {
        self.state.lock().peer_proxy.clone()
    }

    /// A second way in to the gRPC port, for clients whose connections are to be disturbed.
    pub fn grpc_proxy(&self) -> Arc<Proxy> {
        self.state.lock().grpc_proxy.clone()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.site.dir().join(self.to_string())
    }

    /// All that the node has printed, over all of its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    fn log_path(&self) -> PathBuf {
        self.data_dir().with_extension("log")
    }

    /// Adds flags for later starts.
    pub fn add_flags(&self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        self.state.lock().flags.extend(flags.into_iter().map(|flag| flag.as_ref().to_owned()));
    }

    /// Sets the program, such as another release, for later starts.
    pub fn set_binary(&self, binary: impl Into<PathBuf>) {
        self.state.lock().binary = binary.into();
    }

    /// Sets a variable for later starts.
    pub fn set_env(&self, name: &str, value: impl AsRef<OsStr>) {
        self.state.lock().env.push((name.into(), value.as_ref().to_owned()));
    }

    /// Sets `--join` for later starts. An empty list leaves the flag out.
    pub fn set_join(&self, peers: &[Node]) {
        let join = peers.iter().map(Node::peer_address).collect();
        self.state.lock().join = join;
    }

    /// Tells the harness how to get into a node that was given TLS or tokens.
    pub fn set_access(&self, access: Access) {
        self.state.lock().access = access;
    }

    pub(super) fn access(&self) -> Access {
        self.state.lock().access.clone()
    }

    /// Gives a stopped node another IP address.
    pub fn relocate(&self) {
        let mut state = self.state.lock();
        assert!(state.process.is_none(), "{self} is running");
        state.ip = self.site.new_ip();
        state.peer_proxy = proxy(state.ip, PEER_PROXY_PORT, PEER_PORT);
        state.grpc_proxy = proxy(state.ip, GRPC_PROXY_PORT, GRPC_PORT);
    }

    /// The command that starts this node. Its settings are variables, so any flag overrides them.
    pub fn serve_command(&self) -> Command {
        let mut command = command(self.state.lock().binary.clone());
        command.arg("serve").env("NXKV_DATA_DIR", self.data_dir());
        command.env("NXKV_LISTEN", self.grpc_address().to_string());
        command.env("NXKV_REDIS_LISTEN", self.redis_address().to_string());
        command.env("NXKV_PEER_LISTEN", self.peer_listen_address().to_string());
        command.env("NXKV_HTTP_LISTEN", self.http_address().to_string());
        let state = self.state.lock();
        if !state.join.is_empty() {
            let join: Vec<_> = state.join.iter().map(SocketAddr::to_string).collect();
            command.env("NXKV_JOIN", join.join(","));
        }
        command.args(&state.flags).envs(state.env.iter().cloned());
        command
    }

    /// Starts the process, and returns at once.
    pub fn spawn(&self) {
        let log = File::options().create(true).append(true).open(self.log_path());
        let log = log.expect("the log can be opened");
        let mut command = self.serve_command();
        self.spawn_as(command.stdout(log.try_clone().expect("the log can be shared")).stderr(log));
    }

    /// As [`Self::spawn`], with a [`Self::serve_command`] whose output the test has directed.
    pub fn spawn_as(&self, command: &mut Command) {
        let mut state = self.state.lock();
        assert!(state.process.is_none(), "{self} is running");
        state.process = Some(command.spawn().expect("setpriv, of util-linux, is installed"));
        state.peer_proxy.open();
        state.grpc_proxy.open();
    }

    /// Starts the process and waits until it answers, which needs no quorum.
    pub async fn start(&self) {
        self.spawn();
        self.answering().await;
    }

    pub(super) async fn answering(&self) {
        eventually(&format!("{self} to answer"), async || {
            self.assert_alive();
            self.describe().await.is_some()
        })
        .await;
    }

    /// Sends SIGKILL, if the node is running, and waits for the process to go.
    pub fn kill(&self) {
        self.assert_alive();
        self.end();
    }

    pub(super) fn end(&self) {
        if let Some(process) = &mut self.state.lock().process {
            process.start_kill().ok();
        }
        while self.is_running() && self.try_exited().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Sends SIGTERM, and waits for the node to exit with success.
    pub async fn stop(&self) {
        self.signal(Signal::SIGTERM);
        let status = self.exited().await;
        assert!(status.success(), "{self} stopped with {status}");
    }

    /// Allows the present process to exit by itself.
    pub fn doom(&self) {
        self.state.lock().doomed = true;
    }

    /// Allows the node to stop for good, as one that is removed does. [`Cluster::start_all`] then
    /// leaves it alone.
    ///
    /// [`Cluster::start_all`]: super::cluster::Cluster::start_all
    pub fn let_leave(&self) {
        self.state.lock().leaving = true;
    }

    pub fn is_leaving(&self) -> bool {
        self.state.lock().leaving
    }

    /// Waits for the node to exit by itself, which then does not fail the test.
    pub async fn exited(&self) -> ExitStatus {
        eventually_some(&format!("{self} to exit"), async || self.try_exited()).await
    }

    /// As [`Self::exited`], without waiting.
    pub fn try_exited(&self) -> Option<ExitStatus> {
        let status = self.exit_status()?;
        let mut state = self.state.lock();
        state.process = None;
        state.paused = false;
        state.doomed = false;
        state.peer_proxy.close();
        state.grpc_proxy.close();
        Some(status)
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.state.lock().process.as_mut()?.try_wait().expect("the node can be waited for")
    }

    /// Freezes the process with SIGSTOP, and returns once all of its threads have stopped.
    pub fn pause(&self) {
        let pid = self.pid();
        self.signal(Signal::SIGSTOP);
        let stopped = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
        waitid(Id::Pid(pid), stopped).expect("the node can be waited for");
        self.state.lock().paused = true;
    }

    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
        self.state.lock().paused = false;
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).expect("the node can be signalled");
    }

    pub fn pid(&self) -> Pid {
        self.assert_alive();
        let pid = self.state.lock().process.as_ref().and_then(Child::id);
        Pid::from_raw(pid.unwrap_or_else(|| panic!("{self} is not running")).cast_signed())
    }

    /// Kills the node and deletes its data directory.
    pub fn wipe(&self) {
        self.kill();
        fs::remove_dir_all(self.data_dir()).expect("the data directory can be removed");
    }

    /// Runs `nxkv restore`, to make this node's directory that of a new cluster of one.
    pub async fn restore(&self, source: &Path) -> Finished {
        let mut command = nxkv();
        command.arg("restore").arg(source).arg("--data-dir").arg(self.data_dir());
        run(command.arg("--peer-listen").arg(self.peer_listen_address().to_string())).await
    }

    pub fn resident_mib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("it runs");
        let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
        kib.and_then(|kib| kib.trim().parse::<u64>().ok()).expect("Linux tells the size") / 1024
    }

    /// Whether the node was started and has not been ended since.
    pub fn is_running(&self) -> bool {
        self.state.lock().process.is_some()
    }

    pub fn is_paused(&self) -> bool {
        self.state.lock().paused
    }

    pub fn is_doomed(&self) -> bool {
        self.state.lock().doomed
    }

    /// Panics if the node has exited unasked.
    pub fn assert_alive(&self) {
        if let Some(complaint) = self.unasked_exit() {
            panic!("{complaint}");
        }
    }

    pub(super) fn unasked_exit(&self) -> Option<String> {
        let status = self.exit_status().filter(|_| !self.is_doomed() && !self.is_leaving())?;
        Some(format!("{self} ended by itself, with {status}"))
    }
}

fn proxy(ip: Ipv4Addr, port: u16, target_port: u16) -> Arc<Proxy> {
    Arc::new(Proxy::new((ip, port).into(), (ip, target_port).into()))
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node{}", self.number)
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
