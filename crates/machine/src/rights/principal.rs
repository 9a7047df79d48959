//! Who a caller is, and what it has been given.

use std::fmt;

use bytes::Bytes;

use super::Prefixes;
use crate::command::User;

/// The SHA-256 of an access token.
pub type TokenHash = [u8; 32];

/// A caller that has logged in. The default is one that has not, and may do nothing.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Principal {
    /// A user's, or one of [`Principal::RESERVED_NAMES`].
    pub name: String,
    /// 0 unless it is a user.
    pub user_id: u64,
    pub rights: Rights,
    /// Of the token that it showed. A user may have several, which end at different times.
    pub token_hash: TokenHash,
}

/// What a caller may do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    pub keys: Prefixes,
    pub channels: Prefixes,
    pub read_only: bool,
    pub metrics: bool,
    pub backup: bool,
    /// Members, users and limits.
    pub admin: bool,
}

impl Principal {
    /// No user has these. Redis clients send the last when they are given only a password.
    pub const RESERVED_NAMES: [&str; 4] = ["client", "admin", "anonymous", "default"];

    /// The holder of the client token.
    pub fn client(token_hash: TokenHash) -> Self {
        let (keys, channels) = (Prefixes::all(), Prefixes::all());
        let rights = Rights { keys, channels, metrics: true, ..Rights::default() };
        Self { name: "client".into(), user_id: 0, rights, token_hash }
    }

    /// The holder of the admin token.
    pub fn admin(token_hash: TokenHash) -> Self {
        let client = Self::client(token_hash);
        let rights = Rights { backup: true, admin: true, ..client.rights };
        Self { name: "admin".into(), rights, ..client }
    }

    /// Anybody at all, on a node that has no tokens.
    pub fn anonymous() -> Self {
        Self { name: "anonymous".into(), ..Self::admin(TokenHash::default()) }
    }

    pub fn user(user: &User, token_hash: TokenHash) -> Self {
        let keys = user.prefixes.iter().cloned().chain(user.all_keys.then(Bytes::new));
        let rights = Rights {
            channels: Prefixes::new(keys.clone().chain(user.channel_prefixes.iter().cloned())),
            keys: Prefixes::new(keys),
            read_only: user.read_only,
            metrics: user.metrics,
            backup: user.backup,
            admin: false,
        };
        Self { name: user.name.clone(), user_id: user.id, rights, token_hash }
    }

    /// Whether a script would run the same for both, as it does under two tokens of one user.
    pub fn runs_scripts_as(&self, other: &Self) -> bool {
        // No script can use the two that are left out.
        let Rights { keys, channels, read_only, metrics, backup: _, admin: _ } = &self.rights;
        let theirs = &other.rights;
        self.user_id == other.user_id
            && (keys, channels) == (&theirs.keys, &theirs.channels)
            && (*read_only, *metrics) == (theirs.read_only, theirs.metrics)
    }

    pub fn writes_every_key(&self) -> bool {
        self.rights.keys.is_all() && !self.rights.read_only
    }

    /// Whether it may see figures that count other users' keys and channels too.
    pub fn sees_totals(&self) -> bool {
        self.rights.metrics || self.rights.keys.is_all()
    }

    /// The name under which its script with this SHA-1 is kept. Each user has names of its own, so
    /// that it cannot find, run or flush another's scripts.
    pub fn script_name(&self, sha: Bytes) -> Bytes {
        match self.user_id {
            0 => sha,
            id => [&scripts_of(id)[..], &sha].concat().into(),
        }
    }
}

/// Tells a user's few tokens apart, in less room than their hashes.
pub(crate) fn token_id(hash: &[u8]) -> u64 {
    hash.first_chunk().map_or(0, |start| u64::from_be_bytes(*start))
}

/// The name of every user's script starts with this, and no SHA-1 in hexadecimal does.
pub(crate) const USER_SCRIPTS: u8 = b':';

/// How the names of one user's scripts start.
pub(crate) fn scripts_of(user_id: u64) -> [u8; 9] {
    let mut start = [USER_SCRIPTS; 9];
    start[1..].copy_from_slice(&user_id.to_be_bytes());
    start
}

impl fmt::Debug for Principal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Principal").field("name", &self.name).finish_non_exhaustive()
    }
}
