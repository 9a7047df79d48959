//! Handing over the lead when this process gets too little CPU.
//!
//! Such a leader still sends its heartbeats, so Raft keeps it, and the whole cluster runs at its pace.
//! It knows by its timers, which fire late. It then asks the other voters how late theirs are, and hands
//! over only to one whose timers are on time. If all are slow, it stays.
//!
//! Load that follows the leader could look the same, so a node hands over only once in a long while.
//! For as long it is nobody's successor: with a follower's lighter work it may well look punctual.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures::future::join_all;
use nxkv_proto::peer::Empty;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::{Consensus, Failover, Member};
use crate::{
    limits::{
        LATENESS_PERIOD, PUNCTUAL_PERCENT_MAX, STARVED_HAND_OVER_INTERVAL, STARVED_PERCENT,
        STARVED_TIME_MIN, STARVED_TIMEOUTS,
    },
    peer::Lane,
    stalls::Stalls,
};

/// Decides when to hand over. There is no I/O here.
pub struct Starvation {
    /// For how long a leader must be starved. Whoever sets a long election timeout wants a steady one.
    patience: Duration,
    /// Since when this node has led, and been late.
    since: Option<Instant>,
    /// When it last gave up the lead for that reason.
    handed_over: Option<Instant>,
}

impl Starvation {
    pub fn new(election_timeout: Duration) -> Self {
        let patience = STARVED_TIME_MIN.max(election_timeout * STARVED_TIMEOUTS);
        Self { patience, since: None, handed_over: None }
    }

    pub fn has_just_handed_over(&self, now: Instant) -> bool {
        self.handed_over.is_some_and(|at| now - at < STARVED_HAND_OVER_INTERVAL)
    }

    /// Takes the lateness of one [`LATENESS_PERIOD`], and tells whether to look for a successor.
    fn on_period(&mut self, is_leader: bool, late_percent: u32, now: Instant) -> bool {
        let is_starved = is_leader && late_percent >= STARVED_PERCENT;
        self.since = is_starved.then(|| self.since.unwrap_or(now - LATENESS_PERIOD));
        self.since.is_some_and(|since| now - since >= self.patience)
            && !self.has_just_handed_over(now)
    }

    /// An attempt holds up writes, so after one that failed the wait starts anew.
    fn on_attempt(&mut self, succeeded: bool, now: Instant) {
        (self.since, self.handed_over) = (None, succeeded.then_some(now));
    }
}

/// `others` has each voter's id and lateness.
fn successor(others: impl Iterator<Item = (u64, u32)>) -> Option<u64> {
    let punctual = others.filter(|(_, late_percent)| *late_percent <= PUNCTUAL_PERCENT_MAX);
    punctual.min_by_key(|(_, late_percent)| *late_percent).map(|(id, _)| id)
}

pub async fn hand_over_when_starved(
    consensus: Arc<Consensus>,
    failover: Arc<Failover>,
    stalls: Stalls,
    starvation: Arc<Mutex<Starvation>>,
) -> Result<()> {
    let member = consensus.await_member().await;
    loop {
        sleep(LATENESS_PERIOD).await;
        let (is_leader, late_percent) = (consensus.is_leader(), stalls.late_percent());
        if !starvation.lock().on_period(is_leader, late_percent, Instant::now()) {
            continue;
        }
        if let Some(to) = successor(lateness_of_others(&consensus, member).await) {
            warn!(late_percent, "this node gets too little CPU to lead; handing over to node {to}");
            let outcome = failover.transfer_leadership(Some(to)).await;
            starvation.lock().on_attempt(outcome.is_ok(), Instant::now());
            if let Err(error) = outcome {
                warn!("cannot hand over: {error}");
            }
        }
    }
}

/// Leaves out those that do not answer or cannot serve, and those that do not tell: they run 0.1.0, or
/// have just handed over.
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

    const TIMEOUT: Duration = Duration::from_millis(600);

    /// Leads through late periods until it looks for a successor, and returns how many that took.
    fn starve(starvation: &mut Starvation, now: &mut Instant) -> u32 {
        let looks = |_: &u32| {
            *now += LATENESS_PERIOD;
            starvation.on_period(true, 90, *now)
        };
        (1..10_000).find(looks).unwrap()
    }

    #[test]
    fn only_a_leader_that_stays_late_for_some_election_timeouts_looks_for_a_successor() {
        for (timeout, periods) in [(TIMEOUT, 5), (Duration::from_secs(3), 24)] {
            let (mut starvation, mut now) = (Starvation::new(timeout), Instant::now());
            for (is_leader, late_percent) in [(true, 5), (false, 90), (true, 5)] {
                assert_eq!(starve(&mut starvation, &mut now), periods);
                assert!(!starvation.on_period(is_leader, late_percent, now));
            }
        }
    }

    #[test]
    fn it_stays_if_all_are_slow() {
        assert_eq!(successor([(2, 60), (3, 30)].into_iter()), None);
        assert_eq!(successor([(2, 8), (3, 1)].into_iter()), Some(3));
    }

    #[test]
    fn only_a_hand_over_that_succeeds_bars_the_next() {
        let (mut starvation, mut now) = (Starvation::new(TIMEOUT), Instant::now());
        starve(&mut starvation, &mut now);
        for (succeeded, wait) in [(false, STARVED_TIME_MIN), (true, STARVED_HAND_OVER_INTERVAL)] {
            starvation.on_attempt(succeeded, now);
            assert_eq!(starvation.has_just_handed_over(now), succeeded);
            assert_eq!(LATENESS_PERIOD * starve(&mut starvation, &mut now), wait);
        }
    }
}
