//! The public requests into the command form, and the replies back.

use bytes::Bytes;
use nxkv_machine::{
    CheckedTxn, Invalid,
    command::{self, Expiry, Op, Outcome, Reply, Txn, guard, op::Kind, outcome},
    limits::{TTL_MS_MAX, TXN_OPS_MAX},
    op,
};
use nxkv_proto::v1::{self, operation::Request, operation_result::Response};

use crate::error::Error;

const SCAN_LIMIT_DEFAULT: u32 = 1_000;

/// What is left of a request once its operations are sent: enough to read their replies.
struct Step {
    method: Method,
    key: Bytes,
}

enum Method {
    Set,
    SetNx,
    GetSet,
    Del { keys: usize },
    Get,
    Expire,
    Persist,
    Ttl,
    Incr,
    Scan,
}

/// How to read the outcome of a transaction.
pub struct Plan {
    then: Vec<Step>,
    otherwise: Vec<Step>,
}

pub fn request_id(id: Option<v1::RequestId>) -> Option<command::RequestId> {
    id.map(|id| command::RequestId {
        session: id.session,
        sequence: id.sequence,
        done_below: id.done_below,
    })
}

fn ttl(ttl_ms: u64) -> Result<Expiry, Invalid> {
    if ttl_ms > TTL_MS_MAX { Err(Invalid::Ttl(ttl_ms)) } else { Ok(op::after_ms(ttl_ms)) }
}

pub fn scan(db: u32, prefix: Bytes, after: Option<Bytes>, limit: u32, without_values: bool) -> Op {
    let limit = if limit == 0 { SCAN_LIMIT_DEFAULT } else { limit };
    op::new(db, prefix, Kind::Scan(command::Scan { after, limit, without_values, cursor: None }))
}

/// The name under which a transaction is counted: that of its one operation, if it is no more.
pub fn name(request: &v1::TxnRequest) -> &'static str {
    let ([], [v1::Operation { request: Some(only) }]) = (&request.guards[..], &request.then[..])
    else {
        return "txn";
    };
    match only {
        Request::Set(_) => "set",
        Request::SetNx(_) => "setnx",
        Request::GetSet(_) => "getset",
        Request::Del(_) => "del",
        Request::Get(_) => "get",
        Request::Expire(_) => "expire",
        Request::Persist(_) => "persist",
        Request::Ttl(_) => "ttl",
        Request::Incr(_) => "incr",
        Request::Scan(_) => "scan",
    }
}

/// Translates and checks a transaction.
pub fn txn(request: v1::TxnRequest) -> Result<(CheckedTxn, Plan), Error> {
    // Count first: a request of tiny parts is many times larger in the command form.
    let operations = request.then.iter().chain(&request.otherwise);
    let count = operations.map(|operation| match &operation.request {
        Some(Request::Del(del)) => del.keys.len(),
        _ => 1,
    });
    let count = count.sum::<usize>().max(request.guards.len());
    if count > TXN_OPS_MAX {
        return Err(Invalid::Operations(count).into());
    }

    let mut txn = Txn { id: request_id(request.id), all_or_nothing: true, ..Txn::default() };
    txn.guards = request.guards.into_iter().map(self::guard).collect();
    let steps = |operations: Vec<v1::Operation>, ops: &mut Vec<Op>| -> Result<Vec<Step>, Error> {
        let requests = operations.into_iter().map(|operation| operation.request);
        requests.map(|request| step(request.ok_or(Invalid::Empty)?, ops)).collect()
    };
    let then = steps(request.then, &mut txn.ops)?;
    let otherwise = steps(request.otherwise, &mut txn.otherwise)?;
    Ok((CheckedTxn::new(txn)?, Plan { then, otherwise }))
}

fn guard(guard: v1::Guard) -> command::Guard {
    use v1::guard::Condition;
    let kind = guard.condition.map(|condition| match condition {
        Condition::Exists(true) => guard::Kind::Value(op::present()),
        Condition::Exists(false) => guard::Kind::Value(op::absent()),
        Condition::Equal(value) => guard::Kind::Value(op::equal(value)),
        Condition::NotEqual(value) => guard::Kind::Value(op::not_equal(value)),
        Condition::Revision(revision) => guard::Kind::Revision(revision),
        Condition::Token(token) => guard::Kind::Token(token),
    });
    command::Guard { db: guard.db, key: guard.key, kind }
}

fn step(request: Request, ops: &mut Vec<Op>) -> Result<Step, Error> {
    let set = |db, key, value, when, expiry, return_previous| {
        let set = command::Set { value, when: Some(when), expiry: Some(expiry), return_previous };
        op::new(db, key, Kind::Set(set))
    };
    let (op, method, id) = match request {
        Request::Set(it) => {
            use v1::set_request::{Condition, Expiry};
            let when = match it.condition {
                None | Some(Condition::IfAbsent(false) | Condition::IfPresent(false)) => {
                    op::always()
                }
                Some(Condition::IfAbsent(true)) => op::absent(),
                Some(Condition::IfPresent(true)) => op::present(),
                Some(Condition::IfEqual(value)) => op::equal(value),
                Some(Condition::IfNotEqual(value)) => op::not_equal(value),
            };
            let expiry = match it.expiry {
                None | Some(Expiry::KeepTtl(false)) => op::never(),
                Some(Expiry::KeepTtl(true)) => op::keep_ttl(),
                Some(Expiry::TtlMs(ttl_ms)) => ttl(ttl_ms)?,
            };
            (set(it.db, it.key, it.value, when, expiry, it.return_previous), Method::Set, it.id)
        }
        Request::SetNx(it) => {
            let expiry = it.ttl_ms.map_or(Ok(op::never()), ttl)?;
            (set(it.db, it.key, it.value, op::absent(), expiry, true), Method::SetNx, it.id)
        }
        Request::GetSet(it) => {
            (set(it.db, it.key, it.value, op::always(), op::never(), true), Method::GetSet, it.id)
        }
        Request::Del(mut it) => {
            let method = Method::Del { keys: it.keys.len() };
            let last = it.keys.pop().ok_or_else(|| Error::invalid("there is no key to delete"))?;
            let del =
                |key| op::del(it.db, key, it.if_equal.clone().map_or(op::always(), op::equal));
            ops.extend(it.keys.into_iter().map(del));
            (del(last), method, it.id)
        }
        Request::Get(it) => (op::get(it.db, it.key), Method::Get, None),
        Request::Expire(it) => (op::expire(it.db, it.key, ttl(it.ttl_ms)?), Method::Expire, it.id),
        Request::Persist(it) => (op::expire(it.db, it.key, op::never()), Method::Persist, it.id),
        Request::Ttl(it) => (op::inspect(it.db, it.key), Method::Ttl, None),
        Request::Incr(it) => {
            (op::new(it.db, it.key, Kind::Incr(it.by.unwrap_or(1))), Method::Incr, it.id)
        }
        Request::Scan(it) => {
            (scan(it.db, it.prefix, it.after, it.limit, it.keys_only), Method::Scan, None)
        }
    };
    if id.is_some() {
        return Err(Error::invalid(
            "the request id belongs on the transaction, not on its operations",
        ));
    }
    let key = op.key.clone();
    ops.push(op);
    Ok(Step { method, key })
}

impl Plan {
    pub fn response(self, outcome: Outcome) -> v1::TxnResponse {
        let succeeded = outcome.kind() == outcome::Kind::Done;
        let mut replies = outcome.replies.into_iter();
        let steps = if succeeded { self.then } else { self.otherwise };
        let results = steps
            .into_iter()
            .map(|step| v1::OperationResult { response: Some(step.response(&mut replies)) });
        v1::TxnResponse { succeeded, results: results.collect(), revision: outcome.revision }
    }
}

fn item(key: Bytes, item: command::Item) -> v1::Item {
    v1::Item {
        key,
        value: item.value,
        ttl_ms: item.ttl_ms,
        revision: item.revision,
        token: item.token,
    }
}

impl Step {
    /// A caller who reuses a request id for another request gets replies of the wrong shape, so none is
    /// counted on.
    fn response(self, replies: &mut impl Iterator<Item = Reply>) -> Response {
        let Reply { done, number, token, item: found, page, .. } =
            replies.next().unwrap_or_default();
        let found = found.map(|found| item(self.key, found));
        match self.method {
            Method::Set => Response::Set(v1::SetResponse { set: done, previous: found, token }),
            Method::SetNx => Response::SetNx(v1::SetNxResponse { set: done, holder: found, token }),
            Method::GetSet => Response::GetSet(v1::GetSetResponse { previous: found, token }),
            Method::Del { keys } => {
                let others = replies.take(keys - 1).filter(|reply| reply.done).count();
                Response::Del(v1::DelResponse { deleted: u64::from(done) + others as u64 })
            }
            Method::Get => Response::Get(v1::GetResponse { item: found }),
            Method::Expire => Response::Expire(v1::ExpireResponse { changed: done }),
            Method::Persist => Response::Persist(v1::PersistResponse { changed: done }),
            Method::Ttl => {
                let (exists, ttl_ms) = (found.is_some(), found.and_then(|found| found.ttl_ms));
                Response::Ttl(v1::TtlResponse { exists, ttl_ms })
            }
            Method::Incr => Response::Incr(v1::IncrResponse { value: number }),
            Method::Scan => {
                let page = *page.unwrap_or_default();
                let items = page.items.into_iter().map(|it| item(it.key.clone(), it)).collect();
                Response::Scan(v1::ScanResponse { items, next_after: page.next_after })
            }
        }
    }
}
