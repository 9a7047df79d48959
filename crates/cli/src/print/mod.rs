//! All that the client commands print: results to standard output, as text or JSON, and remarks to
//! standard error.

pub mod cluster;
mod insight;
pub mod json;
mod keys;
pub mod text;
mod users;

use std::{
    fmt,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct Printer {
    json: bool,
}

/// Standard output could not be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot write the result: {0}")]
pub struct OutputError(pub io::Error);

impl Printer {
    pub fn new(json: bool) -> Self {
        Self { json }
    }

    pub fn is_json(self) -> bool {
        self.json
    }

    /// Prints one result, in the form that was asked for.
    pub fn result(self, text: impl fmt::Display, json: Value) -> Result<()> {
        write(if self.json { format!("{json}\n") } else { format!("{text}\n") })
    }

    /// Prints a result that, as text, is only a remark and an exit code.
    pub fn refusal(self, remark: impl fmt::Display, json: Value) -> Result<()> {
        if self.json {
            return write(format!("{json}\n"));
        }
        note(remark);
        Ok(())
    }
}

pub fn write(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    Ok(out.write_all(bytes.as_ref()).and_then(|()| out.flush()).map_err(OutputError)?)
}

/// Prints a line for each thing, in one write.
fn lines<T>(things: &[T], line: impl Fn(&T) -> String) -> Result<()> {
    write(things.iter().map(|thing| line(thing) + "\n").collect::<String>())
}

/// A remark for whoever is watching. It may quote a node or a user, so it is escaped.
pub fn note(remark: impl fmt::Display) {
    let line = format!("nxkv: {}\n", text::printable(&remark.to_string()));
    // With standard error gone there is nowhere left to complain.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// As [`note`], but not into the log of a script.
pub fn note_to_terminal(remark: impl fmt::Display) {
    if io::stderr().is_terminal() {
        note(remark);
    }
}

/// For a prefix that found nothing: it may have been meant as a pattern, like that of Redis's KEYS.
pub fn hint_if_pattern(prefix: &[u8]) {
    let Some(wildcard) = prefix.iter().position(|byte| b"*?[".contains(byte)) else { return };
    let (given, meant) = (text::escaped(prefix), text::escaped(&prefix[..wildcard]));
    note(format_args!("'{given}' is taken as a prefix, not as a pattern; did you mean '{meant}'?"));
}

/// A bar on standard error, drawn only on a terminal and cleared when dropped.
pub fn progress(template: &str, length: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template(template)?.progress_chars("=> ");
    let bar = ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(250));
    Ok(bar)
}

impl OutputError {
    pub fn is_closed_pipe(&self) -> bool {
        self.0.kind() == io::ErrorKind::BrokenPipe
    }
}
