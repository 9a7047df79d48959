//! A public request as a checked transaction, and its outcome as a public response.

use std::vec;

use bytes::Bytes;
use nxkv_machine::{
    Access, CheckedTxn, Invalid, PermittedTxn, Principal,
    command::{self, Op, Outcome, Reply, Txn, guard, outcome},
    describe,
    limits::{REPLY_BYTES_MAX, TXN_OPS_MAX, VALUE_BYTES_MAX},
    op,
};
use nxkv_proto::v1::{self, operation::Request, operation_result::Response};

use super::{
    limits::{RESULT_OVERHEAD_BYTES, SMALL_BYTES},
    methods::{KvMethod, MethodReplies, Returns},
};
use crate::error::Error;

/// Evaluates `$body` with `$it` as the request inside an operation, whichever method that is of.
/// `$wrap` puts that method's response into an operation's result.
macro_rules! with_method {
    ($request:expr, |$it:ident, $wrap:pat_param| $body:expr) => {
        with_method!($request, $it, $wrap, $body; Set SetNx GetSet Del Get Expire Persist Ttl Incr Scan)
    };
    ($request:expr, $it:ident, $wrap:pat_param, $body:expr; $($method:ident)*) => {
        match $request {
            $(Request::$method($it) => {
                let $wrap = Response::$method;
                $body
            })*
        }
    };
}

/// A request that is ready to run.
pub struct Translated<D> {
    pub txn: PermittedTxn,
    /// The memory to reserve for its response before it runs. It is 0 if the response is small whenever
    /// the request changes something: a large one can then be refused as "not applied".
    pub reserve_bytes: usize,
    pub decoder: D,
}

/// What is kept of one method's request, to make its response.
pub struct MethodDecoder {
    key: Bytes,
    op_count: usize,
    returns: Returns,
}

/// What is kept of a `TxnRequest`, to make its response.
pub struct TxnDecoder {
    then: Vec<(MethodDecoder, Respond)>,
    otherwise: Vec<(MethodDecoder, Respond)>,
}

/// A [`KvMethod::response`], as an operation's result. It captures nothing, so it is not allocated.
type Respond = Box<dyn Fn(MethodReplies) -> Response + Send + Sync>;

/// Translates the request of a unary call.
pub fn unary<M: KvMethod>(
    mut request: M,
    by: &Principal,
) -> Result<Translated<MethodDecoder>, Error> {
    check_before_building(request.op_count())?;
    let mut txn = Txn { id: request_id(request.take_id()), all_or_nothing: true, ..Txn::default() };
    let decoder = MethodDecoder::push(request, &mut txn.ops)?;
    let reserve_bytes = reserve_bytes(&txn.ops, [&decoder].into_iter());
    Ok(Translated { txn: permit(txn, by)?, reserve_bytes, decoder })
}

/// Translates the request of a `Txn`, or of one call in a pipeline.
pub fn guarded(request: v1::TxnRequest, by: &Principal) -> Result<Translated<TxnDecoder>, Error> {
    let op_count = |operation: &v1::Operation| match &operation.request {
        Some(request) => with_method!(request, |it, _| it.op_count()),
        None => 1,
    };
    let op_count: usize = request.then.iter().chain(&request.otherwise).map(op_count).sum();
    check_before_building(op_count.max(request.guards.len()))?;

    let mut txn = Txn { id: request_id(request.id), all_or_nothing: true, ..Txn::default() };
    txn.guards = request.guards.into_iter().map(self::guard).collect();
    let then = branch(request.then, &mut txn.ops)?;
    let otherwise = branch(request.otherwise, &mut txn.otherwise)?;
    let reserve_bytes = reserve_bytes(&txn.ops, then.iter().map(|it| &it.0))
        .max(reserve_bytes(&txn.otherwise, otherwise.iter().map(|it| &it.0)));
    let decoder = TxnDecoder { then, otherwise };
    Ok(Translated { txn: permit(txn, by)?, reserve_bytes, decoder })
}

/// Checks a transaction against the limits and the caller's rights. Its scans show only the caller's keys.
pub fn permit(mut txn: Txn, by: &Principal) -> Result<PermittedTxn, Error> {
    txn.ops.iter_mut().chain(&mut txn.otherwise).for_each(|op| by.narrow(op));
    Ok(by.permit(CheckedTxn::new(txn)?)?)
}

/// [`permit`] for one operation, whose refusal is that of the transaction.
pub fn permit_one(op: Op, by: &Principal) -> Result<PermittedTxn, Error> {
    permit(Txn { all_or_nothing: true, ..op::txn(vec![op]) }, by)
}

/// The name under which a transaction is counted: that of its one operation, if it is no more.
pub fn name(request: &v1::TxnRequest) -> &'static str {
    fn name_of<M: KvMethod>(_: &M) -> &'static str {
        M::NAME
    }
    match (&request.guards[..], &request.then[..]) {
        ([], [v1::Operation { request: Some(only) }]) => with_method!(only, |it, _| name_of(it)),
        _ => "txn",
    }
}

pub fn request_id(id: Option<v1::RequestId>) -> Option<command::RequestId> {
    id.map(|id| command::RequestId {
        session: id.session,
        sequence: id.sequence,
        done_below: id.done_below,
    })
}

/// [`CheckedTxn`] decides what a transaction costs. This only keeps a hopeless one from being built:
/// 4 MiB of empty keys would be two million operations, and hundreds of megabytes.
fn check_before_building(count: usize) -> Result<(), Invalid> {
    if count > TXN_OPS_MAX { Err(Invalid::Operations(count)) } else { Ok(()) }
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

/// Translates `then` or `otherwise`.
fn branch(
    operations: Vec<v1::Operation>,
    ops: &mut Vec<Op>,
) -> Result<Vec<(MethodDecoder, Respond)>, Error> {
    let translate = |operation: v1::Operation| {
        with_method!(operation.request.ok_or(Invalid::Empty)?, |it, wrap| nested(it, wrap, ops))
    };
    operations.into_iter().map(translate).collect()
}

fn nested<M: KvMethod>(
    mut request: M,
    wrap: impl Fn(M::Response) -> Response + Send + Sync + 'static,
    ops: &mut Vec<Op>,
) -> Result<(MethodDecoder, Respond), Error> {
    let id = request.take_id();
    let decoder = MethodDecoder::push(request, ops)?;
    if id.is_some() {
        let message = "the request id belongs on the transaction, not on its operations";
        return Err(Error::invalid(message));
    }
    Ok((decoder, Box::new(move |replies| wrap(M::response(replies)))))
}

/// [`Translated::reserve_bytes`] for one branch: the largest response that it can have after changing
/// something, unless that is small.
fn reserve_bytes<'a>(ops: &[Op], methods: impl Iterator<Item = &'a MethodDecoder>) -> usize {
    let (mut framing_bytes, mut value_bytes) = (0, 0);
    for method in methods {
        let most_bytes = match method.returns {
            Returns::NoValue => 0,
            Returns::ValueIfUnchanged if ops.len() == 1 => 0,
            Returns::Value | Returns::ValueIfUnchanged => VALUE_BYTES_MAX,
            Returns::Page => REPLY_BYTES_MAX,
        };
        framing_bytes += RESULT_OVERHEAD_BYTES + if most_bytes > 0 { method.key.len() } else { 0 };
        value_bytes += most_bytes;
    }
    let bytes = framing_bytes + value_bytes.min(REPLY_BYTES_MAX);
    let writes = || ops.iter().any(|op| describe(op).access != Access::Read);
    if bytes > SMALL_BYTES && writes() { bytes } else { 0 }
}

impl MethodDecoder {
    /// Adds a request's operations to `ops`.
    fn push(request: impl KvMethod, ops: &mut Vec<Op>) -> Result<Self, Error> {
        let (returns, first) = (request.returns(), ops.len());
        request.push_ops(ops)?;
        Ok(Self { key: ops[first].key.clone(), op_count: ops.len() - first, returns })
    }

    fn replies(self, replies: &mut vec::IntoIter<Reply>) -> MethodReplies<'_> {
        MethodReplies { key: self.key, count: self.op_count, replies }
    }

    /// The response of a unary call.
    pub fn response<M: KvMethod>(self, outcome: Outcome) -> Result<M::Response, Error> {
        // The call had no guard that could fail.
        if outcome.kind() != outcome::Kind::Done {
            return Err(Error::invalid("the request id was first used for another request"));
        }
        Ok(M::response(self.replies(&mut outcome.replies.into_iter())))
    }
}

impl TxnDecoder {
    pub fn response(self, outcome: Outcome) -> v1::TxnResponse {
        let succeeded = outcome.kind() == outcome::Kind::Done;
        let mut replies = outcome.replies.into_iter();
        let branch = if succeeded { self.then } else { self.otherwise };
        let results = branch.into_iter().map(|(method, respond)| v1::OperationResult {
            response: Some(respond(method.replies(&mut replies))),
        });
        v1::TxnResponse { succeeded, results: results.collect(), revision: outcome.revision }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reserved(then: Vec<Request>, otherwise: Vec<Request>) -> usize {
        let operations = |requests: Vec<_>| {
            requests.into_iter().map(|it| v1::Operation { request: Some(it) }).collect()
        };
        let (then, otherwise) = (operations(then), operations(otherwise));
        let request = v1::TxnRequest { then, otherwise, ..Default::default() };
        guarded(request, &Principal::anonymous()).unwrap().reserve_bytes
    }

    #[test]
    fn only_a_write_that_may_have_a_large_response_reserves_memory() {
        let get = || Request::Get(Default::default());
        let set = || Request::Set(Default::default());
        let claim = || Request::SetNx(Default::default());
        assert_eq!(reserved(vec![get(); 100], vec![]), 0);
        assert_eq!(reserved(vec![claim()], vec![]), 0);
        assert_eq!(reserved(vec![set(), set()], vec![get()]), 0);

        assert!(reserved(vec![Request::GetSet(Default::default())], vec![]) > VALUE_BYTES_MAX);
        assert!(reserved(vec![], vec![set(), get()]) > VALUE_BYTES_MAX);
        assert!(reserved(vec![set(), claim()], vec![]) > VALUE_BYTES_MAX);
        assert!(reserved(vec![set(); 100], vec![]) > SMALL_BYTES);
        assert!(reserved(vec![claim(); 100], vec![]) < 2 * REPLY_BYTES_MAX);
    }
}
