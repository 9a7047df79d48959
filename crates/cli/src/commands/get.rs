//! `nxkv get`

use anyhow::Result;
use serde_json::json;

use crate::{connect::Options, exit::Exit, input::Word, print};

/// Print a key's value; exits 1 if there is none
#[derive(clap::Args)]
pub struct Args {
    /// The key
    key: Word,
    /// Add no newline after the value
    #[arg(long, env = "NXKV_GET_RAW")]
    raw: bool,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<Exit> {
    let item = args.options.client()?.get(&args.key).await?;
    let absent = || print::json::with_bytes(json!({"value": null}), "key", args.key.as_ref());
    let json = item.as_ref().map_or_else(absent, print::json::item);
    args.options.printer().value(item.as_ref(), if args.raw { "" } else { "\n" }, json)?;
    if item.is_none() {
        print::note_to_terminal("no such key");
    }
    Ok(Exit::answer(item.is_some()))
}
