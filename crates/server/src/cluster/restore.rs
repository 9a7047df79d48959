//! Making a new cluster of one out of a backup, or out of a survivor's data directory.

use std::{net::SocketAddr, path::Path};

use anyhow::Result;
use nxkv_machine::Summary;
use nxkv_store::Identity;

use super::init::new_cluster_id;
use crate::env::Environment;

/// The new identity keeps the old cluster's nodes, should any come back, from joining this one. If they
/// find it at a member's address, its lineage makes them stop.
pub fn restore(
    env: &dyn Environment,
    source: &Path,
    data_dir: &Path,
    peer_listen: SocketAddr,
    progress: impl FnMut(u64, u64),
) -> Result<Summary> {
    let peer_listen = peer_listen.to_string();
    let identity = Identity { cluster_id: new_cluster_id(env), node_id: 1, peer_listen };
    let unix_us = env.unix().as_micros().try_into()?;
    Ok(nxkv_store::restore(env.platform(), source, data_dir, &identity, unix_us, progress)?)
}
