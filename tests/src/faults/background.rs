//! What the nodes' metrics show of their work on the state in the background.

use std::collections::{BTreeMap, HashMap};

use nix::unistd::Pid;

use crate::{Cluster, eventually};

const STEPS: [(&str, &str); 4] = [
    ("seals", "nxkv_state_seals_total"),
    ("moves to sled", "nxkv_state_moves_total"),
    ("merges", "nxkv_state_merges_total"),
    ("pages removed", "nxkv_state_removed_pages_total"),
];

/// Each process counts from 0. What one does between the last look and its end is missed.
#[derive(Default)]
pub struct Background(HashMap<(&'static str, Pid), usize>);

impl Background {
    /// The cluster must have been healed.
    pub async fn look(&mut self, cluster: &Cluster) {
        for node in cluster.running() {
            for (step, metric) in STEPS {
                self.0.insert((step, node.pid()), node.metric(metric).await as usize);
            }
        }
    }

    /// Panics unless every step has been taken, or soon is.
    pub async fn demand_every_step(&mut self, cluster: &Cluster) {
        for (step, _) in STEPS {
            eventually(&format!("the metrics to show {step}"), async || {
                self.look(cluster).await;
                self.sums()[step] > 0
            })
            .await;
        }
    }

    pub fn sums(&self) -> BTreeMap<&'static str, usize> {
        let mut sums = BTreeMap::new();
        self.0.iter().for_each(|((step, _), count)| *sums.entry(*step).or_default() += count);
        sums
    }
}
