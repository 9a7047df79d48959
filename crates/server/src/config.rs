//! How a node is set up.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Result, bail, ensure};
use tonic::codegen::http::uri::Authority;

use crate::{
    access::Tokens,
    error::Error,
    limits::{ELECTION_TIMEOUT_MAX, ELECTION_TIMEOUT_MIN, MEMBERS_MAX},
};

/// The flags of `nxkv serve`.
#[derive(Clone)]
pub struct Config {
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    pub redis_listen: SocketAddr,
    pub peer_listen: SocketAddr,
    pub http_listen: SocketAddr,
    pub sentinel: Option<SentinelConfig>,
    /// The peer addresses of the cluster to be. Empty, the node is a cluster by itself.
    pub join: Vec<String>,
    /// Accept a data directory that was last used with another `peer_listen`.
    pub moved: bool,
    /// Keep the cluster at its present feature level, so that any node can go back a release.
    pub hold_level: bool,
    /// How long followers wait for a silent leader. The other Raft timings follow from it.
    pub election_timeout: Duration,
    /// The least log between two snapshots.
    pub snapshot_log_bytes: u64,
    /// For each of the gRPC, Redis and Sentinel ports.
    pub connections_max: usize,
    pub tls: Option<TlsFiles>,
    pub tokens: Option<Tokens>,
    /// Listen beyond loopback, or be a member of a cluster with users, without TLS or tokens.
    pub insecure: bool,
}

/// The Sentinel port, and what it tells clients about this node.
#[derive(Clone)]
pub struct SentinelConfig {
    pub listen: SocketAddr,
    /// What clients call the master.
    pub name: String,
    /// Ask for no token, even if the other ports do.
    pub open: bool,
    /// Where clients reach this node, if not where it listens.
    pub advertise_host: Option<String>,
    pub advertise_redis_port: Option<u16>,
    pub advertise_sentinel_port: Option<u16>,
}

/// PEM files.
#[derive(Clone)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// Whoever has a certificate from this authority is a peer.
    pub peer_ca: PathBuf,
}

impl Config {
    /// Refuses settings that are unsafe or cannot work, in the terms of their flags.
    pub(crate) fn check(&self) -> Result<()> {
        let addresses = [self.listen, self.redis_listen, self.peer_listen, self.http_listen];
        let mut addresses = addresses.iter().chain(self.sentinel.as_ref().map(|it| &it.listen));
        let exposed = addresses.find(|address| !address.ip().to_canonical().is_loopback());
        if let Some(address) = exposed
            && !self.insecure
            && (self.tls.is_none() || self.tokens.is_none())
        {
            bail!(
                "{address} is beyond loopback, which needs TLS (--tls-cert, --tls-key, --peer-ca) and \
                 tokens (--token-file, --admin-token-file), or else --insecure"
            );
        }

        if let Some(sentinel) = self.sentinel.as_ref().filter(|it| it.advertise_host.is_none()) {
            for address in [self.redis_listen, sentinel.listen] {
                ensure!(
                    !address.ip().is_unspecified(),
                    "the Sentinel port cannot send clients to {address}; give --advertise-host"
                );
            }
        }

        ensure!(self.join.len() <= MEMBERS_MAX, "--join lists more than {MEMBERS_MAX} nodes");
        for (n, address) in self.join.iter().enumerate() {
            check_address(address)?;
            ensure!(!self.join[..n].contains(address), "--join lists {address} twice");
        }
        let timeouts = ELECTION_TIMEOUT_MIN..=ELECTION_TIMEOUT_MAX;
        ensure!(
            timeouts.contains(&self.election_timeout),
            "--election-timeout must be {ELECTION_TIMEOUT_MIN:?} to {ELECTION_TIMEOUT_MAX:?}"
        );
        ensure!(self.snapshot_log_bytes > 0, "--snapshot-log-bytes must not be 0");
        ensure!(self.connections_max > 0, "--max-connections must not be 0");
        Ok(())
    }
}

pub fn check_address(address: &str) -> Result<(), Error> {
    let parsed = address.parse::<Authority>().ok().filter(|it| !it.as_str().contains('@'));
    match parsed
        .is_some_and(|it| !it.host().is_empty() && it.port_u16().is_some_and(|port| port > 0))
    {
        true => Ok(()),
        false => Err(Error::invalid(format!("{address:?} is not a HOST:PORT address"))),
    }
}
