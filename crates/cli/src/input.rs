//! Turns what people type into values. Keys and values are bytes, and need not be text.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read},
    net::SocketAddr,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nxkv_client::VALUE_BYTES_MAX;

/// A key or value, as it was given.
#[derive(Clone, Default)]
pub struct Word(Vec<u8>);

impl From<OsString> for Word {
    fn from(word: OsString) -> Self {
        Self(word.into_encoded_bytes())
    }
}

impl AsRef<[u8]> for Word {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Word {
    /// The word, or for `-` all of standard input, byte for byte.
    pub fn or_stdin(self) -> Result<Self> {
        if self.0 != b"-" {
            return Ok(self);
        }
        let value = read(io::stdin(), VALUE_BYTES_MAX).context("cannot read standard input")?;
        ensure!(value.len() <= VALUE_BYTES_MAX, "the value is longer than the limit of 1 MiB");
        Ok(Self(value))
    }
}

/// A text file, less the byte order mark with which some editors begin one.
pub fn file(path: &Path, bytes_max: usize) -> Result<Vec<u8>> {
    let bytes = File::open(path).and_then(|file| read(file, bytes_max));
    let bytes = bytes.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() <= bytes_max, "{} has more than {bytes_max} bytes", path.display());
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

/// Stops one byte past the limit, so that an endless source is refused at once.
fn read(source: impl Read, bytes_max: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(bytes_max as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Letter case does not matter, so `1M` is a minute and not a month.
pub fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(&text.trim().to_lowercase()).map_err(|error| match error {
        humantime::DurationError::NumberOverflow => "that is too long".to_owned(),
        _ => "expected a number and a unit, such as 500ms, 30s, 5m or 2h".to_owned(),
    })
}

/// The items of a list with commas, less the spaces round them and any empty ones.
pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// The directory that a file is in. For a bare name `Path::parent` is empty, and cannot be opened.
pub fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.trim().parse().map_err(|_| "expected an IP address and a port, such as 127.0.0.1:7401")
}
