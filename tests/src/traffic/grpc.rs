//! Requests over gRPC: as bare calls, and through the Rust client. An `Err` is a failed call.

use bytes::Bytes;
use nxkv_client::{Client, ErrorKind, Op, Set, Txn};
use nxkv_proto::v1::{
    self as api, Item, Reason, guard::Condition as When, operation::Request as Step,
    operation_result::Response, set_request,
};
use tonic::Status;

use super::connection::integer;
use crate::{
    harness::grpc::{Channel, Kv, Locks},
    history::{ACCOUNTS, AT_A_LIMIT, Key, Outcome, Reply, Request, Way},
    refusal,
};

pub async fn perform_raw(
    channel: &Channel,
    key: Key,
    request: Request,
) -> Result<Outcome, Outcome> {
    let (mut kv, mut locks) = (Kv::new(channel.clone()), Locks::new(channel.clone()));
    macro_rules! call {
        ($stub:ident.$method:ident, $message:ident { $($fields:tt)* }) => {
            $stub.$method(api::$message { $($fields)*, ..Default::default() }).await?.into_inner()
        };
    }
    let get = |key: String| Step::Get(api::GetRequest { key: key.into(), db: 0 });
    let step = |step| api::Operation { request: Some(step) };
    let (cell, key) = (key, text(key));
    let guard = |when| vec![api::Guard { key: key.clone(), condition: Some(when), db: 0 }];

    let response = match request {
        Request::Get => Response::Get(call!(kv.get, GetRequest { key })),
        Request::Set(value) => Response::Set(call!(kv.set, SetRequest { key, value: text(value) })),
        Request::SetNx { value, ttl_ms } => {
            Response::SetNx(call!(kv.set_nx, SetNxRequest { key, value: text(value), ttl_ms }))
        }
        Request::GetSet(value) => {
            Response::GetSet(call!(kv.get_set, GetSetRequest { key, value: text(value) }))
        }
        Request::SetIfEqual { old, value, ttl_ms } => {
            let condition = Some(set_request::Condition::IfEqual(text(old)));
            let expiry = ttl_ms.map(set_request::Expiry::TtlMs);
            Response::Set(call!(kv.set, SetRequest { key, value: text(value), condition, expiry }))
        }
        Request::Del => Response::Del(call!(kv.del, DelRequest { keys: vec![key] })),
        Request::DelIfEqual(old) => {
            Response::Del(call!(kv.del, DelRequest { keys: vec![key], if_equal: Some(text(old)) }))
        }
        Request::Incr(Way::Guarded) => {
            let read = kv.get(api::GetRequest { key: key.clone(), db: 0 }).await;
            let (revision, sum) = next_count(read.map_err(before_any_write)?.into_inner().item)?;
            let set = api::SetRequest { key: key.clone(), value: text(sum), ..Default::default() };
            let (guards, then) = (guard(When::Revision(revision)), vec![step(Step::Set(set))]);
            return Ok(counted(call!(kv.txn, TxnRequest { guards, then }).succeeded, sum));
        }
        Request::Incr(_) => Response::Incr(call!(kv.incr, IncrRequest { key })),
        Request::Transfer { .. } | Request::Balances => {
            let adds = postings(request).map(|(account, by)| {
                let key = cell.account(account).into();
                Step::Incr(api::IncrRequest { key, by: Some(by), ..Default::default() })
            });
            let gets = (0..ACCOUNTS).map(|account| get(cell.account(account)));
            let done = call!(kv.txn, TxnRequest { then: adds.chain(gets).map(step).collect() });
            return balances(done.results.into_iter().filter_map(|result| result.response));
        }
        Request::Acquire { owner, ttl_ms, wait_ms } => {
            let got =
                call!(locks.acquire, AcquireRequest { key, owner: text(owner), ttl_ms, wait_ms });
            let token = got.acquired.then_some(got.token);
            return Ok(Outcome::Answered { reply: got.acquired.into(), token });
        }
        Request::Fenced { token } => {
            let (key, value) = (cell.resource().into(), text(token));
            let swap = Step::GetSet(api::GetSetRequest { key, value, ..Default::default() });
            let (guards, then) = (guard(When::Token(token)), vec![step(swap)]);
            let done = call!(kv.txn, TxnRequest { guards, then });
            match done.results.into_iter().next().and_then(|result| result.response) {
                Some(response) => response,
                None => return Ok(Reply::No.into()),
            }
        }
        Request::Release { owner } => {
            let done = call!(locks.release, ReleaseRequest { key, owner: text(owner) });
            return Ok(Reply::from(done.released).into());
        }
    };
    interpret(request, response)
}

pub async fn perform_with(client: &Client, key: Key, request: Request) -> Result<Outcome, Outcome> {
    let (cell, key) = (key, text(key));
    let millis = std::time::Duration::from_millis;
    let op = match request {
        Request::Get => Op::get(key),
        Request::Set(value) => Set::new(key, text(value)).into(),
        Request::SetNx { value, ttl_ms } => Op::set_nx(key, text(value), ttl_ms.map(millis)),
        Request::GetSet(value) => Op::get_set(key, text(value)),
        Request::SetIfEqual { old, value, ttl_ms } => {
            let set = Set::new(key, text(value)).if_equal(text(old));
            ttl_ms.map(millis).into_iter().fold(set, Set::ttl).into()
        }
        Request::Del => Op::del([key]),
        Request::DelIfEqual(old) => Op::del_if_equal([key], text(old)),
        Request::Incr(Way::Guarded) => {
            let (revision, sum) = next_count(client.get(&key).await.map_err(before_any_write)?)?;
            let txn = Txn::new().when(nxkv_client::Guard::revision(&key, revision));
            return Ok(counted(
                client.txn(txn.then(Set::new(key, text(sum)))).await?.succeeded,
                sum,
            ));
        }
        Request::Incr(_) => Op::incr(key, 1),
        Request::Transfer { .. } | Request::Balances => {
            let adds = postings(request).map(|(account, by)| Op::incr(cell.account(account), by));
            let gets = (0..ACCOUNTS).map(|account| Op::get(cell.account(account)));
            let txn = adds.chain(gets).fold(Txn::new(), Txn::then);
            return balances(client.txn(txn).await?.replies);
        }
        Request::Acquire { .. } | Request::Fenced { .. } | Request::Release { .. } => {
            unreachable!("the Rust client's workers take no fair locks")
        }
    };
    let response = client.txn(Txn::new().then(op)).await?.replies.pop();
    interpret(request, response.ok_or_else(|| Outcome::Nonsense("no reply".to_owned()))?)
}

fn interpret(request: Request, response: Response) -> Result<Outcome, Outcome> {
    let (reply, token) = match response {
        Response::Get(got) => (Reply::Value(value(got.item)?), None),
        Response::Set(set) => (set.set.into(), set.set.then_some(set.token)),
        Response::SetNx(set) => match (set.set, value(set.holder)?) {
            (true, None) => (Reply::Yes, Some(set.token)),
            (false, Some(holder)) => (Reply::HeldBy(holder), None),
            odd => return Err(Outcome::Nonsense(format!("set and holder are {odd:?}"))),
        },
        Response::GetSet(swap) => (Reply::Value(value(swap.previous)?), Some(swap.token)),
        Response::Del(del) if del.deleted <= 1 => ((del.deleted == 1).into(), None),
        Response::Incr(sum) => (Reply::Value(Some(sum.value)), None),
        other => return Err(Outcome::Nonsense(format!("{other:?}"))),
    };
    Ok(Outcome::Answered { reply, token: request.new_value().and(token) })
}

/// What a request adds to which accounts.
pub fn postings(request: Request) -> impl Iterator<Item = (usize, i64)> {
    match request {
        Request::Transfer { from, to, amount } => vec![(from, -amount), (to, amount)],
        _ => Vec::new(),
    }
    .into_iter()
}

fn balances(responses: impl IntoIterator<Item = Response>) -> Result<Outcome, Outcome> {
    let mut balances = Vec::new();
    for response in responses {
        if let Response::Get(got) = response {
            balances.push(value(got.item)?.unwrap_or(0));
        }
    }
    let balances = balances.try_into().map_err(|odd| Outcome::Nonsense(format!("{odd:?}")))?;
    Ok(Reply::Balances(balances).into())
}

/// A counter's revision, and the value after its present one.
fn next_count(item: Option<Item>) -> Result<(u64, i64), Outcome> {
    Ok((item.as_ref().map_or(0, |item| item.revision), value(item)?.unwrap_or(0) + 1))
}

pub fn counted(committed: bool, sum: i64) -> Outcome {
    if committed { Reply::Value(Some(sum)) } else { Reply::No }.into()
}

/// The failure of a read that a write was to follow.
pub fn before_any_write(failure: impl Into<Outcome>) -> Outcome {
    match failure.into() {
        Outcome::Unknown(why) => Outcome::NotApplied(why),
        other => other,
    }
}

fn value(item: Option<Item>) -> Result<Option<i64>, Outcome> {
    item.map(|item| integer(&item.value)).transpose()
}

fn text(value: impl ToString) -> Bytes {
    value.to_string().into()
}

impl From<Status> for Outcome {
    fn from(status: Status) -> Self {
        let message = status.message().to_owned();
        match refusal(&status) {
            Some(why) if why.reason == Reason::Full && why.not_applied => Self::Full,
            Some(why) if !matches!(why.reason, Reason::Unavailable | Reason::Overloaded) => {
                Self::Nonsense(message)
            }
            Some(why) if why.not_applied => Self::NotApplied(message),
            _ => Self::Unknown(message),
        }
    }
}

impl From<nxkv_client::Error> for Outcome {
    fn from(error: nxkv_client::Error) -> Self {
        let is_applied_nowhere = error.outcome() == nxkv_client::Outcome::NotApplied;
        let message = match error.kind() {
            ErrorKind::Full if is_applied_nowhere => return Self::Full,
            ErrorKind::Full | ErrorKind::SessionExpired => format!("{AT_A_LIMIT}{error}"),
            ErrorKind::Unavailable | ErrorKind::Overloaded => error.to_string(),
            _ => return Self::Nonsense(error.to_string()),
        };
        if is_applied_nowhere { Self::NotApplied(message) } else { Self::Unknown(message) }
    }
}
