//! Raising the feature level, once every member runs a release that knows the next one.
//!
//! The leader asks all members afresh, learners too, and proposes the rise only while their answers
//! are new and the membership cannot change. A member that goes back to its old release in that moment
//! meets the rise as it would a moment later: it stops and says that it must be upgraded, having
//! applied nothing that it does not know.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use nxkv_machine::level::{LEVEL_1, LEVEL_MAX};
use nxkv_proto::peer::Greeting;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::info;

use super::greeting::greet_member;
use crate::{error::Error, limits::WAIT, node::Node};

/// How often a leader whose cluster could be at a higher level asks the members.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long the members' answers count for, from when they were asked. A membership change waits as long.
const ANSWERS_LAST: Duration = Duration::from_secs(2);
const _: () = assert!(ANSWERS_LAST.as_millis() < WAIT.as_millis());

/// Runs for ever.
pub async fn raise(node: Node) -> Result<()> {
    loop {
        sleep(POLL_INTERVAL).await;
        let level = node.status().level;
        if level == LEVEL_MAX || !node.is_leader() {
            continue;
        }
        let Ok(_no_changes) = node.control().changing_members.try_lock() else { continue };
        let deadline = Instant::now() + ANSWERS_LAST;
        let Ok(Ok(allowed)) = timeout_at(deadline, allowed_by_all(&node)).await else { continue };
        if allowed > level {
            info!("every member allows feature level {allowed}, so the cluster rises to it");
            node.control().leadership.propose_level(allowed, deadline).await;
        }
    }
}

/// The highest level that every member knows, and is not held below by `--hold-level`.
async fn allowed_by_all(node: &Node) -> Result<u32, Error> {
    let consensus = &node.control().consensus;
    let membership = consensus.member()?.membership();
    let others = membership.nodes().filter(|(id, _)| !consensus.is_me(**id));
    let statuses = try_join_all(others.map(|(&id, it)| greet_member(node, id, &it.addr))).await?;
    Ok(statuses.iter().map(|status| status.level_max).fold(node.status().level_max, u32::min))
}

/// Refuses a node that could not apply the log of a cluster at `level`.
pub fn check_newcomer(level: u32, address: &str, newcomer: &Greeting) -> Result<(), Error> {
    let known = newcomer.level_known.max(LEVEL_1);
    if known < level {
        return Err(Error::refused(format!(
            "{address} knows feature levels up to {known}, and the cluster is at {level}; upgrade it"
        )));
    }
    Ok(())
}
