//! `nxkv locks`

use anyhow::Result;

use crate::{connect::Options, exit::Exit, input::Word, print};

/// List keys as locks: holder, fencing token, time left and waiters
#[derive(clap::Args)]
pub struct Args {
    /// Only the locks whose names start with this
    prefix: Option<Word>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<Exit> {
    let client = args.options.client()?;
    let prefix = args.prefix.unwrap_or_default();
    let (mut after, mut found) = (None, 0);
    loop {
        let page = client.list_locks(&prefix, after.as_deref()).await?;
        args.options.printer().locks(&page.locks)?;
        found += page.locks.len();
        after = page.next_after;
        if after.is_none() {
            break;
        }
    }
    if found == 0 {
        print::hint_if_pattern(prefix.as_ref());
    }
    Ok(Exit::DONE)
}
