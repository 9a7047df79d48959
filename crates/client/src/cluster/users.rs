//! The calls that manage users.

use std::time::Duration;

use super::{Cluster, call};
use crate::{
    Result,
    proto::{
        AddUserRequest, ListUsersRequest, RemoveUserRequest, RotateUserRequest, UserRights,
        list_users_response::User,
    },
    retry::Effect,
};

impl Cluster {
    /// Makes a user, and returns its token. If the outcome is unknown and the user exists, nobody has
    /// its token: rotate it.
    pub async fn add_user(&self, name: &str, rights: UserRights) -> Result<String> {
        let request = AddUserRequest { name: name.to_owned(), rights: Some(rights) };
        Ok(call!(self, Once, users.add, request.clone()).await?.token)
    }

    /// Returns a new token for a user. The one that it replaces works for `keep` longer; with zero, all
    /// earlier ones end at once.
    pub async fn rotate_user(&self, name: &str, keep: Duration) -> Result<String> {
        let keep_ms = keep.as_millis().try_into().unwrap_or(u64::MAX);
        let request = RotateUserRequest { name: name.to_owned(), keep_ms };
        Ok(call!(self, Once, users.rotate, request.clone()).await?.token)
    }

    /// Removes a user, and ends its calls and connections. Its keys stay.
    pub async fn remove_user(&self, name: &str) -> Result<()> {
        let request = RemoveUserRequest { name: name.to_owned() };
        call!(self, Once, users.remove, request.clone()).await.map(drop)
    }

    /// Describes every user, in the order of their names.
    pub async fn users(&self) -> Result<Vec<User>> {
        Ok(call!(self, Read, users.list, ListUsersRequest {}).await?.users)
    }
}
