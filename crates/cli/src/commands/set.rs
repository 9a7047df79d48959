//! `nxkv set`

use std::time::Duration;

use anyhow::Result;
use nxkv_client::Set;
use serde_json::json;

use crate::{
    connect::Options,
    exit::Exit,
    input::{self, Word},
};

/// Store a value; exits 1 if a condition does not hold
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// The key
    key: Word,
    /// The value, or - to read it from standard input
    value: Word,
    /// Expire after this long, such as 30s
    #[arg(long, env = "NXKV_SET_TTL", value_name = "DURATION", value_parser = input::duration)]
    ttl: Option<Duration>,
    /// Keep the TTL that the key has
    #[arg(long, env = "NXKV_SET_KEEP_TTL", conflicts_with = "ttl")]
    keep_ttl: bool,
    /// Only if the key is absent
    #[arg(long, env = "NXKV_SET_NX", group = "condition")]
    nx: bool,
    /// Only if the key is present
    #[arg(long, env = "NXKV_SET_XX", group = "condition")]
    xx: bool,
    /// Only if the key holds this value
    #[arg(long, env = "NXKV_SET_IF_EQ", group = "condition", value_name = "OLD")]
    if_eq: Option<Word>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<Exit> {
    let client = args.options.client()?;
    let set = Set::new(args.key, args.value.or_stdin()?);
    let set = match args.ttl {
        Some(ttl) => set.ttl(ttl),
        None if args.keep_ttl => set.keep_ttl(),
        None => set,
    };
    let (set, refusal) = match args.if_eq {
        Some(old) => (set.if_equal(old), "not set: the key does not hold that value"),
        None if args.nx => (set.if_absent(), "not set: the key exists"),
        None if args.xx => (set.if_present(), "not set: there is no such key"),
        None => (set, "not set"),
    };
    let reply = client.set_with(set).await?;
    if reply.set {
        args.options.printer().result("OK", json!({"set": true, "token": reply.token}))?;
    } else {
        args.options.printer().refusal(refusal, json!({"set": false}))?;
    }
    Ok(Exit::answer(reply.set))
}
