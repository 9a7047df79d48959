//! Exit codes, which tell a script what became of its command.

use std::process::ExitCode;

use nxkv_client::{ErrorKind, Outcome};

use crate::print::{self, OutputError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit(pub u8);

impl Exit {
    pub const DONE: Self = Self(0);
    pub const NO: Self = Self(1);
    /// Of `serve`: the node failed while running.
    pub const FAULT: Self = Self(1);
    pub const BAD_INPUT: Self = Self(2);
    pub const NOT_APPLIED: Self = Self(3);
    pub const UNKNOWN: Self = Self(4);

    pub fn answer(yes: bool) -> Self {
        if yes { Self::DONE } else { Self::NO }
    }

    /// What a shell reports for a process that this signal ended.
    pub fn signalled(signal: i32) -> Self {
        Self(128 + (signal & 0x7f) as u8)
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.0.into()
    }
}

/// A failure that names its own exit code.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub struct Failure(pub Exit, pub String);

/// Prints an error, and chooses its code. One that is not the cluster's is about the input.
pub fn report(error: &anyhow::Error) -> Exit {
    let output = error.downcast_ref::<OutputError>();
    if output.is_some_and(OutputError::is_closed_pipe) {
        return Exit::signalled(nix::libc::SIGPIPE);
    }
    print::note(format_args!("{error:#}"));
    if let Some(error) = error.downcast_ref::<nxkv_client::Error>() {
        match (error.outcome(), error.kind()) {
            (Outcome::Unknown, _) => Exit::UNKNOWN,
            (_, ErrorKind::Invalid | ErrorKind::NotANumber | ErrorKind::WrongType) => {
                Exit::BAD_INPUT
            }
            _ => Exit::NOT_APPLIED,
        }
    } else if let Some(Failure(exit, _)) = error.downcast_ref() {
        *exit
    } else if output.is_some() {
        Exit::UNKNOWN
    } else {
        Exit::BAD_INPUT
    }
}
