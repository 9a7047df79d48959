//! The one check of what a caller may do.
//!
//! It looks at the command form, so it serves both protocols and scripts alike, and knows nothing of
//! commands. For a user with the prefix `app:`:
//!
//! ```text
//! RENAME app:1 app:2    Rename, of two keys           permitted
//! RENAME app:1 web:2    Rename, of two keys           denied, for web:2
//! SCAN 0                Scan of "", within ["app:"]   permitted, as `narrow` has added the "within"
//! FLUSHDB               Flush, of a whole database    denied
//! ```
//!
//! The node runs no client's transaction but a [`PermittedTxn`], which only this module makes. The match
//! on operations has no wildcard, so a new one does not compile until somebody has said who may send it.
//!
//! It runs on the node that receives a request. `apply` checks only that the user's token has not ended.

mod prefixes;
mod principal;

use std::ops::Deref;

use bytes::Bytes;

pub(crate) use self::principal::{USER_SCRIPTS, scripts_of, token_id};
pub use self::{
    prefixes::Prefixes,
    principal::{Principal, Rights, TokenHash},
};
use crate::{
    Access, CheckedTxn, Keys,
    command::{Guard, Op, guard, op::Kind, scan::Within},
    describe,
};

/// The most of a name that an error repeats.
const QUOTED_BYTES_MAX: usize = 128;

/// Why a caller may not do something. It quotes nothing but what that caller has sent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("this user has no permissions to access the '{}' key", quoted(.0))]
    Key(Bytes),
    #[error("this user has no permissions to access all keys that start with '{}'", quoted(.0))]
    Prefix(Bytes),
    #[error("this user has no permissions to access the '{}' channel", quoted(.0))]
    Channel(Bytes),
    #[error("this user has no permissions for a whole database, only for its own prefixes")]
    Database,
    #[error("this user has no permissions for any key or channel")]
    NoData,
    #[error("this user is read-only")]
    ReadOnly,
    #[error("this needs the metrics right")]
    Metrics,
    #[error("this needs the admin token, or the backup right")]
    Backup,
    #[error("this needs the admin token")]
    Admin,
}

fn quoted(name: &[u8]) -> String {
    name[..name.len().min(QUOTED_BYTES_MAX)].escape_ascii().to_string()
}

/// A transaction that its sender may run.
#[derive(Clone, Debug)]
pub struct PermittedTxn(CheckedTxn);

impl PermittedTxn {
    pub fn into_checked(self) -> CheckedTxn {
        self.0
    }

    /// Says that it holds the effects of this caller's scripts too, and so needs its token as well.
    pub fn add_sender(&mut self, sender: &Principal) {
        assert_eq!(sender.user_id, self.user, "a transaction is one user's");
        self.0.add_sender(sender.user_id, token_id(&sender.token_hash));
    }
}

impl Deref for PermittedTxn {
    type Target = CheckedTxn;

    fn deref(&self) -> &CheckedTxn {
        &self.0
    }
}

impl Principal {
    /// Both branches are checked, whichever will run. A guard reads its key.
    pub fn permit(&self, txn: CheckedTxn) -> Result<PermittedTxn, Denied> {
        txn.guards.iter().try_for_each(|guard| self.check_guard(guard))?;
        self.permit_effects(txn)
    }

    /// For the commit of this caller's scripts. Its guards are the speculation's own, and may span the
    /// store; all that they can tell a script is to run again.
    pub fn permit_effects(&self, mut txn: CheckedTxn) -> Result<PermittedTxn, Denied> {
        txn.ops.iter().chain(&txn.otherwise).try_for_each(|op| self.check_op(op))?;
        txn.add_sender(self.user_id, token_id(&self.token_hash));
        Ok(PermittedTxn(txn))
    }

    /// Has a scan go through this caller's keys alone. Any other operation stays as it is.
    pub fn narrow(&self, op: &mut Op) {
        if let Some(Kind::Scan(scan)) = &mut op.kind
            && !self.rights.keys.covers(&op.key)
        {
            scan.within = Some(Within { prefixes: self.rights.keys.under(&op.key) });
        }
    }

    pub fn check_op(&self, op: &Op) -> Result<(), Denied> {
        let Some(kind) = &op.kind else { return Ok(()) };
        match kind {
            Kind::Scan(scan) if let Some(Within { prefixes }) = &scan.within => {
                self.check_has_data()?;
                prefixes.iter().try_for_each(|prefix| self.check_prefix(prefix))
            }
            Kind::Get(_)
            | Kind::Set(_)
            | Kind::SetMany(_)
            | Kind::Incr(_)
            | Kind::Append(_)
            | Kind::SetRange(_)
            | Kind::BitFields(_)
            | Kind::CountBits(_)
            | Kind::Del(_)
            | Kind::Expire(_)
            | Kind::Rename(_)
            | Kind::Copy(_)
            | Kind::MoveTo(_)
            | Kind::RandomKey(_)
            | Kind::Count(_)
            | Kind::Flush(_)
            | Kind::Scan(_)
            | Kind::Collection(_)
            | Kind::Acquire(_)
            | Kind::Cancel(_) => self.check_keys_of(op),

            Kind::Publish(_) => self.check_channel(&op.key).and(self.check_writes()),
            Kind::SaveCursor(_) => self.check_key(&op.key),
            Kind::GetScript(_) | Kind::LoadScript(_) | Kind::FlushScripts(_) => {
                let is_own = self.user_id == 0 || op.key.starts_with(&scripts_of(self.user_id));
                self.check_has_data().and(require(is_own, Denied::Admin))
            }
            Kind::OpenSession(_) => self.check_has_data(),
            Kind::Time(_) => Ok(()),

            Kind::KeepWaiting(_)
            | Kind::SetLimit(_)
            | Kind::NextNodeId(_)
            | Kind::NoteNodeId(_)
            | Kind::Checkpoint(_)
            | Kind::ChangeUser(_) => require(self.rights.admin, Denied::Admin),
        }
    }

    fn check_keys_of(&self, op: &Op) -> Result<(), Denied> {
        if self.writes_every_key() {
            return Ok(());
        }
        let info = describe(op);
        if info.access == Access::Write {
            self.check_writes()?;
        }
        match info.keys {
            Keys::Prefix(prefix) => self.check_prefix(prefix),
            Keys::Database | Keys::None => require(self.rights.keys.is_all(), Denied::Database),
            Keys::One(_) | Keys::Two(..) | Keys::Across(..) | Keys::Pairs(_) | Keys::Many(..) => {
                info.keys.named(op.db).try_for_each(|(_, key)| self.check_key(key))
            }
        }
    }

    fn check_guard(&self, guard: &Guard) -> Result<(), Denied> {
        use guard::Kind::*;
        match &guard.kind {
            Some(Value(_) | Revision(_) | Token(_) | UnchangedSince(_) | QueueVersion(_)) => {
                self.check_key(&guard.key)
            }
            Some(StoreVersion(_) | Listed(_)) | None => {
                require(self.rights.keys.is_all(), Denied::Database)
            }
        }
    }

    /// Whether it may read a key.
    pub fn check_key(&self, key: &[u8]) -> Result<(), Denied> {
        check_name(&self.rights.keys, key, Denied::Key)
    }

    /// Whether it may read every key that starts so.
    pub fn check_prefix(&self, prefix: &[u8]) -> Result<(), Denied> {
        check_name(&self.rights.keys, prefix, Denied::Prefix)
    }

    /// Whether it may hear a channel, and so every channel whose name starts with that one's.
    pub fn check_channel(&self, channel: &[u8]) -> Result<(), Denied> {
        check_name(&self.rights.channels, channel, Denied::Channel)
    }

    pub fn check_writes(&self) -> Result<(), Denied> {
        require(!self.rights.read_only, Denied::ReadOnly)
    }

    /// Every key's prefix is a channel's too, so one with no channels is for metrics or backups alone.
    pub fn check_has_data(&self) -> Result<(), Denied> {
        require(!self.rights.channels.is_empty(), Denied::NoData)
    }
}

fn check_name(set: &Prefixes, name: &[u8], denied: fn(Bytes) -> Denied) -> Result<(), Denied> {
    if set.covers(name) { Ok(()) } else { Err(denied(Bytes::copy_from_slice(name))) }
}

fn require(holds: bool, otherwise: Denied) -> Result<(), Denied> {
    if holds { Ok(()) } else { Err(otherwise) }
}
