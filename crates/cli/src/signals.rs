//! Signals that this process's caller chose to ignore, as `nohup` does, stay ignored.

use std::{io, mem::MaybeUninit, ptr, task::Poll};

use nix::{
    libc,
    sys::signal::Signal::{self, SIGHUP, SIGINT, SIGTERM},
};
use tokio::signal::unix::{SignalKind, signal};

/// Catches the signals that ask a command to end, for one that has to clean up first. The future
/// gives the first to arrive.
pub fn interruption() -> io::Result<impl Future<Output = Signal>> {
    let mut listeners = Vec::new();
    for wanted in [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&it| !is_ignored(it)) {
        listeners.push((wanted, signal(SignalKind::from_raw(wanted as i32))?));
    }
    Ok(std::future::poll_fn(move |context| {
        for (wanted, listener) in &mut listeners {
            if listener.poll_recv(context).is_ready() {
                return Poll::Ready(*wanted);
            }
        }
        Poll::Pending
    }))
}

#[expect(unsafe_code, reason = "no safe wrapper reads a disposition without changing it")]
pub fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with a null new action the call only writes `action`, for which zeroes are valid too.
    unsafe {
        libc::sigaction(signal as i32, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
