//! The node's log, which goes to standard error through a [`LogQueue`].
//!
//! Lines that are still queued when the process ends are lost. So the line that says why it ends
//! is logged with the target [`FATAL`], which alone waits for the output, and for a bounded time.

use std::{
    io::{self, IsTerminal, Write},
    thread,
};

use nxkv_server::{FATAL, LOG_LINES_DROPPED};
use tracing::{Metadata, level_filters::LevelFilter, warn};
use tracing_subscriber::{filter::Targets, fmt::MakeWriter, prelude::*};

use super::log_queue::LogQueue;

static QUEUE: LogQueue = LogQueue::new(&LOG_LINES_DROPPED);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Libraries stay silent: the node reports what matters of theirs, and theirs may quote requests.
pub fn start(format: LogFormat, level: LevelFilter) -> io::Result<()> {
    let on_loss = |lines| warn!("dropped {lines} log lines that standard error did not take");
    let writer = thread::Builder::new().name("nxkv-stderr".into());
    writer.spawn(move || QUEUE.write_to(io::stderr(), on_loss))?;

    let raft = if level > LevelFilter::INFO { LevelFilter::INFO } else { LevelFilter::OFF };
    let targets = Targets::new().with_target("nxkv", level).with_target("openraft", raft);
    let layer = tracing_subscriber::fmt::layer().with_writer(Line::Ordinary).with_target(false);
    let layer = match format {
        LogFormat::Text => layer.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(targets).init();
    Ok(())
}

/// Call this before an exit that logs nothing [`FATAL`].
pub fn flush() {
    QUEUE.flush();
}

/// The formatter hands over each line in one write.
enum Line {
    Ordinary,
    Fatal,
}

impl MakeWriter<'_> for Line {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self::Ordinary
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        if event.target() == FATAL { Self::Fatal } else { Self::Ordinary }
    }
}

impl Write for Line {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match self {
            Self::Ordinary => QUEUE.push(line),
            Self::Fatal => QUEUE.push_last(line),
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
