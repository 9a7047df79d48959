//! What signals do to a node. Left alone, each of these would end it without a line in its log.

use std::{io, sync::Arc, thread};

use nix::sys::signal::{
    SigSet,
    Signal::{self, *},
};
use nxkv_server::FATAL;
use signal_hook::{iterator::Signals, low_level::emulate_default_handler};
use tokio::sync::{Notify, oneshot};
use tracing::{error, info, warn};

use crate::signals::is_ignored;

const STOP: [Signal; 2] = [SIGTERM, SIGINT];
/// These ask for an end at once, with a core file if the limits allow one.
const END: [Signal; 2] = [SIGQUIT, SIGXCPU];
/// With SIGXFSZ caught, the write that passed the limit fails, and its error names the file.
const IGNORE: [Signal; 6] = [SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGIO, SIGXFSZ];

/// Returns a future that completes when a signal asks for a clean stop. SIGHUP notifies `reload`.
pub fn listen(reload: Arc<Notify>) -> io::Result<impl Future<Output = ()>> {
    let end = END.into_iter().filter(|&signal| !is_ignored(signal));
    let caught: SigSet = STOP.into_iter().chain([SIGHUP]).chain(IGNORE).chain(end).collect();
    let mut signals = Signals::new(caught.iter().map(|signal| signal as i32))?;
    // A node must be able to stop even if its starter had these blocked.
    caught.thread_unblock()?;

    let (stop, stopped) = oneshot::channel();
    let mut stop = Some(stop);
    // On a thread of its own, so that SIGQUIT also ends a node whose runtime is stuck.
    thread::Builder::new().name("nxkv-signals".into()).spawn(move || {
        for signal in signals.forever().filter_map(|number| Signal::try_from(number).ok()) {
            if STOP.contains(&signal) {
                info!("got {signal}");
                stop.take().map(|stop| stop.send(()));
            } else if END.contains(&signal) {
                error!(target: FATAL, "got {signal}, and ends at once");
                emulate_default_handler(signal as i32).ok();
            } else if signal == SIGHUP {
                info!("got {signal}, and goes on: it reads its certificates and tokens again");
                reload.notify_one();
            } else {
                warn!(
                    "got {signal}, and goes on: SIGHUP reloads a node's files, and SIGTERM stops it"
                );
            }
        }
    })?;
    Ok(async { stopped.await.unwrap_or(()) })
}
