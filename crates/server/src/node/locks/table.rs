//! What this node knows of each of its lock calls. There is no I/O here: the parent module reports
//! events, and carries out what comes back.
//!
//! ```text
//! on_ask --> waiting --on_end, with nothing to withdraw-----------------------> gone
//!               |                                                                ^
//!               +--on_end--> ended --its grace runs out--> due --on_withdrawn----+
//!                                                           ^
//!                          on_wake: a grant for no call ----+
//! ```

use std::collections::BTreeMap;

use bytes::Bytes;
use nxkv_machine::{
    Wake,
    command::{Cancel, Op, op::Kind},
    op,
};

use crate::limits::WITHDRAWALS_AT_ONCE;

/// The calls by their tickets. `C` stands for a caller.
pub struct CallTable<C>(BTreeMap<u64, CallState<C>>);

enum CallState<C> {
    /// The caller is taken when it is woken, and put back when it asks again.
    Waiting(Option<C>),
    Ended(Withdrawal),
}

/// What takes a call that has ended out of its lock's queue.
pub struct Withdrawal {
    pub cancel: Op,
    /// It is sent after this many more renewals.
    pub grace_renewals: u32,
}

/// What a wake calls for.
#[derive(Debug, PartialEq, Eq)]
pub enum WakeAction<C> {
    /// Tell the caller its fencing token, or with `None` to ask again.
    Tell(C, Option<u64>),
    /// A withdrawal has become due.
    Withdraw,
    Nothing,
}

pub fn cancel(db: u32, key: Bytes, owner: Bytes, ticket: u64) -> Op {
    op::new(db, key, Kind::Cancel(Cancel { owner, ticket, has_timed_out: false }))
}

impl<C> Default for CallTable<C> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<C> CallTable<C> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// A call is about to ask for its lock, for the first time or again.
    pub fn on_ask(&mut self, ticket: u64, caller: C) {
        self.0.insert(ticket, CallState::Waiting(Some(caller)));
    }

    pub fn on_end(&mut self, ticket: u64, withdrawal: Option<Withdrawal>) {
        match withdrawal {
            Some(withdrawal) => self.0.insert(ticket, CallState::Ended(withdrawal)),
            None => self.0.remove(&ticket),
        };
    }

    /// An applied entry has granted a call its lock, or taken its place away.
    pub fn on_wake(&mut self, Wake { ticket, db, key, owner, token, .. }: Wake) -> WakeAction<C> {
        match self.0.get_mut(&ticket) {
            Some(CallState::Waiting(caller)) => {
                caller.take().map_or(WakeAction::Nothing, |caller| WakeAction::Tell(caller, token))
            }
            // It ended with its place still in the queue, so nobody would use or free this grant.
            None if token.is_some() => {
                let cancel = cancel(db, key, owner, ticket);
                self.on_end(ticket, Some(Withdrawal { cancel, grace_renewals: 0 }));
                WakeAction::Withdraw
            }
            None | Some(CallState::Ended(_)) => WakeAction::Nothing,
        }
    }

    /// A snapshot has replaced the state, perhaps past some wakes. Returns those who must ask again.
    pub fn on_gap(&mut self) -> Vec<C> {
        let callers = self.0.values_mut().filter_map(|state| match state {
            CallState::Waiting(caller) => caller.take(),
            CallState::Ended(_) => None,
        });
        callers.collect()
    }

    /// The withdrawals to send now, with their tickets. They stay due until [`Self::on_withdrawn`].
    pub fn due(&self) -> Vec<(u64, Op)> {
        let due = self.0.iter().filter_map(|(&ticket, state)| match state {
            CallState::Ended(Withdrawal { cancel, grace_renewals: 0 }) => {
                Some((ticket, cancel.clone()))
            }
            _ => None,
        });
        due.take(WITHDRAWALS_AT_ONCE).collect()
    }

    pub fn on_withdrawn(&mut self, tickets: &[u64]) {
        for ticket in tickets {
            let state = self.0.remove(ticket);
            debug_assert!(
                matches!(state, Some(CallState::Ended(_))),
                "only an ended call is withdrawn"
            );
        }
    }

    /// One renewal period has passed.
    pub fn on_renewal(&mut self) {
        for state in self.0.values_mut() {
            if let CallState::Ended(Withdrawal { grace_renewals, .. }) = state {
                *grace_renewals = grace_renewals.saturating_sub(1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn no_live_call_is_withdrawn_and_no_abandoned_place_or_grant_is_kept() {
        for seed in 0..200 {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut table = CallTable::default();
            // The calls under way, those of them that listen, and the renewal at which each
            // withdrawal is owed.
            let (mut live, mut listening) = (BTreeSet::new(), BTreeSet::new());
            let (mut owed, mut renewals) = (BTreeMap::new(), 0);
            for _ in 0..300 {
                let ticket = rng.random_range(0..12);
                match rng.random_range(0..7) {
                    0 | 1 if !owed.contains_key(&ticket) => {
                        table.on_ask(ticket, ticket);
                        live.insert(ticket);
                        listening.insert(ticket);
                    }
                    2 if live.remove(&ticket) => {
                        listening.remove(&ticket);
                        let grace = rng.random_bool(0.7).then(|| rng.random_range(0..4));
                        owed.extend(grace.map(|grace| (ticket, renewals + grace)));
                        let cancel = cancel(0, Bytes::new(), Bytes::new(), ticket);
                        table.on_end(
                            ticket,
                            grace.map(|grace_renewals| Withdrawal { cancel, grace_renewals }),
                        );
                    }
                    3 => {
                        let token = rng.random_bool(0.7).then_some(9);
                        let is_known = live.contains(&ticket) || owed.contains_key(&ticket);
                        let expected = if listening.remove(&ticket) {
                            WakeAction::Tell(ticket, token)
                        } else if token.is_some() && !is_known {
                            owed.insert(ticket, renewals);
                            WakeAction::Withdraw
                        } else {
                            WakeAction::Nothing
                        };
                        let (key, owner) = (Bytes::new(), Bytes::new());
                        let wake = Wake { origin: 1, ticket, db: 0, key, owner, token };
                        assert_eq!(table.on_wake(wake), expected, "seed {seed}");
                    }
                    4 => {
                        assert!(table.on_gap().iter().eq(&listening), "seed {seed}");
                        listening.clear();
                    }
                    5 => {
                        table.on_renewal();
                        renewals += 1;
                    }
                    6 => {
                        let sent: Vec<_> =
                            table.due().into_iter().map(|(ticket, _)| ticket).collect();
                        let due = owed.extract_if(.., |_, at| *at <= renewals);
                        assert_eq!(
                            sent,
                            due.map(|(ticket, _)| ticket).collect::<Vec<_>>(),
                            "seed {seed}"
                        );
                        table.on_withdrawn(&sent);
                    }
                    _ => {}
                }
                assert_eq!(table.len(), live.len() + owed.len(), "seed {seed}");
            }
        }
    }
}
