//! `nxkv ttl`

use anyhow::Result;
use serde_json::json;

use crate::{connect::Options, exit::Exit, input::Word, print};

/// Print how long a key has left, or "none"; exits 1 if there is no such key
#[derive(clap::Args)]
pub struct Args {
    /// The key
    key: Word,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<Exit> {
    let reply = args.options.client()?.ttl(args.key).await?;
    let json = json!({"exists": reply.exists, "ttl_ms": reply.ttl_ms});
    if reply.exists {
        args.options.printer().result(print::text::ttl(reply.ttl_ms), json)?;
    } else {
        args.options.printer().refusal("no such key", json)?;
    }
    Ok(Exit::answer(reply.exists))
}
