//! A backup is a snapshot file, taken after the call began.

use futures::{Stream, TryStreamExt};
use nxkv_machine::CheckedTxn;
use nxkv_proto::v1::BackupChunk;

use crate::{error::Error, node::Node, peer::chunks};

pub async fn backup(
    node: &Node,
) -> Result<impl Stream<Item = Result<BackupChunk, Error>> + use<>, Error> {
    // Once this is applied here, so is every write that was acknowledged before the call.
    node.control().submitter.transact(CheckedTxn::tick(), Node::deadline()).await?;
    let index = node.view().applied_index();
    let file = node.control().compaction.snapshot_through(index).await?;
    let total_bytes = file.size_bytes();
    let unreadable = |error| Error::unavailable(format!("cannot read the snapshot: {error}"));
    let chunks = chunks(file, node.env().threads().clone());
    Ok(chunks.map_ok(move |data| BackupChunk { data, total_bytes }).map_err(unreadable))
}
