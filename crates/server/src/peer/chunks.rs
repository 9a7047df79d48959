//! Reading a snapshot in pieces, for a follower or for a backup.

use std::io::{self, Read};

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use nxkv_store::{SnapshotFile, Threads};

use crate::limits::CHUNK_BYTES;

/// A snapshot's bytes, read as they are wanted.
pub fn chunks(
    file: SnapshotFile,
    threads: Threads,
) -> impl Stream<Item = io::Result<Bytes>> + Send {
    let opened = stream::once(std::future::ready(file.open()));
    let read = opened.map_ok(move |reader| {
        let threads = threads.clone();
        stream::try_unfold(reader, move |mut reader| {
            let next = threads.blocking(move || {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                reader.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
                Ok((!chunk.is_empty()).then(|| (chunk.into(), reader)))
            });
            async { next.await? }
        })
    });
    read.try_flatten()
}
