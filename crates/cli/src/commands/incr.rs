//! `nxkv incr`

use anyhow::Result;
use serde_json::json;

use crate::{connect::Options, exit::Exit, input::Word};

/// Add to a counter, and print the sum
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// The key
    key: Word,
    /// What to add, which may be negative
    #[arg(default_value_t = 1)]
    by: i64,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<Exit> {
    let value = args.options.client()?.incr(args.key, args.by).await?;
    args.options.printer().result(value, json!({"value": value}))?;
    Ok(Exit::DONE)
}
