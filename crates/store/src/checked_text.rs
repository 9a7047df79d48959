//! Small files that a person can read, and whose last line is a checksum of the others.

use std::path::Path;

use crate::{
    disk,
    error::{Error, Result},
};

/// Adds the checksum to whole lines.
pub(crate) fn encode(lines: &str) -> String {
    format!("{lines}crc32 {:08x}\n", crc32fast::hash(lines.as_bytes()))
}

/// `None` if there is no such file. `decode` gets all of its text, and must refuse any that does not
/// encode to the same again, which is what verifies the checksum.
pub(crate) fn read<T>(path: &Path, decode: fn(&str) -> Option<T>) -> Result<Option<T>> {
    let Some(bytes) = disk::read_if_present(path)? else { return Ok(None) };
    let decoded = str::from_utf8(&bytes).ok().and_then(decode);
    decoded.map(Some).ok_or_else(|| Error::damaged(path, "it does not match its checksum"))
}
