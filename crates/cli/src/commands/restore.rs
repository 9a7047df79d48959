//! `nxkv restore`

use std::{
    io::{self, IsTerminal},
    net::SocketAddr,
    path::PathBuf,
};

use anyhow::{Result, ensure};

use super::serve::{PEER_LISTEN, keep_files_private};
use crate::{exit::Exit, input, print};

/// Make a new cluster of one from a backup, or from the data directory of a stopped node
#[derive(clap::Args)]
pub struct Args {
    /// The backup file or data directory, which is left as it is; - for standard input
    source: PathBuf,
    /// The new node's data directory, which must be absent or empty
    #[arg(long, env = "NXKV_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    /// The --peer-listen that the new node will run with
    #[arg(long, env = "NXKV_PEER_LISTEN", value_name = "ADDR", default_value = PEER_LISTEN)]
    #[arg(value_parser = input::socket_address)]
    peer_listen: SocketAddr,
}

pub fn run(Args { source, data_dir, peer_listen }: Args) -> Result<Exit> {
    keep_files_private();
    // Opening it by name fails if it is a socket or another user's pipe, as under ssh or sudo.
    let source = if source == *"/dev/stdin" { "-".into() } else { source };
    let is_stdin = source == *"-";
    ensure!(!(is_stdin && io::stdin().is_terminal()), "a backup cannot be read from a terminal");
    let template = match !is_stdin && (source.is_file() || source.is_dir()) {
        true => "restore [{bar:30}] {percent}%, {eta} left",
        false => "restore: {bytes} read",
    };
    let bar = print::progress(template, 0)?;
    let env = nxkv_server::env::os();
    let restored = nxkv_server::restore(&*env, &source, &data_dir, peer_listen, |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    })?;
    drop(bar);

    let dir = print::text::escaped(data_dir.as_os_str().as_encoded_bytes());
    print::write(format!(
        "Restored {} keys to {dir}. Revisions go on from {}.\n\
         A node started on it serves at once, and `nxkv cluster add` brings in others.\n",
        restored.keys, restored.revision
    ))?;
    if restored.users > 0 {
        print::note(format_args!(
            "users are back as they were at the backup ({} of them), so start the node with tokens. A \
             token that was replaced or removed since works again: check `nxkv user list`, and repeat \
             those changes",
            restored.users
        ));
    }
    Ok(Exit::DONE)
}
