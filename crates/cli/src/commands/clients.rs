//! `nxkv clients`

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream::FuturesUnordered};
use nxkv_client::proto::ClientsResponse;

use crate::{
    connect::Options,
    exit::{Exit, Failure},
    print,
};

/// List the busiest callers of the whole cluster, over both protocols
#[derive(clap::Args)]
pub struct Args {
    /// How many to list
    #[arg(long, env = "NXKV_CLIENTS_LIMIT", value_name = "N", default_value_t = 20)]
    limit: usize,
    #[command(flatten)]
    options: Options,
}

pub async fn run(Args { limit, options }: Args) -> Result<Exit> {
    let ClientsResponse { clients, missing } =
        match options.admin_client()?.busiest_clients().await? {
            Some(answer) => answer,
            None => ask_any(&options).await?,
        };
    options.printer().clients(&clients[..limit.min(clients.len())])?;
    for node in missing {
        print::note(format_args!("without the callers of node {}: {}", node.id, node.error));
    }
    Ok(Exit::DONE)
}

/// During an upgrade the leader may be too old to answer, and another node not.
async fn ask_any(options: &Options) -> Result<ClientsResponse> {
    let clients =
        options.endpoints().map(|it| options.admin_client_of(it)).collect::<Result<Vec<_>>>()?;
    let mut failure = None;
    let mut answers: FuturesUnordered<_> = clients.iter().map(|it| it.busiest_clients()).collect();
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(Some(answer)) => return Ok(answer),
            Ok(None) => {}
            Err(error) => failure = Some(error),
        }
    }
    let why = "the leader runs 0.1.0, which does not count its callers";
    match failure {
        Some(error) => Err(error).context(format!("{why}, and another node failed")),
        None => bail!(Failure(Exit::NOT_APPLIED, format!("{why}, and so does every endpoint"))),
    }
}
