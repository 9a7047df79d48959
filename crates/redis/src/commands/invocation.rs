//! What a handler is given, and its short ways to answer.

use std::sync::Arc;

use bytes::Bytes;
use nxkv_machine::{
    Principal,
    command::{Op, Reply, op::Kind},
    op,
};

use super::{
    parsed::{InScript, Operations, ParsedCommand},
    reply::{ReplyBuilder, of_string},
};
use crate::{
    Host, SessionState,
    protocol::{RespVersion, Value},
};

/// What a connection has chosen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Settings {
    pub id: u64,
    pub db: u32,
    pub protocol: RespVersion,
    pub name: Bytes,
    pub lib_name: Bytes,
    pub lib_version: Bytes,
    pub authenticated: bool,
    /// Until it is authenticated, one with no rights.
    pub principal: Arc<Principal>,
}

impl Settings {
    pub fn new(id: u64, host: &dyn Host) -> Settings {
        let anybody = host.principal_of(b"");
        let (authenticated, principal) = (anybody.is_some(), anybody.unwrap_or_default());
        Settings { id, authenticated, principal, ..Settings::default() }
    }

    /// Not from the default, which would allocate a principal for each script.
    pub fn of_script(db: u32, principal: Arc<Principal>) -> Settings {
        let (protocol, name, lib_name, lib_version) = Default::default();
        Settings {
            id: 0,
            db,
            protocol,
            name,
            lib_name,
            lib_version,
            authenticated: true,
            principal,
        }
    }

    /// Brings `state` up to date, and tells whether the connection has a new principal or name. Nothing
    /// shared is written otherwise.
    pub fn describe(&self, state: &mut SessionState) -> bool {
        (state.db, state.is_resp3) = (self.db, self.protocol == RespVersion::Resp3);
        let is_same = Arc::ptr_eq(&state.principal, &self.principal)
            && (&state.name, &state.lib_name) == (&self.name, &self.lib_name)
            && state.lib_version == self.lib_version;
        if !is_same {
            (state.principal, state.name) = (self.principal.clone(), self.name.clone());
            (state.lib_name, state.lib_version) = (self.lib_name.clone(), self.lib_version.clone());
        }
        !is_same
    }
}

/// One use of a command. The table has checked the number of arguments.
pub(crate) struct Invocation<'a> {
    pub name: &'static str,
    /// The command's name comes first.
    pub args: &'a [Bytes],
    pub settings: &'a mut Settings,
    pub host: &'a dyn Host,
}

/// What a handler returns. The error is the reply to bad arguments.
pub(super) type Parsed = Result<ParsedCommand, Value>;

impl Invocation<'_> {
    pub fn db(&self) -> u32 {
        self.settings.db
    }

    pub fn principal(&self) -> &Principal {
        &self.settings.principal
    }

    /// The first argument.
    pub fn key(&self) -> Bytes {
        self.args[1].clone()
    }

    /// An operation on the first argument.
    pub fn op(&self, kind: Kind) -> Op {
        op::new(self.db(), self.key(), kind)
    }

    /// The command is one operation.
    pub fn one(&self, op: Op, build: impl Fn(&Reply) -> Value + Send + Sync + 'static) -> Parsed {
        self.many(vec![op], move |replies| build(&replies[0]))
    }

    /// The command is the same operation on every argument.
    pub fn each(
        &self,
        make: impl Fn(u32, Bytes) -> Op,
        build: impl Fn(&[Reply]) -> Value + Send + Sync + 'static,
    ) -> Parsed {
        self.many(self.args[1..].iter().map(|key| make(self.db(), key.clone())).collect(), build)
    }

    /// The command is several operations, which take effect together.
    pub fn many(
        &self,
        ops: Vec<Op>,
        build: impl Fn(&[Reply]) -> Value + Send + Sync + 'static,
    ) -> Parsed {
        Ok(ParsedCommand::Ops(self.operations(ops, build)))
    }

    /// For a handler that has more to say about its operations than [`Self::many`] does.
    pub fn operations(
        &self,
        ops: Vec<Op>,
        build: impl Fn(&[Reply]) -> Value + Send + Sync + 'static,
    ) -> Operations {
        assert!(!ops.is_empty(), "a command without operations knows its reply already");
        Operations { ops, reply: ReplyBuilder::new(self.name, build), in_script: InScript::Plain }
    }

    /// Replies `error` if the key holds a string, and `absent` if it is absent. Redis finds fault with some
    /// arguments only once it has found the key.
    pub fn fail_if_present(&self, error: Value, absent: Value) -> Parsed {
        self.one(op::inspect(self.db(), self.key()), move |reply| {
            of_string(reply, absent.clone(), |_| error.clone())
        })
    }
}

/// The reply is known without looking at any key.
pub(super) fn reply(value: Value) -> Parsed {
    Ok(ParsedCommand::Reply(value))
}
