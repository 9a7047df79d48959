//! The users: their rights, and the hashes of their tokens.
//!
//! A rotation leaves the earlier token in the record until a time on the cluster clock. The entry that
//! passes that time takes it out, so that all nodes end it at one place in the log.

use nxkv_proto::state::Meta;

use crate::{
    View,
    command::{
        Refusal, User, UserTokens,
        user::OldToken,
        user_change::{Action, Rotation},
    },
    limits::{OLD_TOKENS_MAX, USERS_MAX},
    rights::token_id,
    storage::{
        decode,
        layout::{self, USERS},
        overlay::Overlay,
    },
};

/// Every user in a state.
pub fn users(view: &dyn View) -> Vec<User> {
    view.range(&[USERS], &[USERS + 1]).map(|(_, user)| decode(user)).collect()
}

/// The table of users, by their ids. Changes are rare, so it is read through to find a name.
pub struct UserTable<'a> {
    store: Overlay<'a>,
    now_ms: u64,
    count: &'a mut u32,
    old_token_until_ms: &'a mut Option<u64>,
}

impl<'a> UserTable<'a> {
    pub fn new(store: Overlay<'a>, meta: &'a mut Meta) -> Self {
        let Meta { now_ms, users: count, old_token_until_ms, .. } = meta;
        Self { store, now_ms: *now_ms, count, old_token_until_ms }
    }

    fn has(&self, id: u64) -> bool {
        self.store.get(&layout::user(id)).is_some()
    }

    /// Whether there is such a user, and all of these tokens of its still work.
    pub fn accepts(&self, id: u64, tokens: &[u64]) -> bool {
        self.store.get(&layout::user(id)).map(decode::<UserTokens>).is_some_and(|user| {
            let hashes = || user.old_tokens.iter().map(|old| &old.hash).chain([&user.token_hash]);
            tokens.iter().all(|&token| hashes().any(|hash| token_id(hash) == token))
        })
    }

    pub fn all(&self) -> Vec<User> {
        self.store.all(&[USERS]).into_iter().map(|(_, user)| decode(user)).collect()
    }

    /// Returns the id of the user that it has changed.
    pub fn change(&mut self, action: &Action) -> Result<u64, Refusal> {
        let id = match action {
            Action::Add(user) => self.add(user),
            Action::Rotate(rotation) => self.rotate(rotation),
            Action::Remove(name) => self.remove(name),
        }?;
        self.find_next_end();
        Ok(id)
    }

    fn named(&self, name: &str) -> Result<User, Refusal> {
        self.all().into_iter().find(|user| user.name == name).ok_or(Refusal::NoSuchUser)
    }

    fn add(&mut self, user: &User) -> Result<u64, Refusal> {
        if self.has(user.id) || self.named(&user.name).is_ok() {
            return Err(Refusal::UserExists);
        }
        if *self.count >= USERS_MAX {
            return Err(Refusal::TooManyUsers);
        }
        *self.count += 1;
        self.store.store(&layout::user(user.id), user);
        Ok(user.id)
    }

    fn rotate(&mut self, rotation: &Rotation) -> Result<u64, Refusal> {
        let mut user = self.named(&rotation.name)?;
        let hash = std::mem::replace(&mut user.token_hash, rotation.token_hash.clone());
        let until_ms = self.now_ms.saturating_add(rotation.keep_ms);
        user.old_tokens.push(OldToken { hash, until_ms });
        if rotation.keep_ms == 0 {
            user.old_tokens.clear();
        }
        if user.old_tokens.len() > OLD_TOKENS_MAX {
            return Err(Refusal::TooManyOldTokens);
        }
        self.store.store(&layout::user(user.id), &user);
        Ok(user.id)
    }

    fn remove(&mut self, name: &str) -> Result<u64, Refusal> {
        let id = self.named(name)?.id;
        *self.count -= 1;
        self.store.erase(&layout::user(id));
        Ok(id)
    }

    pub fn drop_ended_tokens(&mut self) {
        if self.old_token_until_ms.is_none_or(|until_ms| self.now_ms <= until_ms) {
            return;
        }
        for mut user in self.all() {
            let before = user.old_tokens.len();
            user.old_tokens.retain(|old| self.now_ms <= old.until_ms);
            if user.old_tokens.len() < before {
                self.store.store(&layout::user(user.id), &user);
            }
        }
        self.find_next_end();
    }

    fn find_next_end(&mut self) {
        let old_tokens = self.all().into_iter().flat_map(|user| user.old_tokens);
        *self.old_token_until_ms = old_tokens.map(|old| old.until_ms).min();
    }
}
