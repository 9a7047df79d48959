//! What the answers to one round of inquiries mean for the node that asked.

use std::collections::BTreeMap;

use nxkv_proto::{
    peer::{Successor, Testimony},
    raft::membership::Member,
};
use nxkv_store::{LogId, StoredMembership, codec::decode_log_id};

use crate::peer::LOST_ENTRIES;

/// Why a node must stop for good.
#[derive(Clone, Debug, PartialEq)]
pub enum StopReason {
    /// A cluster that was restored from this one's data has taken its place.
    Superseded(Successor),
    Removed,
    /// Its log lacks an entry that it had synced: its directory is an old copy.
    Reverted,
}

/// The members' ids and peer addresses, as of one log entry.
#[derive(Clone, Default)]
pub struct MemberList {
    pub as_of: Option<LogId>,
    pub addresses: BTreeMap<u64, String>,
}

/// What a node knows of itself once the answers are in.
pub struct LocalFacts {
    pub cluster_id: u64,
    /// It is higher for a later restore, and 0 if no restore made this cluster.
    pub generation: u64,
    pub last_entry: Option<LogId>,
    /// The newest that it has heard of, which may be ahead of its log.
    pub member_list: MemberList,
}

impl MemberList {
    pub fn of(membership: &StoredMembership) -> Self {
        let addresses = membership.nodes().map(|(&id, node)| (id, node.addr.clone())).collect();
        Self { as_of: *membership.log_id(), addresses }
    }

    pub fn in_testimony(testimony: &Testimony) -> Self {
        let members = testimony.members.iter().map(|it| (it.id, it.peer_address.clone()));
        Self { as_of: testimony.membership_id.map(decode_log_id), addresses: members.collect() }
    }

    pub fn newer(self, other: Self) -> Self {
        if other.as_of > self.as_of { other } else { self }
    }

    pub fn members(&self) -> impl Iterator<Item = Member> {
        self.addresses.iter().map(|(&id, address)| Member { id, peer_address: address.clone() })
    }
}

impl LocalFacts {
    /// `answers` pairs each member that was called with what came back from its address.
    pub fn stop_reason(&self, answers: &[(Member, Testimony)]) -> Option<StopReason> {
        let ours =
            || answers.iter().map(|(_, it)| it).filter(|it| it.cluster_id == self.cluster_id);
        // A node that does not know the address as its own got the call through a stale name.
        let rightly_reached = answers.iter().filter(|(_, testimony)| testimony.knows_address);
        let mut candidates = rightly_reached.map(|(called, testimony)| Successor {
            cluster_id: testimony.cluster_id,
            lineage: testimony.lineage.clone(),
            replaced: Some(called.clone()),
        });
        if let Some(successor) = candidates.find(|other| self.is_superseded_by(other)) {
            Some(StopReason::Superseded(successor))
        } else if ours().any(|testimony| testimony.removed) {
            Some(StopReason::Removed)
        } else if ours().any(|testimony| testimony.stored.map(decode_log_id) > self.last_entry) {
            Some(StopReason::Reverted)
        } else {
            None
        }
    }

    /// Whether a cluster was restored after this one began, from its data, and has taken the place of
    /// one of its present members. A restore anywhere else is a trial, or none of its business.
    pub fn is_superseded_by(&self, other: &Successor) -> bool {
        let (Some(lineage), Some(replaced)) = (&other.lineage, &other.replaced) else {
            return false;
        };
        let addresses = &self.member_list.addresses;
        let is_later = other.cluster_id != self.cluster_id && lineage.generation > self.generation;
        let has_our_data = addresses.values().any(|ours| lineage.former_addresses.contains(ours));
        let is_in_our_place = addresses.get(&replaced.id) == Some(&replaced.peer_address);
        is_later && has_our_data && is_in_our_place
    }
}

impl StopReason {
    /// The cause and the remedy, for the operator of node `id`.
    pub fn explain(&self, id: u64) -> String {
        const REUSE: &str = "empty its data directory, start it, and run `nxkv cluster add`";
        match self {
            Self::Superseded(Successor { cluster_id, replaced, .. }) => format!(
                "its cluster is superseded by cluster {cluster_id:016x}, which was restored from its \
                 data and answers at {}. To have it join that one, {REUSE}",
                replaced.as_ref().map_or("a member's address", |member| &member.peer_address)
            ),
            Self::Removed => {
                format!("it was removed from its cluster. To bring it back, {REUSE}")
            }
            Self::Reverted => {
                format!("{LOST_ENTRIES}. To replace it, run `nxkv cluster remove {id}`, {REUSE}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use nxkv_proto::{peer::Lineage, raft};

    use super::*;

    fn entry(term: u64, index: u64) -> Option<raft::LogId> {
        Some(raft::LogId { term, node: 1, index })
    }

    fn facts() -> LocalFacts {
        let addresses = [(1, "a:1".into()), (2, "b:1".into()), (3, "c:1".into())].into();
        let member_list = MemberList { as_of: None, addresses };
        LocalFacts {
            cluster_id: 7,
            generation: 100,
            last_entry: entry(2, 50).map(decode_log_id),
            member_list,
        }
    }

    fn restored(generation: u64, former_address: &str) -> Testimony {
        let lineage = Some(Lineage { generation, former_addresses: vec![former_address.into()] });
        Testimony { cluster_id: 8, id: 1, lineage, knows_address: true, ..Default::default() }
    }

    fn stop_reason(address: &str, testimony: Testimony) -> Option<StopReason> {
        facts().stop_reason(&[(Member { id: 1, peer_address: address.into() }, testimony)])
    }

    #[test]
    fn only_a_later_restore_of_our_data_in_a_members_place_supersedes() {
        assert!(matches!(
            stop_reason("a:1", restored(101, "c:1")),
            Some(StopReason::Superseded(_))
        ));
        for (why, address, testimony) in [
            ("no later", "a:1", restored(100, "c:1")),
            ("other data", "a:1", restored(101, "x:1")),
            ("where a member once was", "d:1", restored(101, "c:1")),
            ("a stale name", "a:1", Testimony { knows_address: false, ..restored(101, "c:1") }),
            ("not restored", "a:1", Testimony { lineage: None, ..restored(101, "c:1") }),
            ("our own", "a:1", Testimony { cluster_id: 7, ..restored(101, "c:1") }),
        ] {
            assert_eq!(stop_reason(address, testimony), None, "{why}");
        }
    }

    #[test]
    fn only_our_own_cluster_can_say_that_we_were_removed_or_have_lost_entries() {
        let says = |cluster_id, removed, stored| {
            stop_reason("a:1", Testimony { cluster_id, removed, stored, ..Default::default() })
        };
        assert_eq!(says(7, true, None), Some(StopReason::Removed));
        assert_eq!(says(7, false, entry(2, 51)), Some(StopReason::Reverted));
        assert_eq!(says(7, false, entry(3, 40)), Some(StopReason::Reverted));
        assert_eq!(says(7, false, entry(2, 50)), None);
        assert_eq!(says(8, true, entry(2, 51)), None);
    }
}
