//! Handing over the lead when this process gets too little CPU.
//!
//! Such a leader still sends its heartbeats, so Raft keeps it, and the whole cluster runs at its pace.
//! It knows by its timers, which fire late. It then asks the other voters how late theirs are, and hands
//! over only to one whose timers are on time. If all are slow, it stays.
//!
//! Load that follows the leader could look the same, so a node hands over only once in a long while.

use std::sync::Arc;

use anyhow::Result;
use futures::future::join_all;
use nxkv_proto::peer::Empty;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::{Consensus, Failover, Member};
use crate::{
    limits::{
        LATENESS_PERIOD, PUNCTUAL_PERCENT_MAX, STARVED_HAND_OVER_INTERVAL, STARVED_PERCENT,
        STARVED_PERIODS,
    },
    peer::Lane,
    stalls::Stalls,
};

/// Decides when to hand over, and to whom. There is no I/O here.
#[derive(Default)]
struct Starvation {
    /// For how many periods in a row this node has led, and been late.
    periods: u32,
    handed_over: Option<Instant>,
}

impl Starvation {
    /// Whether to look for a successor.
    fn on_period(&mut self, is_leader: bool, late_percent: u32, now: Instant) -> bool {
        let is_starved = is_leader && late_percent >= STARVED_PERCENT;
        self.periods = if is_starved { self.periods + 1 } else { 0 };
        let is_too_soon = self.handed_over.is_some_and(|at| now - at < STARVED_HAND_OVER_INTERVAL);
        self.periods >= STARVED_PERIODS && !is_too_soon
    }

    /// `others` has each voter's id and lateness.
    fn successor(&mut self, others: impl Iterator<Item = (u64, u32)>, now: Instant) -> Option<u64> {
        let punctual = others.filter(|(_, late_percent)| *late_percent <= PUNCTUAL_PERCENT_MAX);
        let (id, _) = punctual.min_by_key(|(_, late_percent)| *late_percent)?;
        self.handed_over = Some(now);
        Some(id)
    }
}

pub async fn hand_over_when_starved(
    consensus: Arc<Consensus>,
    failover: Arc<Failover>,
    stalls: Stalls,
) -> Result<()> {
    let (member, mut starvation) = (consensus.await_member().await, Starvation::default());
    loop {
        sleep(LATENESS_PERIOD).await;
        let late_percent = stalls.late_percent();
        if !starvation.on_period(consensus.is_leader(), late_percent, Instant::now()) {
            continue;
        }
        let others = lateness_of_others(&consensus, member).await;
        if let Some(to) = starvation.successor(others, Instant::now()) {
            warn!(late_percent, "this node gets too little CPU to lead; handing over to node {to}");
            if let Err(error) = failover.transfer_leadership(Some(to)).await {
                warn!("cannot hand over: {error}");
            }
        }
    }
}

/// Leaves out those that do not answer or cannot serve, and those of 0.1.0, which do not tell.
async fn lateness_of_others(
    consensus: &Consensus,
    member: &Member,
) -> impl Iterator<Item = (u64, u32)> + use<> {
    let membership = member.membership();
    let ask = async |id| {
        let mut peer = consensus.call(id, &membership.get_node(&id)?.addr, Lane::Control).ok()?;
        let asked = timeout(consensus.election_timeout(), peer.hello(Empty {}));
        let greeting = asked.await.ok()?.ok()?.into_inner();
        let is_fit = greeting.status.is_some_and(|status| status.id == id && status.ready);
        Some((id, greeting.late_percent.filter(|_| is_fit)?))
    };
    let others: Vec<_> = membership.voter_ids().filter(|&id| id != member.id).collect();
    join_all(others.into_iter().map(ask)).await.into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it looks for a successor after leading for so many late periods.
    fn starve(starvation: &mut Starvation, periods: u32, now: Instant) -> bool {
        (0..periods).fold(false, |_, _| starvation.on_period(true, 90, now))
    }

    #[test]
    fn only_a_leader_that_stays_late_looks_for_a_successor() {
        let (mut starvation, now) = (Starvation::default(), Instant::now());
        for (is_leader, late_percent) in [(true, 5), (false, 90)] {
            assert!(!starve(&mut starvation, STARVED_PERIODS - 1, now));
            assert!(!starvation.on_period(is_leader, late_percent, now));
        }
        assert!(starve(&mut starvation, STARVED_PERIODS, now));
    }

    #[test]
    fn it_stays_if_all_are_slow_and_does_not_hand_over_twice_in_a_row() {
        let (mut starvation, now) = (Starvation::default(), Instant::now());
        assert!(starve(&mut starvation, STARVED_PERIODS, now));
        assert_eq!(starvation.successor([(2, 60), (3, 30)].into_iter(), now), None);
        assert!(starve(&mut starvation, 1, now));
        assert_eq!(starvation.successor([(2, 8), (3, 1)].into_iter(), now), Some(3));
        assert!(!starve(&mut starvation, 100, now + STARVED_HAND_OVER_INTERVAL / 2));
        assert!(starve(&mut starvation, 1, now + STARVED_HAND_OVER_INTERVAL));
    }
}
