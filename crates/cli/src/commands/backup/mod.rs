//! `nxkv backup`
//!
//! A file gets its name only once it is whole and on disk, so a backup that exists is complete. A
//! pipe gets the bytes as they come: there the exit code tells, and `restore` refuses a part.

mod series;

use std::{
    io::{self, IsTerminal},
    num::NonZeroUsize,
    os::{fd::AsFd, unix::fs::FileTypeExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use serde_json::json;
use tokio::{fs::File, io::AsyncWriteExt};

use crate::{
    connect::Options,
    exit::{Exit, Failure},
    input,
    print::{self, OutputError},
    signals,
};

/// Save a consistent copy of a live cluster's data
#[derive(clap::Args)]
pub struct Args {
    /// The file to make, which must not exist; or a named pipe, or - for standard output
    file: PathBuf,
    /// FILE is a directory: add a backup that is named by the time, then delete all but the newest N
    #[arg(long, env = "NXKV_BACKUP_KEEP", value_name = "N")]
    keep: Option<NonZeroUsize>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(Args { file, keep, options }: Args) -> Result<Exit> {
    let saving = async {
        match keep {
            Some(keep) => add_to_series(&file, keep, &options).await,
            None => save(&file, &options).await,
        }
    };
    // Returning, rather than dying, is what removes a partial file.
    tokio::select! {
        biased;
        signal = signals::interruption()? => Ok(Exit::signalled(signal as i32)),
        saved = saving => saved.map(|()| Exit::DONE),
    }
}

/// Nothing is deleted until the new backup is whole and on disk.
async fn add_to_series(dir: &Path, keep: NonZeroUsize, options: &Options) -> Result<()> {
    ensure!(dir.is_dir(), "with --keep, {} must be a directory", dir.display());
    let latest = dir.join(series::name_at(SystemTime::now()));
    save(&latest, options).await?;
    let pruned = series::surplus(dir, &latest, keep)
        .and_then(|surplus| surplus.iter().try_for_each(std::fs::remove_file));
    pruned.map_err(|error| {
        let message = format!("the backup is saved, but older ones cannot be deleted: {error}");
        Failure(Exit::UNKNOWN, message).into()
    })
}

async fn save(file: &Path, options: &Options) -> Result<()> {
    if file == "-" || file == "/dev/stdout" {
        return to_stdout(options).await;
    }
    let bytes = match file.metadata() {
        Ok(found) if found.file_type().is_fifo() => to_pipe(file, options).await?,
        _ => to_new_file(file, options).await?,
    };
    let path = file.as_os_str().as_encoded_bytes();
    let text = format!("Saved {} to {}", ByteSize(bytes), print::text::escaped(path));
    options.printer().result(text, print::json::with_bytes(json!({"bytes": bytes}), "file", path))
}

async fn to_stdout(options: &Options) -> Result<()> {
    ensure!(!io::stdout().is_terminal(), "a backup is not text: send it to a file or a pipe");
    let mut output = File::from_std(io::stdout().as_fd().try_clone_to_owned()?.into());
    let bytes = download(options, &mut output, |error| OutputError(error).into()).await?;
    if output.metadata().await.map_err(OutputError)?.is_file() {
        output.sync_all().await.map_err(OutputError)?;
    }
    print::note_to_terminal(format_args!("wrote a backup of {}", ByteSize(bytes)));
    Ok(())
}

async fn to_pipe(path: &Path, options: &Options) -> Result<u64> {
    let mut pipe = File::options().write(true).open(path).await.map_err(cannot_write(path))?;
    download(options, &mut pipe, cannot_write(path)).await
}

async fn to_new_file(path: &Path, options: &Options) -> Result<u64> {
    let name = path.display();
    ensure!(path.symlink_metadata().is_err(), "{name} exists, and a backup never overwrites");
    let failed = cannot_write(path);
    let dir = input::directory_of(path);
    // Only its owner can read a temporary file, and renaming keeps that.
    let partial = tempfile::Builder::new().prefix(".nxkv-backup-").tempfile_in(dir);
    let (file, partial) = partial.map_err(failed)?.into_parts();

    let mut file = File::from_std(file);
    let bytes = download(options, &mut file, failed).await?;
    file.sync_all().await.map_err(failed)?;
    partial.persist_noclobber(path).map_err(|error| failed(error.error))?;
    // Until the directory is synced too, a power cut can undo the rename.
    std::fs::File::open(dir).and_then(|dir| dir.sync_all()).map_err(failed)?;
    Ok(bytes)
}

/// Returns the backup's length. `output` is written from another thread, as a node drops a client
/// that answers no pings while it waits for a slow reader.
async fn download(
    options: &Options,
    output: &mut File,
    failed: impl Fn(io::Error) -> anyhow::Error,
) -> Result<u64> {
    let bar = print::progress("backup [{bar:30}] {bytes} of {total_bytes}, {eta} left", 0)?;
    let mut chunks = options.patient_admin_client().await?.cluster().backup().await?;
    let (mut bytes, mut total_bytes) = (0, None);
    while let Some(chunk) = chunks.next().await? {
        output.write_all(&chunk.data).await.map_err(&failed)?;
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
    output.flush().await.map_err(failed)?;
    Ok(bytes)
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> anyhow::Error + Copy {
    move |error| anyhow::Error::new(error).context(format!("cannot write {}", path.display()))
}
