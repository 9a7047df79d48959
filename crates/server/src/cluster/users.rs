//! Adding, rotating, removing and listing users. A token is made here, and only its hash is replicated.

use bytes::Bytes;
use nxkv_machine::{
    CheckedTxn, Principal,
    command::{
        User, UserChange,
        op::Kind,
        user_change::{Action, Rotation},
    },
    op,
};
use nxkv_proto::v1::{UserRights, list_users_response};
use tokio::time::Instant;

use crate::{
    access::{hash, new_user_token},
    error::Error,
    node::{Node, only_reply},
};

/// A name as it is stored.
pub fn normal_name(typed: &str) -> String {
    typed.trim().to_ascii_lowercase()
}

/// Returns the token.
pub async fn add(
    node: &Node,
    by: &Principal,
    name: &str,
    rights: UserRights,
    deadline: Instant,
) -> Result<String, Error> {
    if !node.access().has_tokens() {
        return Err(Error::refused(
            "users need nodes with tokens, or nobody could manage them: start every node with \
             --token-file and --admin-token-file",
        ));
    }
    let UserRights { all_keys, prefixes, channel_prefixes, read_only, metrics, backup } = rights;
    let (token, token_hash) = new_token(node);
    let user = User {
        id: node.env().random().max(1),
        name: name.to_owned(),
        token_hash,
        old_tokens: Vec::new(),
        all_keys,
        prefixes,
        channel_prefixes,
        read_only,
        metrics,
        backup,
    };
    change(node, by, Action::Add(user), deadline).await.map(|()| token)
}

/// Returns the new token.
pub async fn rotate(
    node: &Node,
    by: &Principal,
    name: &str,
    keep_ms: u64,
    deadline: Instant,
) -> Result<String, Error> {
    let (token, token_hash) = new_token(node);
    let rotation = Rotation { name: name.to_owned(), token_hash, keep_ms };
    change(node, by, Action::Rotate(rotation), deadline).await.map(|()| token)
}

pub async fn remove(
    node: &Node,
    by: &Principal,
    name: &str,
    deadline: Instant,
) -> Result<(), Error> {
    change(node, by, Action::Remove(name.to_owned()), deadline).await
}

pub async fn list(node: &Node, deadline: Instant) -> Result<Vec<list_users_response::User>, Error> {
    let now_ms = node.barrier(deadline).await?.now_ms;
    let mut users = nxkv_machine::users(&node.view());
    users.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    let shown = |user: User| {
        let User { name, all_keys, prefixes, channel_prefixes, read_only, metrics, backup, .. } =
            user;
        list_users_response::User {
            name,
            rights: Some(UserRights {
                all_keys,
                prefixes,
                channel_prefixes,
                read_only,
                metrics,
                backup,
            }),
            old_tokens_ttl_ms: user
                .old_tokens
                .iter()
                .map(|old| old.until_ms.saturating_sub(now_ms))
                .collect(),
        }
    };
    Ok(users.into_iter().map(shown).collect())
}

fn new_token(node: &Node) -> (String, Bytes) {
    let token = new_user_token(node.env());
    let token_hash = Bytes::copy_from_slice(&hash(token.as_bytes()));
    (token, token_hash)
}

async fn change(
    node: &Node,
    by: &Principal,
    action: Action,
    deadline: Instant,
) -> Result<(), Error> {
    let change = Kind::ChangeUser(UserChange { action: Some(action) }.into());
    let txn = by.permit(CheckedTxn::of(op::global(change))?)?;
    only_reply(node.transact(txn, deadline).await?).map(drop)
}
