//! The `nxkv` binary: a node, and the commands that talk to one.

mod commands;
mod connect;
mod exit;
mod input;
mod limits;
mod print;
mod redis_port;
mod signals;

use std::{env, ffi::OsString, process::ExitCode};

use anyhow::Result;
use clap::{ArgAction, CommandFactory, FromArgMatches, Parser, builder::BoolishValueParser};

use crate::{commands::*, exit::Exit};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXIT_CODES: &str = "Exit codes: 0 done, 1 the answer is no, 2 bad usage or input, \
                          3 not applied, 4 outcome unknown";

/// SETNX that survives failover: a replicated store for locks, idempotency keys and leader election
#[derive(Parser)]
#[command(name = "nxkv", version, after_help = EXIT_CODES)]
enum CliCommand {
    Serve(serve::Args),
    Set(set::Args),
    Setnx(setnx::Args),
    Get(get::Args),
    Getset(getset::Args),
    Del(del::Args),
    Expire(expire::Args),
    Persist(persist::Args),
    Ttl(ttl::Args),
    Type(r#type::Args),
    Incr(incr::Args),
    Scan(scan::Args),
    Lock(lock::Args),
    Locks(locks::Args),
    Watch(watch::Args),
    Clients(clients::Args),
    Cluster(cluster::Args),
    User(user::Args),
    Backup(backup::Args),
    Restore(restore::Args),
    Import(import::Args),
    Bench(bench::Args),
    Completions(completions::Args),
    #[command(name = lock::supervisor::NAME, hide = true)]
    Supervisor(lock::supervisor::Args),
}

fn main() -> ExitCode {
    trim_variables();
    let matches = interface().get_matches_from(command_first(env::args_os().collect()));
    let command = CliCommand::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    run(command).unwrap_or_else(|error| exit::report(&error)).into()
}

fn run(command: CliCommand) -> Result<Exit> {
    match command {
        CliCommand::Serve(args) => serve::run(args),
        CliCommand::Set(args) => block_on(set::run(args)),
        CliCommand::Setnx(args) => block_on(setnx::run(args)),
        CliCommand::Get(args) => block_on(get::run(args)),
        CliCommand::Getset(args) => block_on(getset::run(args)),
        CliCommand::Del(args) => block_on(del::run(args)),
        CliCommand::Expire(args) => block_on(expire::run(args)),
        CliCommand::Persist(args) => block_on(persist::run(args)),
        CliCommand::Ttl(args) => block_on(ttl::run(args)),
        CliCommand::Type(args) => block_on(r#type::run(args)),
        CliCommand::Incr(args) => block_on(incr::run(args)),
        CliCommand::Scan(args) => block_on(scan::run(args)),
        CliCommand::Lock(args) => block_on(lock::run(args)),
        CliCommand::Locks(args) => block_on(locks::run(args)),
        CliCommand::Watch(args) => block_on(watch::run(args)),
        CliCommand::Clients(args) => block_on(clients::run(args)),
        CliCommand::Cluster(args) => block_on(cluster::run(args)),
        CliCommand::User(args) => block_on(user::run(args)),
        CliCommand::Backup(args) => block_on(backup::run(args)),
        CliCommand::Restore(args) => restore::run(args),
        CliCommand::Import(args) => block_on(import::run(args)),
        CliCommand::Bench(args) => block_on(bench::run(args)),
        CliCommand::Completions(args) => completions::run(&args, interface()),
        CliCommand::Supervisor(args) => lock::supervisor::run(args),
    }
}

fn block_on(command: impl Future<Output = Result<Exit>>) -> Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let exit = runtime.block_on(command);
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    exit
}

/// A file of settings that was saved with CRLF leaves a CR on each. A value to compare stays exact.
#[expect(unsafe_code, reason = "clap has no way to clean a variable before its flag's parser")]
fn trim_variables() {
    for (name, value) in env::vars_os() {
        let Some((name, value)) = name.to_str().zip(value.to_str()) else { continue };
        if name.starts_with("NXKV_") && !name.ends_with("_IF_EQ") {
            // SAFETY: no other thread has started.
            unsafe { env::set_var(name, value.trim_ascii()) };
        }
    }
}

/// The command line, with switches whose variables take 1, yes and on as well as true.
fn interface() -> clap::Command {
    fn is_off(value: OsString) -> bool {
        ["", "0", "false", "no", "off"].iter().any(|off| value.eq_ignore_ascii_case(off))
    }
    fn lenient(command: clap::Command) -> clap::Command {
        command.mut_subcommands(lenient).mut_args(|arg| match arg.get_action() {
            // Or clap would count the switch as given, and refuse those that conflict with it.
            ArgAction::SetTrue if arg.get_env().and_then(env::var_os).is_some_and(is_off) => {
                arg.env(None)
            }
            ArgAction::SetTrue => arg.value_parser(BoolishValueParser::new()),
            _ => arg,
        })
    }
    lenient(CliCommand::command())
}

/// Lets the client options stand before the command, as in `nxkv --json get KEY`. They are not
/// global options, because `serve` and `restore` have no use for them.
fn command_first(mut args: Vec<OsString>) -> Vec<OsString> {
    let options = <connect::Options as clap::Args>::augment_args(clap::Command::new("options"));
    let mut at = 1;
    while let Some(flag) = args.get(at).and_then(|arg| arg.to_str()?.strip_prefix("--")) {
        let name = flag.split_once('=').map_or(flag, |(name, _)| name);
        let Some(option) = options.get_arguments().find(|arg| arg.get_long() == Some(name)) else {
            return args;
        };
        at += if option.get_action().takes_values() && name == flag { 2 } else { 1 };
    }
    if let Some(through_command) = args.get_mut(1..=at) {
        through_command.rotate_right(1);
    }
    args
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    /// A variable is either shared by flags of one name, or carries the name of its command.
    #[test]
    fn every_flag_has_a_variable_with_one_meaning() {
        let interface = super::interface();
        interface.clone().debug_assert();
        let mut flags = BTreeMap::new();
        let mut commands = vec![&interface];
        while let Some(command) = commands.pop() {
            commands.extend(command.get_subcommands().filter(|command| !command.is_hide_set()));
            for arg in command.get_arguments() {
                let Some(flag) = arg.get_long() else { continue };
                let variable = arg.get_env().unwrap_or_else(|| panic!("--{flag} has no variable"));
                assert!(variable.to_string_lossy().starts_with("NXKV_"), "{variable:?}");
                assert_eq!(*flags.entry(variable).or_insert(flag), flag, "{variable:?}");
                if flag == "ttl" || flag == "if-eq" {
                    let own = format!("NXKV_{}_", command.get_name().to_uppercase());
                    assert!(variable.to_string_lossy().starts_with(&own), "{variable:?}");
                }
            }
        }
    }
}
