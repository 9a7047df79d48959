//! `nxkv del`

use anyhow::Result;
use serde_json::json;

use crate::{connect::Options, exit::Exit, input::Word, print};

/// Delete keys in one step, and print how many went; exits 1 if none did
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// The keys
    #[arg(required = true, value_name = "KEY")]
    keys: Vec<Word>,
    /// Only those that hold this value
    #[arg(long, env = "NXKV_DEL_IF_EQ", value_name = "OLD")]
    if_eq: Option<Word>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<Exit> {
    let client = args.options.client()?;
    let has_wildcard = args.keys.iter().any(|key| key.as_ref().contains(&b'*'));
    let deleted = match args.if_eq {
        Some(old) => client.del_if_equal(args.keys, old).await?,
        None => client.del(args.keys).await?,
    };
    args.options.printer().result(deleted, json!({"deleted": deleted}))?;
    if deleted == 0 && has_wildcard {
        print::note("del takes whole keys, not patterns; `nxkv scan PREFIX` lists keys");
    }
    Ok(Exit::answer(deleted > 0))
}
