//! What each `Kv` method means: the operations that its request becomes, and the response that their
//! replies become. A unary call, a `Txn` and a `Pipeline` all use this one translation.

use std::vec;

use bytes::Bytes;
use nxkv_machine::{
    Invalid,
    command::{self, Condition, Expiry, Op, Reply, op::Kind},
    limits::TTL_MS_MAX,
    op,
};
use nxkv_proto::v1::*;
use prost::Message;

use super::limits::SCAN_LIMIT_DEFAULT;
use crate::error::Error;

/// The request of a `Kv` method.
pub trait KvMethod: Message {
    type Response: Message;
    /// The label under which its calls are counted.
    const NAME: &'static str;

    fn returns(&self) -> Returns;

    /// Takes out the request id, which only writes have.
    fn take_id(&mut self) -> Option<RequestId>;

    /// How many operations [`Self::push_ops`] will add.
    fn op_count(&self) -> usize {
        1
    }

    fn push_ops(self, ops: &mut Vec<Op>) -> Result<(), Error>;

    fn response(replies: MethodReplies) -> Self::Response;
}

/// The stored data that a response may carry, which is what can make it large.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Returns {
    NoValue,
    Value,
    /// A value, but only if the request changed nothing: a SETNX that loses is shown the holder.
    ValueIfUnchanged,
    Page,
}

/// The replies to one request's operations.
///
/// A caller who reuses a request id for another request gets the first one's replies. So there may be
/// too few of them, or of another shape, and what is missing is taken as empty.
pub struct MethodReplies<'a> {
    /// The request's key, which replies do not repeat.
    pub key: Bytes,
    pub count: usize,
    pub replies: &'a mut vec::IntoIter<Reply>,
}

impl MethodReplies<'_> {
    fn only(self) -> Reply {
        self.replies.next().unwrap_or_default()
    }

    /// The reply, and the item that it found.
    fn with_item(self) -> (Reply, Option<Item>) {
        let mut reply = self.replies.next().unwrap_or_default();
        let found = reply.item.take().map(|found| item(self.key, found));
        (reply, found)
    }
}

impl KvMethod for SetRequest {
    type Response = SetResponse;
    const NAME: &'static str = "set";

    fn returns(&self) -> Returns {
        match (self.return_previous, &self.condition) {
            (false, _) => Returns::NoValue,
            (true, Some(set_request::Condition::IfAbsent(true))) => Returns::ValueIfUnchanged,
            (true, _) => Returns::Value,
        }
    }

    fn take_id(&mut self) -> Option<RequestId> {
        self.id.take()
    }

    fn push_ops(self, ops: &mut Vec<Op>) -> Result<(), Error> {
        use set_request::{Condition, Expiry};
        let when = match self.condition {
            None | Some(Condition::IfAbsent(false) | Condition::IfPresent(false)) => op::always(),
            Some(Condition::IfAbsent(true)) => op::absent(),
            Some(Condition::IfPresent(true)) => op::present(),
            Some(Condition::IfEqual(value)) => op::equal(value),
            Some(Condition::IfNotEqual(value)) => op::not_equal(value),
        };
        let expiry = match self.expiry {
            None | Some(Expiry::KeepTtl(false)) => op::never(),
            Some(Expiry::KeepTtl(true)) => op::keep_ttl(),
            Some(Expiry::TtlMs(ttl_ms)) => ttl(ttl_ms)?,
        };
        ops.push(op::new(self.db, self.key, set(self.value, when, expiry, self.return_previous)));
        Ok(())
    }

    fn response(replies: MethodReplies) -> SetResponse {
        let (reply, previous) = replies.with_item();
        SetResponse { set: reply.done, previous, token: reply.token }
    }
}

impl KvMethod for SetNxRequest {
    type Response = SetNxResponse;
    const NAME: &'static str = "setnx";

    fn returns(&self) -> Returns {
        Returns::ValueIfUnchanged
    }

    fn take_id(&mut self) -> Option<RequestId> {
        self.id.take()
    }

    fn push_ops(self, ops: &mut Vec<Op>) -> Result<(), Error> {
        let expiry = self.ttl_ms.map_or(Ok(op::never()), ttl)?;
        ops.push(op::new(self.db, self.key, set(self.value, op::absent(), expiry, true)));
        Ok(())
    }

    fn response(replies: MethodReplies) -> SetNxResponse {
        let (reply, holder) = replies.with_item();
        SetNxResponse { set: reply.done, holder, token: reply.token }
    }
}

impl KvMethod for GetSetRequest {
    type Response = GetSetResponse;
    const NAME: &'static str = "getset";

    fn returns(&self) -> Returns {
        Returns::Value
    }

    fn take_id(&mut self) -> Option<RequestId> {
        self.id.take()
    }

    fn push_ops(self, ops: &mut Vec<Op>) -> Result<(), Error> {
        ops.push(op::new(self.db, self.key, set(self.value, op::always(), op::never(), true)));
        Ok(())
    }

    fn response(replies: MethodReplies) -> GetSetResponse {
        let (reply, previous) = replies.with_item();
        GetSetResponse { previous, token: reply.token }
    }
}

impl KvMethod for DelRequest {
    type Response = DelResponse;
    const NAME: &'static str = "del";

    fn returns(&self) -> Returns {
        Returns::NoValue
    }

    fn take_id(&mut self) -> Option<RequestId> {
        self.id.take()
    }

    fn op_count(&self) -> usize {
        self.keys.len()
    }

    fn push_ops(self, ops: &mut Vec<Op>) -> Result<(), Error> {
        if self.keys.is_empty() {
            return Err(Error::invalid("there is no key to delete"));
        }
        let when = self.if_equal.map_or(op::always(), op::equal);
        ops.extend(self.keys.into_iter().map(|key| op::del(self.db, key, when.clone())));
        Ok(())
    }

    fn response(MethodReplies { count, replies, .. }: MethodReplies) -> DelResponse {
        DelResponse { deleted: replies.take(count).filter(|reply| reply.done).count() as u64 }
    }
}

impl KvMethod for GetRequest {
    type Response = GetResponse;
    const NAME: &'static str = "get";

    fn returns(&self) -> Returns {
        Returns::Value
    }

    fn take_id(&mut self) -> Option<RequestId> {
        None
    }

    fn push_ops(self, ops: &mut Vec<Op>) -> Result<(), Error> {
        ops.push(op::get(self.db, self.key));
        Ok(())
    }

    fn response(replies: MethodReplies) -> GetResponse {
        GetResponse { item: replies.with_item().1 }
    }
}

impl KvMethod for ExpireRequest {
    type Response = ExpireResponse;
    const NAME: &'static str = "expire";

    fn returns(&self) -> Returns {
        Returns::NoValue
    }

    fn take_id(&mut self) -> Option<RequestId> {
        self.id.take()
    }

    fn push_ops(self, ops: &mut Vec<Op>) -> Result<(), Error> {
        ops.push(op::expire(self.db, self.key, ttl(self.ttl_ms)?));
        Ok(())
    }

    fn response(replies: MethodReplies) -> ExpireResponse {
        ExpireResponse { changed: replies.only().done }
    }
}

impl KvMethod for PersistRequest {
    type Response = PersistResponse;
    const NAME: &'static str = "persist";

    fn returns(&self) -> Returns {
        Returns::NoValue
    }

    fn take_id(&mut self) -> Option<RequestId> {
        self.id.take()
    }

    fn push_ops(self, ops: &mut Vec<Op>) -> Result<(), Error> {
        ops.push(op::expire(self.db, self.key, op::never()));
        Ok(())
    }

    fn response(replies: MethodReplies) -> PersistResponse {
        PersistResponse { changed: replies.only().done }
    }
}

impl KvMethod for TtlRequest {
    type Response = TtlResponse;
    const NAME: &'static str = "ttl";

    fn returns(&self) -> Returns {
        Returns::NoValue
    }

    fn take_id(&mut self) -> Option<RequestId> {
        None
    }

    fn push_ops(self, ops: &mut Vec<Op>) -> Result<(), Error> {
        ops.push(op::inspect(self.db, self.key));
        Ok(())
    }

    fn response(replies: MethodReplies) -> TtlResponse {
        let found = replies.only().item;
        found.map_or_else(TtlResponse::default, |found| TtlResponse {
            exists: true,
            ttl_ms: found.ttl_ms,
            r#type: value_type(found.r#type()),
        })
    }
}

impl KvMethod for IncrRequest {
    type Response = IncrResponse;
    const NAME: &'static str = "incr";

    fn returns(&self) -> Returns {
        Returns::NoValue
    }

    fn take_id(&mut self) -> Option<RequestId> {
        self.id.take()
    }

    fn push_ops(self, ops: &mut Vec<Op>) -> Result<(), Error> {
        ops.push(op::new(self.db, self.key, Kind::Incr(self.by.unwrap_or(1))));
        Ok(())
    }

    fn response(replies: MethodReplies) -> IncrResponse {
        IncrResponse { value: replies.only().number }
    }
}

impl KvMethod for ScanRequest {
    type Response = ScanResponse;
    const NAME: &'static str = "scan";

    fn returns(&self) -> Returns {
        Returns::Page
    }

    fn take_id(&mut self) -> Option<RequestId> {
        None
    }

    fn push_ops(self, ops: &mut Vec<Op>) -> Result<(), Error> {
        ops.push(scan(self.db, self.prefix, self.after, self.limit, self.keys_only));
        Ok(())
    }

    fn response(replies: MethodReplies) -> ScanResponse {
        let page = *replies.only().page.unwrap_or_default();
        let items = page.items.into_iter().map(|it| item(it.key.clone(), it)).collect();
        ScanResponse { items, next_after: page.next_after }
    }
}

pub fn scan(db: u32, prefix: Bytes, after: Option<Bytes>, limit: u32, without_values: bool) -> Op {
    let limit = if limit == 0 { SCAN_LIMIT_DEFAULT } else { limit };
    let scan = command::Scan { after, limit, without_values, cursor: None, within: None };
    op::new(db, prefix, Kind::Scan(scan))
}

fn set(value: Bytes, when: Condition, expiry: Expiry, return_previous: bool) -> Kind {
    Kind::Set(command::Set { value, when: Some(when), expiry: Some(expiry), return_previous })
}

fn ttl(ttl_ms: u64) -> Result<Expiry, Invalid> {
    if ttl_ms > TTL_MS_MAX { Err(Invalid::Ttl(ttl_ms)) } else { Ok(op::after_ms(ttl_ms)) }
}

fn item(key: Bytes, item: command::Item) -> Item {
    let r#type = value_type(item.r#type());
    let command::Item { value, ttl_ms, revision, token, .. } = item;
    Item { key, value, ttl_ms, revision, token, r#type }
}

/// A type as a public message holds it.
pub fn value_type(value_type: command::ValueType) -> i32 {
    i32::from(match value_type {
        command::ValueType::String => ValueType::String,
        command::ValueType::Hash => ValueType::Hash,
        command::ValueType::List => ValueType::List,
        command::ValueType::Set => ValueType::Set,
        command::ValueType::SortedSet => ValueType::SortedSet,
    })
}
