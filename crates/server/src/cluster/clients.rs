//! The busiest callers of the whole cluster.

use std::collections::BTreeMap;

use futures::future::join_all;
use nxkv_proto::{
    peer::Empty,
    v1::{ClientActivity, ClientsResponse, clients_response::Missing},
};
use tokio::time::timeout;
use tonic::Code;

use crate::{
    activity::busiest_first,
    node::Node,
    peer::{Lane, cause},
};

/// Asks every member, and names those that gave no answer.
pub async fn busiest(node: &Node) -> ClientsResponse {
    let member = node.control().consensus.member();
    let membership = member.map(|member| member.membership()).unwrap_or_default();
    let asked = membership.nodes().map(|(&id, it)| ask(node, id, it.addr.clone()));
    let answers = join_all(asked.collect::<Vec<_>>()).await;
    let (mut sums, mut missing) = (BTreeMap::<_, ClientActivity>::new(), Vec::new());
    for answer in answers {
        for client in answer.map_err(|it| missing.push(it)).unwrap_or_default() {
            let who =
                [&client.user, &client.host, &client.protocol, &client.name].map(String::clone);
            let add = |sum: &mut ClientActivity| {
                sum.per_second += client.per_second;
                sum.last_minute += client.last_minute;
                sum.nodes.extend(&client.nodes);
            };
            sums.entry(who).and_modify(add).or_insert(client);
        }
    }
    ClientsResponse { clients: busiest_first(sums.into_values().collect()), missing }
}

async fn ask(node: &Node, id: u64, address: String) -> Result<Vec<ClientActivity>, Missing> {
    let consensus = &node.control().consensus;
    if consensus.is_me(id) {
        return Ok(node.callers().busiest(id));
    }
    let missing = |error: String| Missing { id, error };
    let mut peer = consensus.call(id, &address, Lane::Control).map_err(|it| missing(it.message))?;
    match timeout(consensus.peers().answer_timeout(), peer.clients(Empty {})).await {
        Ok(Ok(answer)) => Ok(answer.into_inner().clients),
        Ok(Err(status)) if status.code() == Code::Unimplemented => {
            Err(missing("it runs 0.1.0, which does not count its callers".into()))
        }
        Ok(Err(status)) => Err(missing(cause(&status))),
        Err(_) => Err(missing("timed out".into())),
    }
}
