//! Waiting for conditions. The only time limit is one that a working system never meets.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long anything may take before it counts as stuck, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Awaits `future`, and panics if it is stuck. `what` completes "timed out waiting for".
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// Polls until `holds` is true.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually_some(what, async || holds().await.then_some(())).await;
}

/// Polls until `probe` finds something, and returns that.
pub async fn eventually_some<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => sleep(POLL_INTERVAL).await,
            }
        }
    })
    .await
}
