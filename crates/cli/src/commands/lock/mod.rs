//! `nxkv lock`: flock for a cluster.
//!
//! This process holds the lock, and a [`supervisor`] process runs the command. Counted in TTLs from the
//! last renewal that was confirmed:
//!
//! | | |
//! |---|---|
//! | 0.25 | the next renewal is sent |
//! | 0.7 | the command and its children get SIGTERM |
//! | 0.9 | they get SIGKILL |
//! | 1 | the earliest that another can take the lock |

mod descendants;
mod signals;
pub mod supervisor;

use std::{ffi::OsString, pin::pin, process, time::Duration};

use anyhow::Result;
use nix::sys::signal::Signal;
use nxkv_client::{HeldLock, Lock, LockGuard, Loss};
use serde_json::json;
use tokio::time::{sleep, timeout};

use self::supervisor::Supervisor;
use crate::{
    connect::Options,
    exit::Exit,
    input::{self, Word},
    limits::{GONE_GRACE_MAX, GRACE_MAX, WAITING_NOTE_DELAY},
    print::{self, text::escaped},
};

/// Run a command while holding a lock, and exit with its code
///
/// The command finds its fencing token in NXKV_FENCING_TOKEN. If the lock cannot be renewed, the
/// command and its children are stopped before another can take it, and the exit code is 4.
#[derive(clap::Args)]
pub struct Args {
    /// The lock's key
    name: Word,
    /// How soon the lock is free again if this process dies
    #[arg(long, env = "NXKV_LOCK_TTL", value_name = "DURATION", value_parser = input::duration)]
    #[arg(default_value = "10s")]
    ttl: Duration,
    /// Give up if the lock is still busy after this long; 0 tries once [default: no limit]
    #[arg(long, env = "NXKV_LOCK_WAIT", value_name = "DURATION", value_parser = input::duration)]
    wait: Option<Duration>,
    /// The exit code for giving up, to tell that from a command that exits with 1
    #[arg(short = 'E', long, env = "NXKV_LOCK_CONFLICT_EXIT_CODE", value_name = "N")]
    #[arg(default_value_t = Exit::NO.0)]
    conflict_exit_code: u8,
    /// What others see as the holder [default: HOST:PID]
    #[arg(long, env = "NXKV_LOCK_LABEL", value_name = "TEXT")]
    label: Option<String>,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<Exit> {
    let name = escaped(args.name.as_ref());
    let label = match args.label {
        Some(label) => label,
        None => format!("{}:{}", nix::unistd::gethostname()?.display(), process::id()),
    };
    let lock = args.options.client()?.lock(&args.name, args.ttl).label(label);
    // Until the lock is held, a signal just ends this process, and with it the place in line.
    let guard = match acquire(&lock, args.wait, &name).await? {
        Ok(guard) => guard,
        Err(holder) => {
            let remark = format!("{name} is held by {}", escaped(&holder.owner));
            let json = json!({"acquired": false, "holder": print::json::lock(&holder)});
            args.options.printer().refusal(remark, json)?;
            return Ok(Exit(args.conflict_exit_code));
        }
    };

    let ended = supervise(&guard, &args.command, args.ttl, &name).await;
    // A lock that could not be renewed is not worth waiting to release.
    if !matches!(ended, Ok(Ended::Lost)) || guard.time_left().is_ok() {
        match guard.release().await {
            Ok(true) => {}
            Ok(false) => {
                print::note(format_args!("{name} was lost before the command ended"));
                return Ok(Exit::UNKNOWN);
            }
            Err(error) => print::note(format_args!("{name} is left to expire: {error}")),
        }
    }
    match ended? {
        Ended::Lost => Ok(Exit::UNKNOWN),
        Ended::Exited(exit) => Ok(exit),
        Ended::Interrupted => {
            // A shell leaves its loop on Ctrl-C only if the command died of the signal.
            signal_hook::low_level::emulate_default_handler(Signal::SIGINT as i32)?;
            Ok(Exit::signalled(Signal::SIGINT as i32))
        }
    }
}

async fn acquire(
    lock: &Lock,
    wait: Option<Duration>,
    name: &str,
) -> Result<Result<LockGuard, HeldLock>> {
    let mut acquiring = pin!(lock.try_acquire(wait.unwrap_or(Duration::MAX)));
    if let Ok(acquired) = timeout(WAITING_NOTE_DELAY, &mut acquiring).await {
        return Ok(acquired?);
    }
    print::note_to_terminal(format_args!("waiting for {name}"));
    Ok(acquiring.await?)
}

enum Ended {
    Exited(Exit),
    /// By Ctrl-C.
    Interrupted,
    Lost,
}

async fn supervise(
    guard: &LockGuard,
    command: &[OsString],
    ttl: Duration,
    name: &str,
) -> Result<Ended> {
    let mut signals = signals::listen()?;
    let mut supervisor = Supervisor::start(command, guard.token())?;
    let grace = GRACE_MAX.min(ttl / 5);
    let mut lost = pin!(guard.lost_within(grace));
    let mut interrupted = false;
    let loss = loop {
        tokio::select! {
            biased;
            exit = supervisor.wait() => {
                let exit = exit?;
                let interrupted = interrupted && exit == Exit::signalled(Signal::SIGINT as i32);
                return Ok(if interrupted { Ended::Interrupted } else { Ended::Exited(exit) });
            }
            loss = &mut lost => break loss,
            Some(caught) = signals.recv() => {
                // The terminal has signalled the command itself.
                if caught.from_keyboard {
                    interrupted = true;
                } else {
                    supervisor.pass_on(caught.signal);
                }
            }
        }
    };

    supervisor.terminate_all();
    let grace = match guard.time_left() {
        Ok(left) => grace.min(left),
        Err(Loss::Gone) => grace.min(GONE_GRACE_MAX),
        Err(_) => Duration::ZERO,
    };
    tokio::select! {
        _ = supervisor.wait() => {}
        () = sleep(grace) => supervisor.kill_all(),
    }
    supervisor.wait().await?;
    // Only now, as a full pipe could block it.
    print::note(format_args!("lost {name}, as {loss}"));
    Ok(Ended::Lost)
}
