//! The `Watch` service.

use futures::{StreamExt, TryStreamExt, stream};
use nxkv_machine::{Change, command::Item};
use nxkv_proto::v1::{Event, WatchRequest, WatchResponse, event::Kind, watch_server::Watch};
use tonic::{Request, Response};

use super::{GrpcService, RpcResult, RpcStream, caller, in_chunks, methods::value_type};
use crate::{
    error::Error,
    node::{Filter, Node, Start, Update},
};

fn present(item: Item) -> Event {
    let r#type = value_type(item.r#type());
    let Item { key, value, revision, token, .. } = item;
    Event { kind: Kind::Put.into(), key, value, revision, token, r#type }
}

fn response((events, revision): Update) -> WatchResponse {
    let events = events.into_iter().map(|event| {
        let kind = match event.change {
            Change::Put => Kind::Put,
            Change::Delete => Kind::Delete,
            Change::Expire => Kind::Expire,
            Change::Flush => Kind::Flush,
        };
        let (value, token) = event.value_and_token();
        let (kind, r#type) = (kind.into(), value_type(event.value_type()));
        Event { kind, key: event.key, value, revision: event.revision, token, r#type }
    });
    WatchResponse { events: events.collect(), revision, initial: false }
}

#[tonic::async_trait]
impl Watch for GrpcService {
    type WatchStream = RpcStream<WatchResponse>;

    async fn watch(&self, request: Request<WatchRequest>) -> RpcResult<Self::WatchStream> {
        // A caller's deadline is for the whole watch.
        let deadline = self.deadline(&request).min(Node::deadline());
        let by = caller(&request).principal.clone();
        let WatchRequest { key, prefix, from_revision, initial_state, db } = request.into_inner();
        let responses = self.counted("watch", async {
            let start = match (from_revision, initial_state) {
                (0, false) => Start::Now,
                (0, true) => Start::WithState,
                (from, false) => Start::From(from),
                _ => {
                    return Err(Error::invalid(
                        "from_revision and initial_state exclude each other",
                    ));
                }
            };
            let (watch, state) =
                self.node.watch(&by, Filter { db, key, prefix }, start, deadline).await?;

            let permit = self.admission.listing(state.as_ref().map_or(0, |state| state.bytes))?;
            let initial = state.map(|state| {
                let chunks =
                    in_chunks(state.items.into_iter().map(present)).inspect(move |_| _ = &permit);
                chunks.map(|events| WatchResponse { events, revision: 0, initial: true })
            });
            let started = response((Vec::new(), watch.started_after));
            let updates = stream::try_unfold(watch, |watch| async {
                Ok::<_, Error>(Some((response(watch.next().await?), watch)))
            });
            Ok(stream::iter(initial.into_iter().flatten().chain([started]))
                .map(Ok)
                .chain(updates.err_into())
                .boxed())
        });
        Ok(Response::new(responses.await?))
    }
}
