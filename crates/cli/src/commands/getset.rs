//! `nxkv getset`

use anyhow::Result;
use serde_json::json;

use crate::{connect::Options, exit::Exit, input::Word, print};

/// Store a value, clear the TTL, and print the old value if there was one
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// The key
    key: Word,
    /// The value, or - to read it from standard input
    value: Word,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<Exit> {
    let reply = args.options.client()?.get_set(args.key, args.value.or_stdin()?).await?;
    let previous = reply.previous.as_ref();
    let json = json!({"previous": previous.map(print::json::item), "token": reply.token});
    args.options.printer().value(previous, "\n", json)?;
    Ok(Exit::DONE)
}
