//! `nxkv cluster`

mod init;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use nxkv_client::Cluster;
use serde_json::json;

use crate::{
    connect::Options,
    exit::{Exit, Failure},
    print::{self, Printer},
};

/// Found, inspect and change a cluster
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Found a cluster of the nodes in the --join list
    Init(init::Args),
    /// Show every member's role, health and size; exits 1 if the cluster cannot serve
    Status,
    /// Add an empty node, and wait until it has caught up and votes
    Add {
        /// HOST:PORT of its peer port, as the members reach it
        peer: String,
    },
    /// Remove a member for good
    Remove {
        /// As `cluster status` shows it
        id: u64,
    },
    /// Make another member the leader
    Transfer {
        /// By default, the one that is furthest along
        #[arg(value_parser = clap::value_parser!(u64).range(1..))]
        id: Option<u64>,
    },
    /// Record that a member has a new peer address
    Move {
        /// As `cluster status` shows it
        id: u64,
        /// HOST:PORT of its peer port now
        peer: String,
    },
    /// Compare the members' data; exits 1 if they differ, and 3 if one could not be compared
    Check,
    /// Set how much data the store may hold
    Limit {
        /// Such as 8GiB
        size: ByteSize,
    },
}

pub async fn run(Args { action, options }: Args) -> Result<Exit> {
    let printer = options.printer();
    let cluster = match action {
        Action::Init(args) => return init::run(args, &options).await,
        Action::Status => options.admin_client()?.cluster(),
        _ => options.patient_admin_client().await?.cluster(),
    };
    match action {
        Action::Init(_) => unreachable!("it has returned above"),
        Action::Status => {
            let members = cluster.status().await?.members;
            printer.status(&members)?;
            return Ok(Exit::answer(print::cluster::is_serving(&members)));
        }
        Action::Add { peer } => {
            let id = add(&cluster, peer.trim()).await?;
            printer.result(format_args!("Added node {id}"), json!({"id": id}))?;
        }
        Action::Remove { id } => {
            cluster.remove(id).await?;
            printer.result(format_args!("Removed node {id}"), json!({"id": id}))?;
        }
        Action::Transfer { id } => {
            let id = cluster.transfer(id).await?;
            printer.result(format_args!("Node {id} leads"), json!({"leader_id": id}))?;
        }
        Action::Move { id, peer } => {
            let peer = peer.trim();
            cluster.move_node(id, peer).await?;
            let text = format!("Node {id} is now at {}", print::text::printable(peer));
            printer.result(text, json!({"id": id, "peer_address": peer}))?;
        }
        Action::Check => return check(&cluster, printer).await,
        Action::Limit { size } => {
            cluster.set_limit(size.as_u64()).await?;
            let json = json!({"data_bytes_max": size.as_u64()});
            printer.result(format_args!("The store may hold {size}"), json)?;
        }
    }
    Ok(Exit::DONE)
}

async fn add(cluster: &Cluster, peer: &str) -> Result<u64> {
    const UNFINISHED: &str = "the node does not vote yet; run this again to follow it";
    let mut steps = cluster.add(peer).await?;
    let bar = print::progress("catching up [{bar:30}] log entry {pos} of {len}, {elapsed}", 0)?;
    let mut announced = false;
    loop {
        match steps.next().await {
            Ok(Some(step)) if step.voter => return Ok(step.id),
            Ok(Some(step)) => {
                if !std::mem::replace(&mut announced, true) {
                    bar.suspend(|| print::note(format_args!("node {} is catching up", step.id)));
                }
                bar.set_length(step.target_index);
                bar.set_position(step.applied_index);
            }
            Err(error) if announced => {
                bail!(Failure(Exit::UNKNOWN, format!("{}: {UNFINISHED}", error.message())))
            }
            Err(error) => bail!(error),
            Ok(None) => bail!(Failure(Exit::UNKNOWN, UNFINISHED.to_owned())),
        }
    }
}

async fn check(cluster: &Cluster, printer: Printer) -> Result<Exit> {
    let check = cluster.check().await?;
    let digests: Vec<_> = check.replicas.iter().filter_map(|replica| replica.digest).collect();
    let (exit, verdict) = if check.agree {
        (Exit::DONE, "All members agree")
    } else if digests.windows(2).any(|pair| pair[0] != pair[1]) {
        (Exit::NO, "The members DIFFER")
    } else {
        (Exit::NOT_APPLIED, "Not every member could be compared")
    };
    printer.check(&check, &format!("{verdict} at log index {}.", check.index))?;
    Ok(exit)
}
