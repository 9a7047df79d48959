//! The signals that `nxkv lock` passes on, and who sent each.

use std::{io, thread};

use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::{SignalsInfo, exfiltrator::WithOrigin};
use tokio::sync::mpsc;

use crate::signals::is_ignored;

const PASSED_ON: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

pub struct Caught {
    pub signal: Signal,
    /// A terminal signals every process of the job, so the command has this one already.
    pub from_keyboard: bool,
}

/// Catches the signals that are passed on, and `more`. One that the caller ignores or blocks stays
/// so, for this process and for the command.
pub fn catch(more: &[Signal]) -> io::Result<SignalsInfo<WithOrigin>> {
    let wanted = PASSED_ON.iter().filter(|&&signal| !is_ignored(signal));
    SignalsInfo::new(wanted.chain(more).map(|&signal| signal as i32))
}

/// As [`catch`], for async code.
pub fn listen() -> io::Result<mpsc::Receiver<Caught>> {
    let mut signals = catch(&[])?;
    let (sender, receiver) = mpsc::channel(PASSED_ON.len());
    thread::spawn(move || {
        for origin in &mut signals {
            let Ok(signal) = Signal::try_from(origin.signal) else { continue };
            let from_keyboard = origin.process.is_none() && matches!(signal, SIGINT | SIGQUIT);
            // Once the command has ended, signals are swallowed so that the release can finish.
            let _ = sender.blocking_send(Caught { signal, from_keyboard });
        }
    });
    Ok(receiver)
}
