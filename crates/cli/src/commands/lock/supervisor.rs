//! The process between `nxkv lock` and its command, which can stop all that the command started.
//!
//! A process group would be simpler, but a command in a group of its own cannot read the terminal,
//! and its children can leave the group. So everything stays in the caller's group, and on Linux the
//! supervisor adopts orphans: whatever the command starts remains its descendant. Being a second process,
//! it can also clean up after an `nxkv lock` that was killed. It takes its orders as signals.
//!
//! As under `flock`, the command inherits the caller's blocked and ignored signals, except that SIGCHLD
//! is never ignored. The supervisor needs its orders whatever the caller did with those signals, and
//! catching one would undo its being ignored. So the supervisor starts with its orders blocked, starts the
//! command with the caller's mask, and only then catches them.

use std::{
    env,
    ffi::OsString,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{self, Command, ExitStatus},
    sync::Arc,
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    libc,
    sys::signal::{SigSet, SigmaskHow, Signal, kill},
    unistd::{Pid, getpgid, getpgrp, getpid, getppid},
};
use signal_hook::iterator::{SignalsInfo, exfiltrator::WithOrigin};

use super::{descendants, signals};
use crate::{
    connect::{ADMIN_TOKEN_VARIABLE, TOKEN_VARIABLE},
    exit::Exit,
    limits::{ORPHAN_GRACE, SUPERVISOR_POLL_INTERVAL},
    print,
};

pub const NAME: &str = "__supervisor";
const TERMINATE_ALL: Signal = Signal::SIGVTALRM;
const KILL_ALL: Signal = Signal::SIGALRM;
const ORDERS: [Signal; 2] = [TERMINATE_ALL, KILL_ALL];

/// The supervisor, as `nxkv lock` sees it.
pub struct Supervisor(tokio::process::Child);

impl Supervisor {
    pub fn start(command: &[OsString], fencing_token: u64) -> Result<Self> {
        // This name still works if an upgrade replaced the file during the wait.
        let linux = cfg!(target_os = "linux");
        let nxkv = if linux { "/proc/self/exe".into() } else { env::current_exe()? };
        let mut supervisor = tokio::process::Command::new(&nxkv);
        supervisor.arg0("nxkv");
        supervisor.env("NXKV_FENCING_TOKEN", fencing_token.to_string());
        supervisor.env_remove(TOKEN_VARIABLE).env_remove(ADMIN_TOKEN_VARIABLE);

        // While SIGCHLD is ignored, the kernel throws away the exit status of children.
        signal_hook::flag::register(Signal::SIGCHLD as i32, Arc::default())?;
        let mut mask = SigSet::from_iter(ORDERS).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let added = ORDERS.iter().filter(|&&order| !mask.contains(order));
        supervisor.args([NAME, &process::id().to_string()]).args(added.map(|order| order.as_str()));
        let spawned = supervisor.arg("--").args(command).spawn();
        mask.remove(Signal::SIGCHLD);
        mask.thread_set_mask()?;
        Ok(Self(spawned.with_context(|| format!("cannot run {}", nxkv.display()))?))
    }

    /// The command's exit code, once the supervisor has finished.
    pub async fn wait(&mut self) -> Result<Exit> {
        Ok(exit_of(self.0.wait().await?))
    }

    pub fn pass_on(&self, signal: Signal) {
        // There is no id once the process has been waited for, so this cannot hit another.
        if let Some(pid) = self.0.id() {
            let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
        }
    }

    pub fn terminate_all(&self) {
        self.pass_on(TERMINATE_ALL);
    }

    pub fn kill_all(&self) {
        self.pass_on(KILL_ALL);
        self.pass_on(Signal::SIGCONT);
    }
}

#[derive(clap::Args)]
pub struct Args {
    holder: i32,
    /// The signals that are blocked for the supervisor, and not by the caller of `nxkv lock`.
    added_to_mask: Vec<Signal>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub fn run(Args { holder, added_to_mask, command }: Args) -> Result<Exit> {
    let mut signals = signals::catch(&[Signal::SIGCHLD])?;
    let mut child = Command::new(&command[0]);
    child.args(&command[1..]);
    prepare(&mut child, SigSet::from_iter(added_to_mask))?;
    ensure!(getppid().as_raw() == holder, "nxkv lock ended before its command began");
    let child = child.spawn().with_context(|| format!("cannot run {}", command[0].display()))?;
    let child = Pid::from_raw(child.id().cast_signed());
    ORDERS.iter().try_for_each(|&order| signals.add_signal(order as i32))?;
    (SigSet::from_iter(ORDERS) | Signal::SIGCHLD).thread_unblock()?;

    let (mut was_told_to_end, mut sent_sigterm) = (false, false);
    loop {
        for origin in signals.wait() {
            match Signal::try_from(origin.signal)? {
                Signal::SIGCHLD => {}
                KILL_ALL => return kill_all(),
                TERMINATE_ALL => {
                    signal_all(Signal::SIGTERM)?;
                    (was_told_to_end, sent_sigterm) = (true, true);
                }
                signal => {
                    was_told_to_end |= !matches!(signal, Signal::SIGUSR1 | Signal::SIGUSR2);
                    // What was sent to the whole group has reached the command already, unless it has
                    // left the group, as `timeout` does.
                    let has_missed_it = match origin.process {
                        Some(sender) => sender.pid == holder,
                        None => getpgid(Some(child)) != Ok(getpgrp()),
                    };
                    if has_missed_it {
                        let _ = kill(child, signal);
                    }
                }
            }
        }
        let Some((_, status)) = reap().find(|&(pid, _)| pid == child) else { continue };
        // A command that ends by itself may leave a daemon behind on purpose.
        if status.code().is_some() && !was_told_to_end {
            return Ok(exit_of(status));
        }
        if !sent_sigterm {
            signal_all(Signal::SIGTERM)?;
        }
        await_orphans(&mut signals)?;
        return Ok(exit_of(status));
    }
}

fn exit_of(status: ExitStatus) -> Exit {
    status.signal().map_or(Exit(status.code().unwrap_or(0) as u8), Exit::signalled)
}

/// Has the command start with the signals in `unblock` unblocked. On Linux it also has the holder's
/// death order the supervisor to kill all, and the supervisor's death kill the command.
#[expect(unsafe_code, reason = "a command's mask and death signal are set between fork and exec")]
fn prepare(command: &mut Command, unblock: SigSet) -> Result<()> {
    #[cfg(target_os = "linux")]
    {
        nix::sys::prctl::set_child_subreaper(true)?;
        nix::sys::prctl::set_pdeathsig(KILL_ALL)?;
    }
    let supervisor = getpid();
    let in_child = move || {
        unblock.thread_unblock()?;
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        if getppid() == supervisor { Ok(()) } else { Err(Errno::ESRCH.into()) }
    };
    // SAFETY: `in_child` makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(in_child) };
    Ok(())
}

/// Collects the children that have ended.
#[expect(
    unsafe_code,
    reason = "nix reaps a child that a real-time signal ended, and loses its status"
)]
fn reap() -> impl Iterator<Item = (Pid, ExitStatus)> {
    std::iter::from_fn(|| {
        let mut status = 0;
        // SAFETY: the call writes only `status`.
        let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
        (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))
    })
}

/// Returns whether there was any process that this one may signal.
fn signal_all(signal: impl Into<Option<Signal>> + Copy) -> Result<bool> {
    let descendants = descendants::list().context("cannot list the command's processes")?;
    Ok(descendants.into_iter().filter(|&pid| kill(pid, signal).is_ok()).count() > 0)
}

fn await_orphans(signals: &mut SignalsInfo<WithOrigin>) -> Result<()> {
    let deadline = Instant::now() + ORPHAN_GRACE;
    while Instant::now() < deadline && !signals.pending().any(|it| it.signal == KILL_ALL as i32) {
        reap().for_each(drop);
        if !signal_all(None)? {
            break;
        }
        thread::sleep(SUPERVISOR_POLL_INTERVAL);
    }
    kill_all().map(drop)
}

/// Goes round until none is left, as a process can fork between being listed and being killed.
fn kill_all() -> Result<Exit> {
    while signal_all(Signal::SIGKILL)? {
        thread::sleep(SUPERVISOR_POLL_INTERVAL);
        reap().for_each(drop);
    }
    reap().for_each(drop);
    for pid in descendants::list()? {
        print::note(format_args!("process {pid} runs on without the lock: it is another user's"));
    }
    Ok(Exit::signalled(Signal::SIGKILL as i32))
}
