//! Access tokens: the two that a node is given, and those that it makes for users.

use anyhow::{Result, ensure};
use nxkv_machine::TokenHash;
use ring::digest::{SHA256, digest};

use crate::{
    env::Env,
    limits::{TOKEN_BYTES_MAX, TOKENS_PER_FILE_MAX},
};

/// By this a scanner for leaked secrets knows a user's token. It also lets a node tell a token that it
/// has yet to hear of from a wrong password.
const USER_TOKEN_START: &str = "nxkv_";
/// The random numbers in a user's token, each as 16 hexadecimal digits.
const USER_TOKEN_WORDS: usize = 4;

/// The client tokens and the admin tokens. There are two of a kind while it is being rotated.
#[derive(Clone)]
pub struct Tokens {
    pub(super) client: Vec<String>,
    pub(super) admin: Vec<String>,
}

impl Tokens {
    /// Each is the text of a file, with a token on each line. White space round one is not part of it.
    pub fn new(client: &str, admin: &str) -> Result<Self> {
        let (client, admin) = (lines("client", client)?, lines("admin", admin)?);
        let is_shared = client.iter().any(|token| admin.contains(token));
        ensure!(!is_shared, "the client and admin tokens must differ");
        Ok(Self { client, admin })
    }

    /// The one that this node shows to others.
    pub(crate) fn admin(&self) -> &str {
        &self.admin[0]
    }
}

fn lines(name: &str, text: &str) -> Result<Vec<String>> {
    let tokens = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let tokens: Vec<_> = tokens.map(str::to_owned).collect();
    ensure!(!tokens.is_empty(), "the {name} token is empty");
    ensure!(
        tokens.len() <= TOKENS_PER_FILE_MAX,
        "there are more than two {name} tokens; give one, or an old and a new one on two lines"
    );
    let is_word = |token: &String| {
        token.len() <= TOKEN_BYTES_MAX && token.bytes().all(|byte| byte.is_ascii_graphic())
    };
    ensure!(
        tokens.iter().all(is_word),
        "the {name} token must be one word of at most 256 printable ASCII characters"
    );
    Ok(tokens)
}

/// A user's token has 256 random bits, so its hash needs neither a salt nor slowness.
pub fn hash(token: &[u8]) -> TokenHash {
    digest(&SHA256, token).as_ref().try_into().expect("SHA-256 has 32 bytes")
}

pub fn new_user_token(env: &Env) -> String {
    let digits: String = (0..USER_TOKEN_WORDS).map(|_| format!("{:016x}", env.random())).collect();
    format!("{USER_TOKEN_START}{digits}")
}

pub(super) fn looks_like_user_token(token: &[u8]) -> bool {
    let digits = token.strip_prefix(USER_TOKEN_START.as_bytes());
    digits.is_some_and(|digits| digits.len() == 16 * USER_TOKEN_WORDS)
}
