//! `nxkv watch`

use anyhow::{Context, Result};

use crate::{connect::Options, exit::Exit, input::Word, print};

/// Print changes as they happen: revision, kind, key and value
#[derive(clap::Args)]
pub struct Args {
    /// Watch every key that starts with this; "" for all
    prefix: Word,
    /// Watch only the key of exactly that name
    #[arg(long, env = "NXKV_WATCH_EXACT")]
    exact: bool,
    /// Start at this revision instead of now; 0 or 1 for the very first
    #[arg(long, env = "NXKV_WATCH_FROM_REVISION", value_name = "N")]
    from_revision: Option<u64>,
    /// Start with the present keys, as put events
    #[arg(long, env = "NXKV_WATCH_INITIAL", conflicts_with = "from_revision")]
    initial: bool,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<Exit> {
    let (client, printer) = (args.options.client()?, args.options.printer());
    // A watch cannot wait to see that nothing matches, so it hints only at the commonest slip.
    if !args.exact && args.prefix.as_ref().ends_with(b"*") {
        print::hint_if_pattern(args.prefix.as_ref());
    }
    let watch =
        if args.exact { client.watch(args.prefix) } else { client.watch_prefix(args.prefix) };
    let mut watcher = if args.initial {
        let (state, watcher) = watch.start_with_state().await?;
        printer.events(&state)?;
        watcher
    } else {
        watch
            .from_revision(args.from_revision.map_or(0, |revision| revision.max(1)))
            .start()
            .await?
    };
    print::note_to_terminal(format_args!("watching from revision {}", watcher.resume_revision()));
    loop {
        let events = watcher.next_batch().await;
        let stopped = || format!("the watch stopped before revision {}", watcher.resume_revision());
        printer.events(&events.with_context(stopped)?)?;
    }
}
