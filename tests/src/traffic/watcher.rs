//! A watcher that moves from node to node, when its watch fails and every few seconds anyway. It
//! records what it is sent, and repairs nothing.

use std::{sync::Arc, time::Duration};

use nxkv_proto::v1::{self as api, Reason, WatchRequest, event::Kind};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{
    connection::integer,
    journal::Journal,
    nodes::{Ports, SharedNodes},
};
use crate::{
    harness::grpc::Watches,
    history::{Event, Stream},
    refusal,
};

const STAY: Duration = Duration::from_secs(2);
const REST: Duration = Duration::from_millis(30);

pub async fn run(
    nodes: SharedNodes,
    first_seat: usize,
    prefix: String,
    journal: Arc<Journal>,
    stop: CancellationToken,
) {
    let mut stream = None;
    let roam = async {
        let mut refusals = 0;
        for seat in first_seat.. {
            let node = nodes.seated(seat);
            let Ok(Err(status)) = timeout(STAY, follow(&*node, &prefix, &mut stream)).await else {
                refusals = 0;
                continue;
            };
            match refusal(&status).map(|why| why.reason) {
                Some(Reason::HistoryGone) => refusals += 1,
                Some(Reason::Unavailable) | None => {}
                Some(_) => panic!("node {} refused a watch: {status:?}", node.number()),
            }
            // A node that restarts forgets its history, but another may still have it.
            if refusals >= nodes.all().len() {
                refusals = 0;
                stream.take().into_iter().for_each(|stream| journal.record_stream(stream));
            }
            sleep(REST).await;
        }
    };
    stop.run_until_cancelled(roam).await;
    stream.into_iter().for_each(|stream| journal.record_stream(stream));
}

/// Resumes `stream` on one node, or starts it.
async fn follow(node: &dyn Ports, prefix: &str, stream: &mut Option<Stream>) -> Result<(), Status> {
    let request = WatchRequest {
        key: prefix.to_owned().into(),
        prefix: true,
        from_revision: stream.as_ref().map_or(0, |stream| stream.through + 1),
        ..Default::default()
    };
    let mut watches = Watches::new(node.grpc()).max_decoding_message_size(usize::MAX);
    let mut responses = watches.watch(request).await?.into_inner();
    while let Some(response) = responses.message().await? {
        let stream = stream.get_or_insert_with(|| Stream {
            prefix: prefix.to_owned(),
            after: response.events.first().map_or(response.revision, |first| first.revision - 1),
            ..Stream::default()
        });
        stream.events.extend(response.events.iter().map(event));
        stream.through = response.revision;
    }
    Ok(())
}

fn event(event: &api::Event) -> Event {
    let value = integer(&event.value).ok().filter(|_| event.kind() == Kind::Put);
    let put = value.map(|value| (value, event.token));
    Event { revision: event.revision, key: event.key.escape_ascii().to_string(), put }
}
