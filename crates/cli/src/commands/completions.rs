//! `nxkv completions`

use anyhow::Result;
use clap_complete::Shell;

use crate::{exit::Exit, print};

/// Print a shell's completion script
#[derive(clap::Args)]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: &Args, interface: clap::Command) -> Result<Exit> {
    // The generators would offer hidden commands too.
    let shown = interface.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut interface =
        clap::Command::new("nxkv").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut interface, "nxkv", &mut script);
    print::write(script)?;
    Ok(Exit::DONE)
}
