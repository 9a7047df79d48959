//! A backup is a snapshot file, taken after the call began.

use std::io::{self, Read};

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use nxkv_machine::CheckedTxn;
use nxkv_proto::v1::BackupChunk;
use nxkv_store::SnapshotFile;
use tokio::task::spawn_blocking;

use crate::{error::Error, limits::CHUNK_BYTES, node::Node};

pub async fn backup(
    node: &Node,
) -> Result<impl Stream<Item = Result<BackupChunk, Error>> + use<>, Error> {
    node.transact(CheckedTxn::tick(), Node::deadline()).await?;
    let index = node.view().applied_index();
    let file = node.snapshot_through(index).await?;
    let total_bytes = file.size_bytes();
    let unreadable = |error| Error::unavailable(format!("cannot read the snapshot: {error}"));
    Ok(chunks(file).map_ok(move |data| BackupChunk { data, total_bytes }).map_err(unreadable))
}

/// A snapshot's bytes, read as they are wanted.
pub fn chunks(file: SnapshotFile) -> impl Stream<Item = io::Result<Bytes>> + Send {
    let opened = stream::once(std::future::ready(file.open()));
    let read = opened.map_ok(|reader| {
        stream::try_unfold(reader, |mut reader| async {
            let next = spawn_blocking(move || {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                reader.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
                Ok((!chunk.is_empty()).then(|| (chunk.into(), reader)))
            });
            next.await?
        })
    });
    read.try_flatten()
}
