//! What one key does, one operation at a time.
//!
//! A key with a TTL may expire at any moment after its request was sent plus the TTL. The model
//! expires it only when a reply cannot be explained otherwise, and then it is gone for good.
//!
//! A write of unknown outcome has no return time. To say that it never happened, the search puts it
//! last, so here it always does whatever it can.

use crate::history::{ACCOUNTS, Operation, Reply, Request, Way};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    value: Option<i64>,
    /// The earliest that the value may expire.
    lives_until_us: Option<i64>,
    /// An expiry has shown that it is at least this late.
    now_us: i64,
    /// The highest token that the key is known to have had.
    token: u64,
    balances: [i64; ACCOUNTS],
}

impl State {
    /// The state after `op`, or `None` if it cannot come next.
    pub fn after(self, op: &Operation) -> Option<Self> {
        let Some(reply) = op.reply() else {
            let takes_over = matches!(op.request, Request::SetNx { .. });
            return Some(self.expired().filter(|_| takes_over).unwrap_or(self).run(op).0);
        };
        if op.request == Request::Incr(Way::Guarded) && reply == Reply::No {
            return Some(self);
        }
        let explain = |state: Self| {
            let (next, due) = state.run(op);
            let matches = reply == due || (reply == Reply::No && matches!(due, Reply::HeldBy(_)));
            let token_rises = op.token().is_none_or(|token| token > state.token);
            let token = op.token().unwrap_or(state.token);
            (matches && token_rises && op.return_us >= state.now_us)
                .then_some(Self { token, ..next })
        };
        explain(self).or_else(|| explain(self.expired()?))
    }

    fn expired(self) -> Option<Self> {
        Some(Self { now_us: self.now_us.max(self.lives_until_us?), ..self.cleared() })
    }

    fn holding(self, value: i64, lives_until_us: Option<i64>) -> Self {
        Self { value: Some(value), lives_until_us, ..self }
    }

    fn cleared(self) -> Self {
        Self { value: None, lives_until_us: None, ..self }
    }

    fn run(self, op: &Operation) -> (Self, Reply) {
        let holding = |value, ttl_ms: Option<u64>| {
            self.holding(value, ttl_ms.map(|ttl_ms| op.call_us + ttl_ms.cast_signed() * 1000))
        };
        match (op.request, self.value) {
            (Request::Get, held) => (self, Reply::Value(held)),
            (Request::Set(value), _) => (holding(value, None), Reply::Yes),
            (Request::SetNx { value, ttl_ms }, None) => (holding(value, ttl_ms), Reply::Yes),
            (Request::SetNx { .. }, Some(held)) => (self, Reply::HeldBy(held)),
            (Request::GetSet(value), held) => (holding(value, None), Reply::Value(held)),
            (Request::SetIfEqual { old, value, ttl_ms }, Some(held)) if held == old => {
                (holding(value, ttl_ms), Reply::Yes)
            }
            (Request::Del, held) => (self.cleared(), held.is_some().into()),
            (Request::DelIfEqual(old), Some(held)) if held == old => (self.cleared(), Reply::Yes),
            (Request::SetIfEqual { .. } | Request::DelIfEqual(_), _) => (self, Reply::No),
            (Request::Incr(_), held) => {
                let sum = held.unwrap_or(0) + 1;
                (holding(sum, None), Reply::Value(Some(sum)))
            }
            (Request::Transfer { from, to, amount }, _) => {
                let mut balances = self.balances;
                balances[from] -= amount;
                balances[to] += amount;
                (Self { balances, ..self }, Reply::Balances(balances))
            }
            (Request::Balances, _) => (self, Reply::Balances(self.balances)),
            // Fair locks have a check of their own, and come here only to be drawn.
            (Request::Acquire { .. } | Request::Fenced { .. } | Request::Release { .. }, _) => {
                (self, op.reply().unwrap_or(Reply::No))
            }
        }
    }
}
