//! A directory of backups that are named by their time, of which the newest few are kept.

use std::{
    fs, io,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::SystemTime,
};

/// What the names look like, with 0 for any digit. They sort by time.
const PATTERN: &str = "nxkv-00000000T000000.000Z.backup";

pub fn name_at(time: SystemTime) -> String {
    let stamp = humantime::format_rfc3339_millis(time).to_string().replace(['-', ':'], "");
    format!("nxkv-{stamp}.backup")
}

fn is_in_series(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.replace(|it: char| it.is_ascii_digit(), "0") == PATTERN && path.is_file()
}

/// The backups to delete so that `keep` remain. `latest` stays even if the clock has gone back.
pub fn surplus(dir: &Path, latest: &Path, keep: NonZeroUsize) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(dir)?.map(|entry| Ok(entry?.path()));
    let mut others = paths.collect::<io::Result<Vec<_>>>()?;
    others.retain(|path| path != latest && is_in_series(path));
    others.sort();
    others.truncate(others.len().saturating_sub(keep.get() - 1));
    Ok(others)
}
