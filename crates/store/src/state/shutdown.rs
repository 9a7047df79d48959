//! Keeping `state/` across a clean shutdown, and only then.
//!
//! sled can fail to open after a power cut, and can return wrong data from a damaged file without
//! noticing. So a clean shutdown leaves a marker with a checksum of sled's files and a digest of its
//! records. The next start removes the marker before anything else, lets sled see the files only if
//! they match, and believes sled only if a full scan matches too.

use std::{
    fs,
    io::{self, BufRead, BufReader},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use bytes::Buf;
use nxkv_machine::summary;
use xxhash_rust::xxh3::Xxh3Default;

use super::{layers::Layers, tree::Tree};
use crate::{
    SnapshotMeta,
    disk::{self, Disk},
    error::{Context, Error, Result},
    limits::Limits,
    progress::ProgressLog,
    snapshot::format::{SnapshotReader, SnapshotWriter},
};

/// In `state/`: the files' checksum and the records' digest, then the name of sled's directory.
const MARKER: &str = "clean";
/// In sled's directory: the position and the resident records, as a snapshot.
const RESIDENT: &str = "resident.snap";

/// Closes sled and marks `dir` clean. The buffer must be empty.
pub(super) fn save(dir: &Path, layers: &Layers) -> Result<()> {
    let disk = Disk::os();
    let sled_dir = &layers.sled_tier.tree.dir();
    layers.sled_tier.close();

    let path = sled_dir.join(RESIDENT);
    let mut writer =
        SnapshotWriter::new(disk.stage(&path)?, &layers.position, summary(layers).level)?;
    layers.resident.iter().try_for_each(|(key, value)| writer.push(key, value))?;
    writer.finish()?.commit(&path)?;

    // sled's own flush does not make its files durable.
    for path in walk(sled_dir)? {
        fs::File::open(&path).and_then(|file| file.sync_all()).cannot("sync", &path)?;
    }
    let name = sled_dir.file_name().unwrap_or_default().as_bytes();
    let marker = [&checksum(sled_dir)?.to_le_bytes(), &layers.digest.to_le_bytes(), name].concat();
    disk.replace(&dir.join(MARKER), &marker)
}

/// The state that a clean shutdown left in `dir`, if `fits` its position. An error says why not.
pub(super) fn reuse(
    dir: &Path,
    limits: &Limits,
    fits: impl FnOnce(&SnapshotMeta) -> Result<bool>,
) -> Result<Option<Layers>> {
    let path = dir.join(MARKER);
    let marker = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.cannot("read", &path)?,
    };
    Disk::os().remove(&path)?;

    let mut fields = marker.as_slice();
    let (files, digest) = (fields.try_get_u64_le(), fields.try_get_u64_le());
    let entries = disk::list(dir)?;
    let named = |path: &&PathBuf| path.file_name().is_some_and(|name| name.as_bytes() == fields);
    let sled_dir = match entries.iter().find(named) {
        Some(sled_dir) if files == Ok(checksum(sled_dir)?) => sled_dir,
        _ => return Err(Error::damaged(dir, "its files have changed since the shutdown")),
    };
    let resident = SnapshotReader::open(&sled_dir.join(RESIDENT))?;
    if !fits(&resident.meta)? {
        return Ok(None);
    }
    entries.iter().filter(|path| *path != sled_dir).try_for_each(|path| disk::remove_all(path))?;

    let mut layers = Layers::over(Tree::open(sled_dir, limits)?);
    layers.load(resident, |_| {})?;
    let mut progress = ProgressLog::new("verifying the stored state");
    for record in layers.sled_tier.clone().tree.try_range(&[], None) {
        let (key, value) = record?;
        layers.account(&key, None, Some(&value));
        progress.report_bytes(layers.live_bytes);
    }
    if digest != Ok(layers.digest) {
        return Err(Error::damaged(dir, "its records have changed since the shutdown"));
    }
    // What sled lost before the stop is not known, so its size alone decides on a rewrite.
    layers.dead_bytes = layers.live_bytes;
    Ok(Some(layers))
}

/// A hash of the names and contents of all that is under a directory.
fn checksum(dir: &Path) -> Result<u64> {
    let mut hasher = Xxh3Default::new();
    let (mut progress, mut read_bytes) = (ProgressLog::new("checksumming the state's files"), 0);
    for path in walk(dir)?.iter().filter(|path| path.is_file()) {
        hasher.update(path.strip_prefix(dir).unwrap_or(path).as_os_str().as_bytes());
        let mut file =
            BufReader::with_capacity(1 << 18, fs::File::open(path).cannot("open", path)?);
        while let chunk @ [_, ..] = file.fill_buf().cannot("read", path)? {
            let length = chunk.len();
            hasher.update(chunk);
            file.consume(length);
            read_bytes += length as u64;
            progress.report_bytes(read_bytes);
        }
    }
    Ok(hasher.digest())
}

/// A path and everything under it.
fn walk(path: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = vec![path.to_owned()];
    if path.is_dir() {
        for child in disk::list(path)? {
            paths.extend(walk(&child)?);
        }
    }
    Ok(paths)
}
