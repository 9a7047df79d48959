//! `nxkv type`

use anyhow::Result;
use serde_json::json;

use crate::{connect::Options, exit::Exit, input::Word, print::text::type_name};

/// Print what a key holds: string, hash, list, set or zset; exits 1 if there is no such key
#[derive(clap::Args)]
pub struct Args {
    /// The key
    key: Word,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<Exit> {
    let name = args.options.client()?.value_type(args.key).await?.map(type_name);
    let json = json!({"type": name});
    match name {
        Some(name) => args.options.printer().result(name, json)?,
        None => args.options.printer().refusal("no such key", json)?,
    }
    Ok(Exit::answer(name.is_some()))
}
