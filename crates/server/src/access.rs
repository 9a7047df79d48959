//! Who may do what.

use anyhow::{Result, ensure};
use axum::http::{HeaderMap, header::AUTHORIZATION};
use subtle::ConstantTimeEq;

#[derive(Clone)]
pub struct Tokens {
    client: String,
    admin: String,
}

impl Tokens {
    /// White space round a token, such as a file's last newline, is not part of it.
    pub fn new(client: &str, admin: &str) -> Result<Self> {
        let (client, admin) = (client.trim(), admin.trim());
        for (name, token) in [("client", client), ("admin", admin)] {
            ensure!(!token.is_empty(), "the {name} token is empty");
            ensure!(
                token.len() <= 256 && token.bytes().all(|byte| byte.is_ascii_graphic()),
                "the {name} token must be one word of at most 256 printable ASCII characters"
            );
        }
        ensure!(client != admin, "the client and admin tokens must differ");
        Ok(Self { client: client.into(), admin: admin.into() })
    }

    pub(crate) fn admin(&self) -> &str {
        &self.admin
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Client,
    /// Also membership, backups and limits.
    Admin,
}

/// Without tokens, everybody is an admin.
#[derive(Clone)]
pub struct PortAccess(pub Option<Tokens>);

impl PortAccess {
    pub fn is_open(&self) -> bool {
        self.0.is_none()
    }

    /// `None` if the token is wrong.
    pub fn role(&self, token: &[u8]) -> Option<Role> {
        let Some(tokens) = &self.0 else { return Some(Role::Admin) };
        let [admin, client] = [&tokens.admin, &tokens.client].map(|t| t.as_bytes().ct_eq(token));
        bool::from(admin | client).then(|| if admin.into() { Role::Admin } else { Role::Client })
    }

    /// The role that an `authorization: Bearer TOKEN` header gives.
    pub fn bearer(&self, headers: &HeaderMap) -> Option<Role> {
        self.role(bearer_token(headers).unwrap_or_default().as_bytes())
    }
}

/// What to tell a caller to whom [`PortAccess::bearer`] gave no role.
pub fn why_no_role(headers: &HeaderMap) -> &'static str {
    match bearer_token(headers) {
        Some(_) => "the token is wrong",
        None if headers.contains_key(AUTHORIZATION) => {
            "the authorization header must be `Bearer TOKEN`"
        }
        None => "this node needs a token, and none was sent",
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
