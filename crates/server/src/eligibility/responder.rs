//! Answering another node's inquiry.

use std::collections::HashMap;

use anyhow::Result;
use nxkv_proto::peer::{Inquiry, Lineage, Testimony};
use nxkv_store::{
    LogId,
    codec::{decode_log_id, encode_log_id},
};
use openraft::{ReadPolicy, async_runtime::WatchReceiver};
use parking_lot::Mutex;

use super::stop_reason::MemberList;
use crate::{config::Config, node::Member};

/// What this node can tell the others about themselves.
pub struct Responder {
    /// `--join` and `--peer-listen`.
    configured_addresses: Vec<String>,
    /// For each member, the last committed entry that it has said it has synced.
    stored: Mutex<HashMap<u64, LogId>>,
}

impl Responder {
    pub fn new(config: &Config) -> Self {
        let addresses = config.join.iter().cloned().chain([config.peer_listen.to_string()]);
        Self { configured_addresses: addresses.collect(), stored: Mutex::default() }
    }

    pub async fn answer(
        &self,
        me: &Member,
        lineage: Option<Lineage>,
        inquiry: &Inquiry,
    ) -> Result<Testimony> {
        let member_list =
            MemberList::of(&me.raft.server_metrics().borrow_watched().membership_config);
        let knows_address = self.configured_addresses.contains(&inquiry.address)
            || member_list.addresses.get(&me.id) == Some(&inquiry.address);
        let (cluster_id, id) = (me.cluster_id, me.id);
        let mut testimony =
            Testimony { cluster_id, id, lineage, knows_address, ..Default::default() };
        if inquiry.cluster_id != cluster_id {
            return Ok(testimony);
        }

        testimony.membership_id = member_list.as_of.as_ref().map(encode_log_id);
        testimony.members = member_list.members().collect();
        if member_list.addresses.contains_key(&inquiry.id) {
            testimony.stored = self.note_stored(me, inquiry).as_ref().map(encode_log_id);
        } else {
            self.stored.lock().remove(&inquiry.id);
            testimony.removed = inquiry.has_entries && is_out_for_good(me, inquiry.id).await?;
        }
        Ok(testimony)
    }

    /// Returns the last committed entry that the caller has ever been known to have synced.
    fn note_stored(&self, me: &Member, inquiry: &Inquiry) -> Option<LogId> {
        let acknowledged = {
            let metrics = me.raft.data_metrics();
            let metrics = metrics.borrow_watched();
            let matched = metrics.replication.as_ref().and_then(|all| *all.get(&inquiry.id)?);
            matched.min(metrics.last_applied)
        };
        let latest = acknowledged.max(inquiry.stored.map(decode_log_id));
        let mut stored = self.stored.lock();
        let latest = latest.max(stored.get(&inquiry.id).copied())?;
        stored.insert(inquiry.id, latest);
        Some(latest)
    }
}

/// Whether a node that already had log entries when it asked has been removed.
///
/// Only members are sent entries, so it was one. But a node that is behind cannot tell a member that
/// has left from one that it has yet to hear of. Only a leader can, which a quorum has confirmed since
/// the question came.
async fn is_out_for_good(me: &Member, id: u64) -> Result<bool> {
    let is_unlisted = || {
        me.raft.with_raft_state(move |state| {
            let memberships =
                [state.membership_state.committed(), state.membership_state.effective()];
            memberships.iter().all(|membership| membership.get_node(&id).is_none())
        })
    };
    Ok(is_unlisted().await?
        && me.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.is_ok()
        && is_unlisted().await?)
}
