//! Who is calling. What a caller may then do is for `nxkv_machine`'s [`Principal`] to say.
//!
//! Every token that works is in one table, by its hash. It has two sources, and is made anew when
//! either changes:
//!
//! ```text
//! the token files   at the start, and on SIGHUP             client, admin
//! the state         whenever an entry has changed a user    each user's token, and its old ones
//! ```
//!
//! A token that has left the table *ends*, and with it every connection and call that logged in with it.
//!
//! A node without tokens lets anybody in as an admin, but only while the cluster has no users. A node
//! that was started without its flags, or on a restored backup, must not undo their confinement.

mod tokens;

use std::{collections::HashMap, sync::Arc};

use axum::http::{HeaderMap, header::AUTHORIZATION};
use nxkv_machine::{Principal, TokenHash, command::User};
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;
use tracing::warn;

pub use self::tokens::{Tokens, hash, new_user_token};

const NEEDS_TOKENS: &str = "the cluster has users, so this node lets in nobody else until it is \
                            started with --token-file and --admin-token-file";

/// The tokens that open this node's ports. Clones share them.
#[derive(Clone)]
pub struct PortAccess(Arc<RwLock<Table>>);

#[derive(Default)]
struct Table {
    tokens: Option<Tokens>,
    users: Vec<User>,
    /// Look-ups need not take constant time: they could give away only a hash, and not its token.
    by_hash: HashMap<TokenHash, ValidToken>,
}

/// What one token stands for.
struct ValidToken {
    principal: Arc<Principal>,
    ended: CancellationToken,
}

impl PortAccess {
    pub fn new(tokens: Option<Tokens>) -> Self {
        let mut table = Table { tokens, ..Table::default() };
        table.rebuild();
        Self(Arc::new(RwLock::new(table)))
    }

    pub fn set_tokens(&self, tokens: Tokens) {
        let mut table = self.0.write();
        table.tokens = Some(tokens);
        table.rebuild();
    }

    pub fn set_users(&self, users: Vec<User>) {
        let mut table = self.0.write();
        if table.is_open() && !users.is_empty() {
            warn!("{NEEDS_TOKENS}");
        }
        table.users = users;
        table.rebuild();
    }

    /// Whether anybody may do anything.
    pub fn is_open(&self) -> bool {
        self.0.read().is_open()
    }

    pub fn has_tokens(&self) -> bool {
        self.0.read().tokens.is_some()
    }

    /// `None` if the token is wrong, as far as this node has applied the log.
    pub fn principal(&self, token: &[u8]) -> Option<Arc<Principal>> {
        let table = self.0.read();
        // An open table has one principal, the anonymous one, under this hash.
        let hash = if table.is_open() { TokenHash::default() } else { hash(token.trim_ascii()) };
        table.by_hash.get(&hash).map(|valid| valid.principal.clone())
    }

    /// Whom an `authorization: Bearer TOKEN` header names.
    pub fn bearer(&self, headers: &HeaderMap) -> Option<Arc<Principal>> {
        self.principal(bearer_token(headers).unwrap_or_default().as_bytes())
    }

    /// Whether this could be the token of a user whom this node has yet to hear of.
    pub fn may_learn(&self, token: &[u8]) -> bool {
        tokens::looks_like_user_token(token.trim_ascii()) && self.principal(token).is_none()
    }

    /// A signal that is cancelled once the access token that `principal` showed no longer stands for it.
    pub fn ended(&self, principal: &Principal) -> CancellationToken {
        let table = self.0.read();
        match table.by_hash.get(&principal.token_hash) {
            // A child, so that callers do not share a lock each time they are polled.
            Some(valid) if std::ptr::eq(&*valid.principal, principal) => valid.ended.child_token(),
            _ => {
                let ended = CancellationToken::new();
                ended.cancel();
                ended
            }
        }
    }

    /// What to tell a caller whom [`Self::bearer`] does not know.
    pub fn why_unknown(&self, headers: &HeaderMap) -> &'static str {
        match bearer_token(headers) {
            _ if !self.has_tokens() => NEEDS_TOKENS,
            Some(_) => "the token is wrong",
            None if headers.contains_key(AUTHORIZATION) => {
                "the authorization header must be `Bearer TOKEN`"
            }
            None => "this node needs a token, and none was sent",
        }
    }
}

impl Table {
    fn is_open(&self) -> bool {
        self.tokens.is_none() && self.users.is_empty()
    }

    /// Later ones prevail, so a user's token that is also put in a token file gains nothing.
    fn principals(&self) -> Vec<Principal> {
        let mut principals = Vec::from_iter(self.is_open().then(Principal::anonymous));
        if let Some(Tokens { client, admin }) = &self.tokens {
            principals.extend(client.iter().map(|it| Principal::client(hash(it.as_bytes()))));
            principals.extend(admin.iter().map(|it| Principal::admin(hash(it.as_bytes()))));
        }
        for user in &self.users {
            let hashes = user.old_tokens.iter().map(|old| &old.hash).chain([&user.token_hash]);
            principals.extend(hashes.map(|hash| {
                Principal::user(user, hash[..].try_into().expect("it was checked before the log"))
            }));
        }
        principals
    }

    /// A token that stands for the same as before keeps its connections.
    fn rebuild(&mut self) {
        let wanted: HashMap<_, _> =
            self.principals().into_iter().map(|it| (it.token_hash, it)).collect();
        let gone = self.by_hash.extract_if(|hash, it| wanted.get(hash) != Some(&it.principal));
        gone.for_each(|(_, valid)| valid.ended.cancel());
        for (hash, principal) in wanted {
            let new =
                || ValidToken { principal: principal.into(), ended: CancellationToken::new() };
            self.by_hash.entry(hash).or_insert_with(new);
        }
    }
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
