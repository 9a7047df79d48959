//! `nxkv locks`
//!
//! Nothing tells a lock that a SET took from an idempotency key. So where all keys fit on one page they
//! are all listed, and otherwise only those that a lock call took or waits for.

use anyhow::Result;

use crate::{connect::Options, exit::Exit, input::Word, limits::LOCK_TABLE_ROWS, print};

/// List locks: holder, fencing token, time left, since when, and who waits
///
/// Among more than 1,000 keys or 1 MiB, it lists only those that `nxkv lock`, NX.LOCK or a client's lock call took
/// or waits for. For locks that a plain SET or a script took, give their prefix.
#[derive(clap::Args)]
pub struct Args {
    /// List every key that starts with this, however it was taken
    prefix: Option<Word>,
    /// List every key, however many there are
    #[arg(long, env = "NXKV_LOCKS_ALL")]
    all: bool,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<Exit> {
    let client = args.options.client()?;
    let wants_all = args.all || args.prefix.is_some();
    let prefix = args.prefix.unwrap_or_default();
    let mut page = client.inspect_locks(&prefix, None, false).await?;
    let only_acquired = !wants_all && page.next_after.is_some();
    if only_acquired {
        page = client.inspect_locks(&prefix, None, true).await?;
    }
    let (mut table, mut found, mut passed_over) = (Vec::new(), 0, 0);
    loop {
        found += page.locks.len();
        passed_over += page.passed_over;
        table.append(&mut page.locks);
        if page.next_after.is_none() || table.len() >= LOCK_TABLE_ROWS || !only_acquired {
            args.options.printer().locks(&std::mem::take(&mut table))?;
        }
        let Some(after) = page.next_after else { break };
        page = client.inspect_locks(&prefix, Some(&after), only_acquired).await?;
    }
    if passed_over > 0 {
        print::note(format_args!(
            "{passed_over} keys that no lock call took are not listed; give a prefix, or --all"
        ));
    }
    if found == 0 {
        print::hint_if_pattern(prefix.as_ref());
    }
    Ok(Exit::DONE)
}
