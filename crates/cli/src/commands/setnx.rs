//! `nxkv setnx`

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::{
    connect::Options,
    exit::Exit,
    input::{self, Word},
    print,
};

/// Store a value if the key is absent; prints 1 for the one winner and 0 for the rest
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// The key
    key: Word,
    /// The value, or - to read it from standard input
    value: Word,
    /// Expire after this long, such as 30s
    #[arg(long, env = "NXKV_SETNX_TTL", value_name = "DURATION", value_parser = input::duration)]
    ttl: Option<Duration>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<Exit> {
    let reply = args.options.client()?.set_nx(args.key, args.value.or_stdin()?, args.ttl).await?;
    let json = if reply.set {
        json!({"set": true, "token": reply.token})
    } else {
        json!({"set": false, "holder": reply.holder.as_ref().map(print::json::item)})
    };
    args.options.printer().result(u8::from(reply.set), json)?;
    Ok(Exit::answer(reply.set))
}
