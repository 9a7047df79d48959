//! A script's text and its name.

use bytes::Bytes;

use crate::protocol::{Value, excerpt};

/// A script as the client wrote it.
#[derive(Debug)]
pub(crate) struct Script {
    /// The SHA-1 of the body, in lower-case hexadecimal.
    pub sha: Bytes,
    pub body: Bytes,
}

impl Script {
    pub fn new(body: Bytes) -> Script {
        Script { sha: sha1_hex(&body).into(), body }
    }

    /// The Lua code, with its line numbers kept.
    pub fn source(&self) -> &[u8] {
        &self.body[self.shebang().len()..]
    }

    /// Whether a first line such as `#!lua flags=no-writes` forbids writes. Redis's other flags are
    /// about replicas, slots and eviction, and change nothing here.
    pub fn is_read_only(&self) -> Result<bool, Value> {
        let mut words =
            self.shebang().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let unexpected = |what, word| Err(Value::err(format!("{what}: {}", excerpt(word))));
        match words.next() {
            None | Some(b"#!lua") => {}
            Some(engine) => return unexpected("Unexpected engine in script shebang", engine),
        }
        let mut read_only = false;
        for word in words {
            let Some(flags) = word.strip_prefix(b"flags=") else {
                return unexpected("Unknown lua shebang option", word);
            };
            for flag in flags.split(|&byte| byte == b',') {
                match flag {
                    b"no-writes" => read_only = true,
                    b"" | b"allow-oom" | b"allow-stale" | b"no-cluster" => {}
                    b"allow-cross-slot-keys" => {}
                    _ => return unexpected("Unexpected flag in script shebang", flag),
                }
            }
        }
        Ok(read_only)
    }

    fn shebang(&self) -> &[u8] {
        match self.body.starts_with(b"#!") {
            true => &self.body[..memchr::memchr(b'\n', &self.body).unwrap_or(self.body.len())],
            false => b"",
        }
    }
}

pub(crate) fn sha1_hex(bytes: &[u8]) -> String {
    sha1_smol::Sha1::from(bytes).hexdigest()
}
