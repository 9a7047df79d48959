//! The options of every command that talks to a cluster.
//!
//! A token has no flag, since any user can read a process's arguments. Its variable is read here
//! and not by clap, so that no help or error text can show it.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use nxkv_client::{Client, LOCAL_ENDPOINTS};

use crate::{
    input,
    limits::{ADMIN_TIMEOUT, FILE_BYTES_MAX, TIMEOUT},
    print::Printer,
};

pub const TOKEN_VARIABLE: &str = "NXKV_TOKEN";
pub const ADMIN_TOKEN_VARIABLE: &str = "NXKV_ADMIN_TOKEN";

#[derive(clap::Args)]
#[command(next_help_heading = "Client options", next_display_order = 100)]
pub struct Options {
    /// gRPC addresses of some or all nodes
    #[arg(long, env = "NXKV_ENDPOINTS", global = true, value_name = "HOST:PORT,...")]
    #[arg(default_value = LOCAL_ENDPOINTS)]
    endpoints: String,
    /// How long a request may take, retries included [default: 5s; 1m for cluster changes, and for a backup or check that makes no progress]
    #[arg(long, env = "NXKV_TIMEOUT", global = true, value_name = "DURATION")]
    #[arg(value_parser = input::duration)]
    timeout: Option<Duration>,
    /// The database, 0 to 15
    #[arg(long, env = "NXKV_DB", global = true, value_name = "N", default_value_t = 0)]
    pub db: u32,
    /// Print JSON, one object a line
    #[arg(long, env = "NXKV_JSON", global = true)]
    json: bool,
    /// Use TLS, and trust the certificate authority in this PEM file
    #[arg(long, env = "NXKV_TLS_CA", global = true, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Read the token from this file instead of NXKV_TOKEN
    #[arg(long, env = "NXKV_TOKEN_FILE", global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// For cluster, clients, user and backup: read the admin token from this file instead of NXKV_ADMIN_TOKEN
    #[arg(long, env = "NXKV_ADMIN_TOKEN_FILE", global = true, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
}

impl Options {
    pub fn endpoints(&self) -> impl Iterator<Item = &str> {
        input::list(&self.endpoints)
    }

    pub fn client(&self) -> Result<Client> {
        self.build(&self.endpoints, self.token()?)
    }

    /// A client of just one of the endpoints.
    pub fn client_of(&self, endpoint: &str) -> Result<Client> {
        self.build(endpoint, self.token()?)
    }

    /// A client with the admin token, if one is given.
    pub fn admin_client(&self) -> Result<Client> {
        self.admin_client_of(&self.endpoints)
    }

    pub fn admin_client_of(&self, endpoints: &str) -> Result<Client> {
        let token = match first_token(self.admin_token_file.as_deref(), ADMIN_TOKEN_VARIABLE)? {
            None => self.token()?,
            token => token,
        };
        self.build(endpoints, token)
    }

    /// As [`Self::admin_client`], with time for slow work. A wrong address still fails soon.
    pub async fn patient_admin_client(&self) -> Result<Client> {
        let client = self.admin_client()?;
        client.cluster().describe().await?;
        Ok(client.with_timeout(self.admin_timeout()))
    }

    pub fn admin_timeout(&self) -> Duration {
        self.timeout.unwrap_or(ADMIN_TIMEOUT)
    }

    pub fn printer(&self) -> Printer {
        Printer::new(self.json)
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(TIMEOUT)
    }

    pub fn token(&self) -> Result<Option<String>> {
        first_token(self.token_file.as_deref(), TOKEN_VARIABLE)
    }

    pub fn tls_ca(&self) -> Result<Option<Vec<u8>>> {
        self.tls_ca.as_deref().map(|path| input::file(path, FILE_BYTES_MAX)).transpose()
    }

    fn build(&self, endpoints: &str, token: Option<String>) -> Result<Client> {
        let mut builder = Client::builder(endpoints).db(self.db).timeout(self.timeout());
        if let Some(pem) = self.tls_ca()? {
            builder = builder.tls_ca(pem);
        }
        if let Some(token) = token {
            builder = builder.token(token);
        }
        Ok(builder.build()?)
    }
}

/// A node's file may hold two while they are rotated.
fn first_token(file: Option<&Path>, variable: &str) -> Result<Option<String>> {
    let first = |text: String| text.lines().next().unwrap_or_default().trim().to_owned();
    Ok(secret(file, variable)?.map(first))
}

pub fn secret(file: Option<&Path>, variable: &str) -> Result<Option<String>> {
    let bytes = match (file, env::var_os(variable)) {
        (Some(path), _) => input::file(path, FILE_BYTES_MAX)?,
        (None, Some(value)) if !value.is_empty() => value.into_encoded_bytes(),
        (None, _) => return Ok(None),
    };
    let token = String::from_utf8(bytes).ok().context("the token is not UTF-8 text")?;
    Ok(Some(token.trim().to_owned()))
}
