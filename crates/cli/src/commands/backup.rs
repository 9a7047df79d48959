//! `nxkv backup`
//!
//! The file gets its name only once it is whole and on disk, so a backup that exists is complete.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use nix::libc::{SIGINT, SIGTERM};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    connect::Options,
    exit::{Exit, Failure},
    print,
};

/// Save a consistent copy of a live cluster's data
#[derive(clap::Args)]
pub struct Args {
    /// The file to make, which must not exist
    file: PathBuf,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<Exit> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // Returning, rather than dying, is what removes the partial file.
    tokio::select! {
        saved = save(&args) => saved,
        _ = interrupt.recv() => Ok(Exit::signalled(SIGINT)),
        _ = terminate.recv() => Ok(Exit::signalled(SIGTERM)),
    }
}

async fn save(Args { file, options }: &Args) -> Result<Exit> {
    let name = file.display();
    let cannot_write = || format!("cannot write {name}");
    ensure!(file.symlink_metadata().is_err(), "{name} exists, and a backup never overwrites");
    let dir = file.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // Only its owner can read a temporary file, and renaming keeps that.
    let partial = tempfile::Builder::new().prefix(".nxkv-backup-").tempfile_in(dir);
    let mut partial = partial.with_context(cannot_write)?;

    let bar = print::progress("backup [{bar:30}] {bytes} of {total_bytes}, {eta} left", 0)?;
    let mut chunks = options.patient_admin_client().await?.cluster().backup().await?;
    let (mut bytes, mut total_bytes) = (0, None);
    while let Some(chunk) = chunks.next().await? {
        partial.write_all(&chunk.data).with_context(cannot_write)?;
        bytes += chunk.data.len() as u64;
        total_bytes = Some(chunk.total_bytes);
        bar.set_length(chunk.total_bytes);
        bar.set_position(bytes);
    }
    if total_bytes != Some(bytes) {
        let message =
            format!("the backup ended after {bytes} of {} bytes", total_bytes.unwrap_or(0));
        bail!(Failure(Exit::NOT_APPLIED, message));
    }

    partial.as_file().sync_all().with_context(cannot_write)?;
    partial.persist_noclobber(file).map_err(|error| error.error).with_context(cannot_write)?;
    // Until the directory is synced too, a power cut can undo the rename.
    File::open(dir).and_then(|dir| dir.sync_all()).with_context(cannot_write)?;
    drop(bar);

    let path = file.as_os_str().as_encoded_bytes();
    let text = format!("Saved {} to {}", ByteSize(bytes), print::text::escaped(path));
    options
        .printer()
        .result(text, print::json::with_bytes(json!({"bytes": bytes}), "file", path))?;
    Ok(Exit::DONE)
}
