//! `nxkv cluster init`, and its form for a job that may run any number of times.
//!
//! The node that founds a cluster insists that every listed node answers and is empty, so a survivor
//! prevents a second cluster, whether it runs or not. But nodes that have all lost their disks look
//! like new ones, and a new cluster would hand out the old one's fencing tokens again. Only something
//! kept elsewhere can tell the two apart, which is the marker file. It is made before the attempt, so
//! that no crash leaves a cluster without it, and goes again if the attempt certainly failed.

use std::{
    fs::{self, File},
    io::ErrorKind::{AlreadyExists, NotFound},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use nxkv_client::{
    Client, ErrorKind, Outcome,
    proto::{InitResponse, NodeStatus, node_status::Role, status_response::Member},
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    connect::Options,
    exit::{Exit, Failure},
    input,
    limits::{FOUNDING_POLL_INTERVAL, TIMEOUT},
    print::{self, Printer},
    signals,
};

#[derive(clap::Args)]
pub struct Args {
    /// Wait for the nodes, found a cluster only if they have none, and succeed once it serves
    #[arg(long, env = "NXKV_INIT_IF_NEEDED")]
    if_needed: bool,
    /// Make this file when there is a cluster, and exit 1 if it exists and every node is empty
    #[arg(long, env = "NXKV_INIT_MARKER", value_name = "FILE", requires = "if_needed")]
    marker: Option<PathBuf>,
}

/// How one look at the nodes ended.
enum FoundingStep {
    Founded(InitResponse),
    Serving { cluster_id: u64, nodes: usize },
    Wait(String),
}

pub async fn run(Args { if_needed, marker }: Args, options: &Options) -> Result<Exit> {
    if !if_needed {
        let founded = options.patient_admin_client().await?.cluster().init().await?;
        return print_founded(options.printer(), founded);
    }
    // As a container's first process, it would otherwise be deaf to these.
    tokio::select! {
        signal = signals::interruption()? => Ok(Exit::signalled(signal as i32)),
        exit = until_serving(marker.as_deref(), options) => exit,
    }
}

async fn until_serving(marker: Option<&Path>, options: &Options) -> Result<Exit> {
    let deadline = Instant::now() + options.admin_timeout();
    let client = options.admin_client()?.with_timeout(options.admin_timeout().max(TIMEOUT));
    let (mut said, mut exit) = (String::new(), Exit::NOT_APPLIED);
    loop {
        let why = match step(&client, marker).await {
            Ok(FoundingStep::Founded(founded)) => return print_founded(options.printer(), founded),
            Ok(FoundingStep::Serving { cluster_id, nodes }) => {
                let id = format!("{cluster_id:016x}");
                let text = format!("Cluster {id}, of size {nodes}, is already founded");
                let json = json!({"cluster_id": id, "nodes": nodes, "founded": false});
                return options.printer().result(text, json).map(|()| Exit::DONE);
            }
            Ok(FoundingStep::Wait(why)) => why,
            Err(error) => match error.downcast_ref::<nxkv_client::Error>() {
                Some(failed) if is_transient(failed) => {
                    if failed.outcome() == Outcome::Unknown {
                        exit = Exit::UNKNOWN;
                    }
                    failed.message().to_owned()
                }
                _ => return Err(error),
            },
        };
        if Instant::now() >= deadline {
            bail!(Failure(exit, format!("no cluster serves: {why}")));
        }
        if why != said {
            print::note(format_args!("waiting: {why}"));
            said = why;
        }
        sleep(FOUNDING_POLL_INTERVAL).await;
    }
}

/// A refusal may be of a node that has only just gone, or that another job has just put in a cluster.
fn is_transient(error: &nxkv_client::Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Overloaded | ErrorKind::Refused)
}

async fn step(client: &Client, marker: Option<&Path>) -> Result<FoundingStep> {
    let members = client.with_timeout(TIMEOUT).cluster().status().await?.members;
    let nodes: Vec<&NodeStatus> = members.iter().filter_map(|it| it.status.as_ref()).collect();

    if let Some(survivor) = nodes.iter().find(|node| node.role() != Role::Waiting) {
        marker.map(mark).transpose()?;
        return Ok(match nodes.iter().find(|node| node.ready) {
            Some(node) => {
                FoundingStep::Serving { cluster_id: node.cluster_id, nodes: members.len() }
            }
            None => FoundingStep::Wait(format!(
                "cluster {:016x} exists and has no quorum, and no second one is founded{}",
                survivor.cluster_id,
                absentees(&members)
            )),
        });
    }
    if nodes.len() < members.len() {
        return Ok(FoundingStep::Wait(format!("every node must answer{}", absentees(&members))));
    }

    let made = marker.map(mark).transpose()?;
    // Empty nodes that all have their ids were given them by an init that was cut short.
    let is_unfinished = nodes.iter().all(|node| node.cluster_id != 0);
    if let Some((path, Marking::WasThere)) = marker.zip(made)
        && !is_unfinished
    {
        bail!(Failure(
            Exit::NO,
            format!(
                "every node is empty, but {} shows that a cluster was founded before. Restore a \
                 backup. Or delete that file to start afresh, with fencing tokens that start again",
                path.display()
            )
        ));
    }
    let founded = client.cluster().init().await;
    if let Some((path, Marking::Made)) = marker.zip(made)
        && founded.as_ref().is_err_and(|error| error.outcome() == Outcome::NotApplied)
    {
        unmark(path)?;
    }
    Ok(FoundingStep::Founded(founded?))
}

fn absentees(members: &[Member]) -> String {
    let absent = members.iter().filter(|member| member.status.is_none());
    absent.map(|member| format!("; {}", member.error)).collect()
}

#[derive(Clone, Copy)]
enum Marking {
    Made,
    WasThere,
}

fn mark(path: &Path) -> Result<Marking> {
    let made = match File::create_new(path) {
        Err(error) if error.kind() == AlreadyExists && path.is_file() => {
            return Ok(Marking::WasThere);
        }
        made => made,
    };
    let dir = input::directory_of(path);
    let synced = made.and_then(|file| file.sync_all()).and_then(|()| File::open(dir)?.sync_all());
    synced.with_context(|| format!("cannot make the marker {}", path.display()))?;
    Ok(Marking::Made)
}

fn unmark(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove the marker {}", path.display())),
    }
}

fn print_founded(printer: Printer, founded: InitResponse) -> Result<Exit> {
    let (id, nodes) = (format!("{:016x}", founded.cluster_id), founded.nodes);
    let text = format!("Founded cluster {id}, of size {nodes}");
    printer.result(text, json!({"cluster_id": id, "nodes": nodes, "founded": true}))?;
    Ok(Exit::DONE)
}
