//! Which cluster a client uses, when its endpoints lead to more than one.
//!
//! After a restore, the old cluster's nodes may come back beside the new one's, and each cluster would
//! grant the same lock. So a client takes the cluster of the highest generation that it finds, and
//! leaves it only for a higher one. Every call names that cluster, and any other refuses it.

use tokio::sync::watch;

use crate::{Error, Outcome, Result, proto::NodeStatus};

/// The cluster id of a node that is in none yet.
pub const NO_CLUSTER: u64 = 0;

#[derive(Default)]
pub struct Affinity(watch::Sender<Chosen>);

#[derive(Clone, Copy, Default)]
struct Chosen {
    id: u64,
    generation: u64,
}

impl Affinity {
    pub fn is_settled(&self) -> bool {
        self.0.borrow().id != NO_CLUSTER
    }

    /// Takes in what some nodes, given with their addresses, say of themselves. It fails if it has no
    /// cluster yet and cannot tell which of two is meant.
    pub fn learn(&self, nodes: &[(&str, &NodeStatus)]) -> Result<()> {
        let members = || nodes.iter().filter(|(_, node)| node.cluster_id != NO_CLUSTER);
        let Some((address, newest)) = members().max_by_key(|(_, node)| node.generation) else {
            return Ok(());
        };
        let rival = members().find(|(_, node)| {
            node.generation == newest.generation && node.cluster_id != newest.cluster_id
        });
        if let Some((rival_address, rival)) = rival.filter(|_| !self.is_settled()) {
            return Err(Error::refused(format!(
                "the endpoints lead to two clusters, and neither is a later restore: {address} is in \
                 cluster {:016x}, and {rival_address} in cluster {:016x}; list only one's nodes",
                newest.cluster_id, rival.cluster_id
            )));
        }
        self.0.send_if_modified(|chosen| {
            let is_better = chosen.id == NO_CLUSTER || newest.generation > chosen.generation;
            if is_better {
                *chosen = Chosen { id: newest.cluster_id, generation: newest.generation };
            }
            is_better
        });
        Ok(())
    }

    /// Fails unless the node at `address` may be used. One that is in no cluster may: it refuses every
    /// call from the moment that it joins one, and is then judged anew.
    pub fn check(&self, address: &str, cluster_id: u64) -> Result<()> {
        let chosen = self.0.borrow().id;
        if cluster_id == chosen || cluster_id == NO_CLUSTER {
            return Ok(());
        }
        let message = format!(
            "{address} is in cluster {cluster_id:016x}, and this client uses cluster {chosen:016x}, \
             which it leaves only for a later restore"
        );
        Err(Error::unavailable(Outcome::NotApplied, message))
    }

    /// Completes, with the error of [`Self::check`], once the client has left this cluster.
    pub async fn left(&self, address: &str, cluster_id: u64) -> Error {
        let mut changes = self.0.subscribe();
        loop {
            if let Err(error) = self.check(address, cluster_id) {
                return error;
            }
            changes.changed().await.expect("the sender is borrowed");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shows it nodes by cluster id and generation, and returns the clusters that it would then use.
    fn show(affinity: &Affinity, nodes: &[(u64, u64)]) -> Result<Vec<u64>> {
        let node = |&(cluster_id, generation): &_| NodeStatus {
            cluster_id,
            generation,
            ..Default::default()
        };
        let nodes: Vec<_> = nodes.iter().map(node).collect();
        affinity.learn(&nodes.iter().map(|node| ("a:1", node)).collect::<Vec<_>>())?;
        Ok((1..=4).filter(|&id| affinity.check("a:1", id).is_ok()).collect())
    }

    #[test]
    fn it_moves_only_to_a_higher_generation() {
        let affinity = Affinity::default();
        assert_eq!(show(&affinity, &[(0, 0)]).unwrap(), []);
        assert_eq!(show(&affinity, &[(0, 0), (1, 0)]).unwrap(), [1]);
        assert_eq!(show(&affinity, &[(2, 0), (4, 0)]).unwrap(), [1]);
        assert_eq!(show(&affinity, &[(1, 0), (3, 20), (2, 10)]).unwrap(), [3]);
        assert_eq!(show(&affinity, &[(1, 0), (2, 10), (4, 20)]).unwrap(), [3]);
    }

    #[test]
    fn it_does_not_guess_between_unrelated_clusters() {
        let affinity = Affinity::default();
        assert!(show(&affinity, &[(1, 0), (2, 0), (1, 0)]).is_err());
        assert_eq!(show(&affinity, &[(1, 0), (2, 0), (3, 10)]).unwrap(), [3]);
    }
}
