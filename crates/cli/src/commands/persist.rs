//! `nxkv persist`

use anyhow::Result;
use serde_json::json;

use crate::{connect::Options, exit::Exit, input::Word};

/// Remove a key's TTL; prints 1, or 0 if there was none to remove
#[derive(clap::Args)]
pub struct Args {
    /// The key
    key: Word,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<Exit> {
    let changed = args.options.client()?.persist(args.key).await?;
    args.options.printer().result(u8::from(changed), json!({"changed": changed}))?;
    Ok(Exit::answer(changed))
}
