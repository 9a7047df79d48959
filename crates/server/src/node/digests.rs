//! Digests of the whole state at a checkpoint, for comparing replicas. They are taken by reading every
//! record, so they cover what is really stored.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use nxkv_proto::peer::DigestResponse;
use nxkv_store::{Frozen, Threads};
use tokio::{sync::watch, time::timeout};
use xxhash_rust::xxh3::Xxh3;

use crate::{error::Error, limits::CHECKPOINT_WAIT};

/// How many are kept. Older ones are abandoned, which also keeps a replay of the log from reading the
/// state many times.
const DIGESTS_MAX: usize = 2;

type Digest = watch::Receiver<Option<DigestResponse>>;

/// The digests of the latest checkpoints. A checkpoint is named by the random number in its entry.
#[derive(Default)]
pub struct Digests {
    kept: watch::Sender<VecDeque<(u64, Digest)>>,
    /// Each digest under way holds a clone, by which [`Self::progress`] knows that there is one.
    records_read: Arc<AtomicU64>,
}

impl Digests {
    /// Starts to read `records`, the state as of the entry at `index`, on another thread.
    pub fn start(&self, threads: &Threads, name: u64, index: u64, records: Frozen) {
        let (finished, digest) = watch::channel(None);
        self.kept.send_modify(|kept| {
            kept.push_front((name, digest));
            kept.truncate(DIGESTS_MAX);
        });
        let records_read = self.records_read.clone();
        let hashing = threads.blocking(move || {
            let mut hash = Xxh3::new();
            for (key, value) in records {
                if finished.is_closed() {
                    return None;
                }
                records_read.fetch_add(1, Relaxed);
                for part in [key, value] {
                    hash.update(&(part.len() as u64).to_be_bytes());
                    hash.update(&part);
                }
            }
            finished.send(Some(DigestResponse { index, digest: hash.digest() })).ok()
        });
        // It is waited for through `kept`.
        drop(hashing);
    }

    /// The records read for all digests so far, if any is under way.
    pub fn progress(&self) -> Option<u64> {
        (Arc::strong_count(&self.records_read) > 1).then(|| self.records_read.load(Relaxed))
    }

    /// Waits until the checkpoint with this name has been applied, and its digest taken.
    pub async fn digest(&self, name: u64) -> Result<DigestResponse, Error> {
        let find = |kept: &VecDeque<(u64, Digest)>| {
            kept.iter().find(|(kept, _)| *kept == name).map(|(_, digest)| digest.clone())
        };
        let mut kept = self.kept.subscribe();
        let reached = timeout(CHECKPOINT_WAIT, kept.wait_for(|kept| find(kept).is_some())).await;
        let digest = reached.ok().and_then(|kept| find(&*kept.ok()?));
        let mut digest = digest.ok_or_else(|| {
            Error::unavailable(
                "it has not applied the checkpoint: it is behind, or a snapshot skipped it",
            )
        })?;
        let taken = digest.wait_for(Option::is_some).await.ok().and_then(|digest| *digest);
        taken.ok_or_else(|| Error::unavailable("it failed to read its state; see its log"))
    }
}
