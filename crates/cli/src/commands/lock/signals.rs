//! The signals that `nxkv lock` passes on, and who sent each.

use std::{io, mem::MaybeUninit, ptr, thread};

use nix::{
    libc,
    sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2},
};
use signal_hook::iterator::{SignalsInfo, exfiltrator::WithOrigin};
use tokio::sync::mpsc;

const PASSED_ON: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

pub struct Caught {
    pub signal: Signal,
    /// A terminal signals every process of the job, so the command has this one already.
    pub from_keyboard: bool,
}

/// Catches the signals that are passed on, and `more`. Under nohup SIGHUP stays ignored.
pub fn catch(more: &[Signal]) -> io::Result<SignalsInfo<WithOrigin>> {
    let wanted = PASSED_ON.iter().filter(|&&signal| signal != SIGHUP || !is_ignored(signal));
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

#[expect(unsafe_code, reason = "no safe wrapper reads a disposition without changing it")]
fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with a null new action the call only writes `action`, for which zeroes are valid too.
    unsafe {
        libc::sigaction(signal as i32, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
