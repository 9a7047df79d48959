//! The rare paths, and a count of how often a run took each. A long run fails if one was never taken.
//!
//! The node has no counters for this. A path shows in its log, in an error that a client is given, in
//! what an entry did, or in what the node asks of its machine.

use std::collections::BTreeMap;

use parking_lot::Mutex;

static COUNTS: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

/// Defines [`RarePath`]. Those with a text are taken wherever a log line or an error holds it.
macro_rules! paths {
    ($($path:ident $(= $text:literal)?,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum RarePath { $($path,)* }
        const ALL: &[RarePath] = &[$(RarePath::$path,)*];
        const TEXTS: &[(RarePath, &str)] = &[$($((RarePath::$path, $text),)?)*];
    };
}

paths! {
    SnapshotSent = "sending a snapshot to",
    SnapshotInstalled = "installing a snapshot",
    FollowerTooSlowForTheLog = "is too far behind for the log",
    LogTruncated = "truncating the log",
    LogReplayed = "replayed the log",
    TornWriteDropped = "dropping a torn log write",
    UnsyncedChangeLost,
    PageWritten,
    PageRead,
    PageRemoved,

    DeadLeaderReplacedAtOnce = "a majority finds the port",
    NodeCutOff = "this node is cut off",
    NodeAdded,
    RemovedNodeStopped = "it was removed from its cluster",
    SupersededNodeStopped = "its cluster is superseded",
    LevelRose = "so the cluster rises to it",
    RestoredFromBackup,
    RestoredFromSurvivor,

    BatchAppliedAgain,
    BatchVoided,
    BatchOfEvictedSession,
    WriteForgottenWithItsSession = "this node's session was evicted",
    ClientSessionEvicted,
    LateRequestRefused = "lay at this node past its wait limit",
    GuardFailed,
    DeferredByReservation,
    ScriptEvicted,
    CursorEvicted,
    StoreFull,
    ScriptRefusedHalfway,
    CollectionSpilled,
    LockHandedToWaiter,
    WaitersOrdered,
    WaiterLostItsLease,
    ExpiryAcrossElection,
    WatchHistoryLost,
    SubscribersDisconnected = "disconnected subscribers",
}

impl RarePath {
    pub fn take(self) {
        count(self.label(), 1);
    }

    pub fn labels() -> impl Iterator<Item = String> {
        ALL.iter().map(|path| path.label())
    }

    fn label(self) -> String {
        format!("path {self:?}")
    }
}

pub fn find_in(text: &str) {
    TEXTS.iter().filter(|(_, sign)| text.contains(sign)).for_each(|(path, _)| path.take());
}

/// Adds to one of the figures that a run prints.
pub fn count(name: impl Into<String>, more: u64) {
    *COUNTS.lock().entry(name.into()).or_default() += more;
}

pub fn counts() -> BTreeMap<String, u64> {
    COUNTS.lock().clone()
}
