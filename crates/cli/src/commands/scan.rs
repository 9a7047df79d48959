//! `nxkv scan`

use anyhow::Result;
use nxkv_client::Scan;

use crate::{connect::Options, exit::Exit, input::Word, limits::PAGE_KEYS, print};

/// List keys in byte order, one a line
#[derive(clap::Args)]
pub struct Args {
    /// Only the keys that start with this, which is not a pattern
    prefix: Option<Word>,
    /// Print each value too, after a tab
    #[arg(long, env = "NXKV_SCAN_VALUES")]
    values: bool,
    /// Stop after this many keys
    #[arg(long, env = "NXKV_SCAN_LIMIT", value_name = "N")]
    limit: Option<u64>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<Exit> {
    let client = args.options.client()?;
    let prefix = args.prefix.unwrap_or_default();
    let mut scan = Scan::prefix(&prefix);
    if !args.values {
        scan = scan.keys_only();
    }
    let mut wanted = args.limit.unwrap_or(u64::MAX);
    let mut found = 0;
    while wanted > 0 {
        let page = client.scan(scan.clone().limit(wanted.min(PAGE_KEYS) as u32)).await?;
        args.options.printer().items(&page.items, args.values)?;
        found += page.items.len();
        wanted = wanted.saturating_sub(page.items.len() as u64);
        let Some(after) = page.next_after else { break };
        scan = scan.after(after);
    }
    if found == 0 && wanted > 0 {
        print::hint_if_pattern(prefix.as_ref());
    }
    Ok(Exit::DONE)
}
