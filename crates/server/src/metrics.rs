//! What a node counts. Every label is one of a fixed set, never a user's text.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use prometheus_client::{
    encoding::{EncodeLabelSet, text},
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::ConstGauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

use crate::{
    activity::{Protocol, Traffic},
    error::Effect,
};

/// Counted by whatever writes the log, which belongs to the process and starts before the node.
pub static LOG_LINES_DROPPED: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct CommandLabels {
    protocol: &'static str,
    command: &'static str,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct FailureLabels {
    outcome: &'static str,
}

/// The counters and histograms. Gauges are not kept: they are read from the node for each scrape.
pub struct Metrics {
    requests: Family<CommandLabels, Histogram, fn() -> Histogram>,
    unavailable: Family<FailureLabels, Counter>,
    /// The same requests and failures, in a form that the node can read back.
    pub traffic: Arc<Traffic>,
    pub leader_changes: Counter,
    pub transactions_applied: Counter,
    pub expired_keys: Counter,
    pub snapshots: Counter,
    pub messages_published: Counter,
    pub subscribers_disconnected: Counter,
    pub batch_transactions: Histogram,
    pub fsync_seconds: Histogram,
    pub fsync_bytes: Histogram,
}

/// A name, a description and a value.
pub type Reading = (&'static str, &'static str, u64);

fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.000_125, 2.0, 16))
}

impl Metrics {
    pub fn new() -> Self {
        let metrics = Self {
            requests: Family::new_with_constructor(seconds),
            unavailable: Family::default(),
            traffic: Arc::default(),
            leader_changes: Counter::default(),
            transactions_applied: Counter::default(),
            expired_keys: Counter::default(),
            snapshots: Counter::default(),
            messages_published: Counter::default(),
            subscribers_disconnected: Counter::default(),
            batch_transactions: Histogram::new(exponential_buckets(1.0, 2.0, 12)),
            fsync_seconds: seconds(),
            fsync_bytes: Histogram::new(exponential_buckets(256.0, 4.0, 9)),
        };
        // A rate over a counter that appears only with its first failure would miss that one.
        for outcome in [Effect::NotApplied, Effect::Unknown].map(Effect::name) {
            metrics.unavailable.get_or_create(&FailureLabels { outcome }).inc_by(0);
        }
        metrics
    }

    pub fn request(&self, protocol: Protocol, command: &'static str, took: Duration) {
        self.traffic.answered(protocol, Some(took));
        self.observe(protocol, command, took);
    }

    /// For a request that asked to wait for a lock or an element. Its time says nothing of the node's speed.
    pub fn waiting_request(&self, protocol: Protocol, command: &'static str, took: Duration) {
        self.traffic.answered(protocol, None);
        self.observe(protocol, command, took);
    }

    fn observe(&self, protocol: Protocol, command: &'static str, took: Duration) {
        self.requests
            .get_or_create(&CommandLabels { protocol: protocol.name(), command })
            .observe(took.as_secs_f64());
    }

    /// Counts a request that failed for want of a leader, a quorum or room in the queue.
    pub fn unavailable(&self, effect: Effect) {
        self.traffic.failed();
        self.unavailable.get_or_create(&FailureLabels { outcome: effect.name() }).inc();
    }

    /// The OpenMetrics text, with the gauges and the counters of other parts as they are now.
    pub fn render(&self, gauges: &[Reading], counters: &[Reading]) -> String {
        let mut registry = Registry::with_prefix("nxkv");
        let help = "Time to answer a request";
        registry.register_with_unit("request", help, Unit::Seconds, self.requests.clone());
        let help = "Requests that failed for want of a leader, a quorum or room in the queue";
        registry.register("unavailable", help, self.unavailable.clone());
        for (name, help, counter) in [
            ("leader_changes", "New leaders seen", &self.leader_changes),
            (
                "transactions_applied",
                "Transactions applied from the log",
                &self.transactions_applied,
            ),
            ("expired_keys", "Keys whose TTL ran out", &self.expired_keys),
            ("messages_published", "Messages applied from the log", &self.messages_published),
            (
                "subscribers_disconnected",
                "Subscribers that would have missed a message",
                &self.subscribers_disconnected,
            ),
            ("snapshots", "Snapshots taken to compact the log", &self.snapshots),
        ] {
            registry.register(name, help, counter.clone());
        }
        let help = "Log lines that standard error did not take";
        let dropped = ConstCounter::new(LOG_LINES_DROPPED.load(Relaxed));
        registry.register("log_lines_dropped", help, dropped);
        for (name, help, histogram) in [
            ("batch_transactions", "Transactions in each batch sent", &self.batch_transactions),
            ("fsync_seconds", "Time to write and sync the log", &self.fsync_seconds),
            ("fsync_bytes", "Bytes in each sync of the log", &self.fsync_bytes),
        ] {
            registry.register(name, help, histogram.clone());
        }
        for &(name, help, value) in gauges {
            registry.register(name, help, ConstGauge::new(value));
        }
        for &(name, help, value) in counters {
            registry.register(name, help, ConstCounter::new(value));
        }
        let mut page = String::new();
        text::encode(&mut page, &registry).expect("a string takes any text");
        page
    }
}
