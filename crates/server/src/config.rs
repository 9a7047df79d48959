//! How a node is set up.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Result, bail, ensure};

use crate::{access::Tokens, limits::MEMBERS_MAX, peer::check_address};

#[derive(Clone)]
pub struct Config {
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    pub redis_listen: SocketAddr,
    pub peer_listen: SocketAddr,
    pub http_listen: SocketAddr,
    /// The peer addresses of the cluster to be. Empty, the node is a cluster by itself.
    pub join: Vec<String>,
    /// Accept a data directory that was last used with another `peer_listen`.
    pub moved: bool,
    /// Keep the cluster at its present feature level, so that any node can go back a release.
    pub hold_level: bool,
    /// How long followers stay loyal to a silent leader. The other Raft timings follow from it.
    pub election_timeout: Duration,
    /// The least log between two snapshots.
    pub snapshot_log_bytes: u64,
    /// For each of the gRPC and Redis ports.
    pub connections_max: usize,
    pub tls: Option<TlsFiles>,
    pub tokens: Option<Tokens>,
    /// Listen beyond loopback without TLS or tokens.
    pub insecure: bool,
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
    pub(crate) fn check(&self) -> Result<()> {
        let addresses = [self.listen, self.redis_listen, self.peer_listen, self.http_listen];
        let exposed = addresses.iter().find(|address| !address.ip().to_canonical().is_loopback());
        if let Some(address) = exposed
            && !self.insecure
            && (self.tls.is_none() || self.tokens.is_none())
        {
            bail!(
                "{address} is beyond loopback, which needs TLS (--tls-cert, --tls-key, --peer-ca) and \
                 tokens (--token-file, --admin-token-file), or else --insecure"
            );
        }

        ensure!(self.join.len() <= MEMBERS_MAX, "--join lists more than {MEMBERS_MAX} nodes");
        for (n, address) in self.join.iter().enumerate() {
            check_address(address)?;
            ensure!(!self.join[..n].contains(address), "--join lists {address} twice");
        }
        let timeouts = Duration::from_millis(60)..=Duration::from_secs(60);
        ensure!(
            timeouts.contains(&self.election_timeout),
            "--election-timeout must be 60ms to 60s"
        );
        ensure!(self.snapshot_log_bytes > 0, "--snapshot-log-bytes must not be 0");
        ensure!(self.connections_max > 0, "--max-connections must not be 0");
        Ok(())
    }
}
