//! Reading a snapshot in pieces, for a follower or for a backup.

use std::io::{self, Read};

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use nxkv_store::SnapshotFile;
use tokio::task::spawn_blocking;

use crate::limits::CHUNK_BYTES;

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
