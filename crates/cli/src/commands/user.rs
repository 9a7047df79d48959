//! `nxkv user`

use std::time::Duration;

use anyhow::Result;
use nxkv_client::proto::UserRights;
use serde_json::json;

use crate::{
    connect::Options,
    exit::Exit,
    input::{self, Word},
    print,
};

/// Add, rotate, remove and list users
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a user, and print its token, once. With no prefix, --metrics or --backup it has every key
    Add {
        /// Letters, digits, dots, dashes and underscores
        name: String,
        #[command(flatten)]
        rights: Rights,
    },
    /// Give a user a new token, and print it, once
    Rotate {
        /// As `user list` shows it
        name: String,
        /// How much longer its old tokens and their connections work; 0s ends them now
        #[arg(long, env = "NXKV_USER_KEEP", value_name = "DURATION", default_value = "1h")]
        #[arg(value_parser = input::duration)]
        keep: Duration,
    },
    /// Remove a user, and close its connections. Its keys stay
    Remove {
        /// As `user list` shows it
        name: String,
    },
    /// Show every user's rights
    List,
}

#[derive(clap::Args)]
struct Rights {
    /// The keys and channels whose names start with this; give it once for each
    #[arg(long, env = "NXKV_USER_PREFIX", value_name = "P")]
    prefix: Vec<Word>,
    /// Further channels, without the keys of the same names
    #[arg(long, env = "NXKV_USER_CHANNEL_PREFIX", value_name = "P")]
    channel_prefix: Vec<Word>,
    /// No writes, locks or publishing
    #[arg(long, env = "NXKV_USER_READ_ONLY")]
    read_only: bool,
    /// The metrics, `cluster status`, and the figures of the whole store
    #[arg(long, env = "NXKV_USER_METRICS")]
    metrics: bool,
    /// `nxkv backup`, whose file holds every user's keys
    #[arg(long, env = "NXKV_USER_BACKUP")]
    backup: bool,
}

impl From<Rights> for UserRights {
    fn from(Rights { prefix, channel_prefix, read_only, metrics, backup }: Rights) -> Self {
        let all_keys = prefix.is_empty() && channel_prefix.is_empty() && !metrics && !backup;
        let [prefixes, channel_prefixes] = [prefix, channel_prefix]
            .map(|words| words.iter().map(|word| word.as_ref().to_vec().into()).collect());
        Self { all_keys, prefixes, channel_prefixes, read_only, metrics, backup }
    }
}

pub async fn run(Args { action, options }: Args) -> Result<Exit> {
    let (cluster, printer) = (options.admin_client()?.cluster(), options.printer());
    match action {
        Action::Add { name, rights } => {
            let token = cluster.add_user(&name, rights.into()).await?;
            printer.result(&token, json!({"token": token}))?;
        }
        Action::Rotate { name, keep } => {
            let token = cluster.rotate_user(&name, keep).await?;
            printer.result(&token, json!({"token": token}))?;
            print::note_to_terminal(match keep.is_zero() {
                true => "the old tokens have ended".to_owned(),
                false => format!("the old token ends in {}", humantime::format_duration(keep)),
            });
        }
        Action::Remove { name } => {
            cluster.remove_user(&name).await?;
            let name = name.trim().to_ascii_lowercase();
            printer.result(format_args!("Removed user {name}"), json!({"name": name}))?;
        }
        Action::List => printer.users(&cluster.users().await?)?,
    }
    Ok(Exit::DONE)
}
