//! What a change to a user must be like to enter the log.

use super::describe::ensure;
use crate::{
    Invalid, Principal, TokenHash,
    command::{User, UserChange, user_change::Action},
    limits::{OLD_TOKEN_MS_MAX, USER_NAME_BYTES_MAX, USER_PREFIX_BYTES_MAX, USER_PREFIXES_MAX},
};

pub fn check_change(change: &UserChange) -> Result<(), Invalid> {
    match change.action.as_ref().ok_or(Invalid::Empty)? {
        Action::Add(user) => {
            name(&user.name)?;
            rights(user)?;
            ensure(user.id != 0 && user.old_tokens.is_empty(), Invalid::Empty)?;
            hash(&user.token_hash)
        }
        Action::Rotate(rotation) => {
            name(&rotation.name)?;
            let why = "an old token can be kept for at most 30 days";
            ensure(rotation.keep_ms <= OLD_TOKEN_MS_MAX, Invalid::User(why))?;
            hash(&rotation.token_hash)
        }
        Action::Remove(removed) => name(removed),
    }
}

fn hash(hash: &[u8]) -> Result<(), Invalid> {
    ensure(hash.len() == size_of::<TokenHash>(), Invalid::Empty)
}

fn name(name: &str) -> Result<(), Invalid> {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_');
    ensure(
        (1..=USER_NAME_BYTES_MAX).contains(&name.len()) && name.bytes().all(is_allowed),
        Invalid::User(
            "a user's name is 1 to 64 ASCII letters, digits, dots, dashes and underscores",
        ),
    )?;
    ensure(
        !Principal::RESERVED_NAMES.contains(&name),
        Invalid::User("client, admin, anonymous and default are reserved, and name no user"),
    )
}

fn rights(user: &User) -> Result<(), Invalid> {
    let must = |holds, why| ensure(holds, Invalid::User(why));
    let count = user.prefixes.len() + user.channel_prefixes.len();
    must(count <= USER_PREFIXES_MAX, "a user is limited to 64 prefixes")?;
    must(count == 0 || !user.all_keys, "a user has either all keys or prefixes")?;
    must(
        count > 0 || user.all_keys || user.metrics || user.backup,
        "a user needs some keys, channels, metrics or backups",
    )?;
    user.prefixes.iter().chain(&user.channel_prefixes).try_for_each(|prefix| {
        must(!prefix.is_empty(), "an empty prefix would give every key; to mean that, give none")?;
        must(prefix.len() <= USER_PREFIX_BYTES_MAX, "a prefix is limited to 256 bytes")?;
        must(!prefix.ends_with(b"*"), "a prefix is not a pattern; leave out the * at its end")
    })
}
