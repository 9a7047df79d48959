//! The `Users` service.

use std::time::Duration;

use nxkv_proto::v1::{users_server::Users, *};
use tonic::{Request, Response};

use super::{GrpcService, RpcResult, caller};
use crate::cluster::users;

#[tonic::async_trait]
impl Users for GrpcService {
    async fn add(&self, request: Request<AddUserRequest>) -> RpcResult<UserToken> {
        let (caller, deadline) = (caller(&request).clone(), self.deadline(&request));
        let AddUserRequest { name, rights } = request.into_inner();
        let (name, rights) = (users::normal_name(&name), rights.unwrap_or_default());
        let what = format!("add user {} with {}", shown(&name), summary(&rights));
        let add = users::add(&self.node, &caller.principal, &name, rights, deadline);
        Ok(Response::new(UserToken { token: caller.audited(what, add).await? }))
    }

    async fn rotate(&self, request: Request<RotateUserRequest>) -> RpcResult<UserToken> {
        let (caller, deadline) = (caller(&request), self.deadline(&request));
        let (name, keep_ms) =
            (users::normal_name(&request.get_ref().name), request.get_ref().keep_ms);
        let keep = humantime::format_duration(Duration::from_millis(keep_ms));
        let what = format!("rotate user {}, and keep its old tokens for {keep}", shown(&name));
        let rotate = users::rotate(&self.node, &caller.principal, &name, keep_ms, deadline);
        Ok(Response::new(UserToken { token: caller.audited(what, rotate).await? }))
    }

    async fn remove(&self, request: Request<RemoveUserRequest>) -> RpcResult<RemoveUserResponse> {
        let (caller, deadline) = (caller(&request), self.deadline(&request));
        let name = users::normal_name(&request.get_ref().name);
        let remove = users::remove(&self.node, &caller.principal, &name, deadline);
        caller.audited(format!("remove user {}", shown(&name)), remove).await?;
        Ok(Response::new(RemoveUserResponse {}))
    }

    async fn list(&self, request: Request<ListUsersRequest>) -> RpcResult<ListUsersResponse> {
        let users = users::list(&self.node, self.deadline(&request)).await?;
        Ok(Response::new(ListUsersResponse { users }))
    }
}

/// A name that has not been checked yet, for the audit log. One that is too long may be a token, typed
/// in its place.
fn shown(name: &str) -> String {
    match name.len() <= nxkv_machine::limits::USER_NAME_BYTES_MAX {
        true => format!("{name:?}"),
        false => "of an overlong name".to_owned(),
    }
}

/// Prefixes are only counted, as no part of a key goes into the log.
fn summary(rights: &UserRights) -> String {
    let count = rights.prefixes.len() + rights.channel_prefixes.len();
    let parts = [
        (rights.all_keys, "all keys"),
        (count == 1, "1 prefix"),
        (count > 1, &format!("{count} prefixes")),
        (rights.read_only, "read-only"),
        (rights.metrics, "metrics"),
        (rights.backup, "backups"),
    ];
    let given: Vec<_> = parts.iter().filter(|(is_given, _)| *is_given).map(|it| it.1).collect();
    if given.is_empty() { "no rights".to_owned() } else { given.join(", ") }
}
