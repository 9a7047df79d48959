//! `nxkv expire`

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::{
    connect::Options,
    exit::Exit,
    input::{self, Word},
};

/// Give a key a new TTL; prints 1, or 0 if there is no such key
#[derive(clap::Args)]
pub struct Args {
    /// The key
    key: Word,
    /// Such as 30s
    #[arg(value_parser = input::duration)]
    ttl: Duration,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<Exit> {
    let changed = args.options.client()?.expire(args.key, args.ttl).await?;
    args.options.printer().result(u8::from(changed), json!({"changed": changed}))?;
    Ok(Exit::answer(changed))
}
