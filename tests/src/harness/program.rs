//! Finds the programs under test, and runs programs so that none outlives its test.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{self, Stdio},
    sync::LazyLock,
};

use tokio::{io::AsyncWriteExt, process::Command};

use super::wait::within;

static BINARY: LazyLock<PathBuf> =
    LazyLock::new(|| env::var_os("NXKV_BIN").map_or_else(build, PathBuf::from));

/// The `nxkv` binary: `NXKV_BIN` if that is set, or else a fresh debug build.
pub fn binary() -> &'static Path {
    &BINARY
}

/// A file of the repository.
pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The text of a file that must exist.
pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).expect("the file can be read")
}

/// A command that runs `nxkv`.
pub fn nxkv() -> Command {
    command(binary())
}

/// A command that runs one of the workspace's examples, from `examples/` beside the binary.
pub fn example(name: &str) -> Command {
    command(binary().with_file_name("examples").join(name))
}

/// A command that sees none of the caller's `NXKV_*` variables. Its process is killed when its
/// handle is dropped or the thread that spawned it ends, even if the test itself is killed.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "--"]).arg(program);
    command.stdin(Stdio::null()).kill_on_drop(true);
    for name in variables_starting_with(&["NXKV_"]) {
        command.env_remove(name);
    }
    command
}

/// What a program left when it ended.
#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }
}

/// Runs a command to its end.
pub async fn run(command: &mut Command) -> Finished {
    run_with_input(command, b"").await
}

/// Runs a command to its end, with `input` as its standard input.
pub async fn run_with_input(command: &mut Command, input: &[u8]) -> Finished {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("setpriv, of util-linux, is installed");
    let mut stdin = child.stdin.take().expect("stdin is piped");
    // A program may end without reading its input.
    let feed = async move { stdin.write_all(input).await.ok() };
    let what = format!("{:?} to end", command.as_std().get_args().skip(3).collect::<Vec<_>>());
    let (_, output) = within(&what, async { tokio::join!(feed, child.wait_with_output()) }).await;
    let output = output.expect("the child can be waited for");
    let finished = Finished {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    };
    assert!(!finished.stderr.contains("panicked at"), "{finished:#?}");
    finished
}

/// Cargo does not build another package's binary for a test, so this does.
fn build() -> PathBuf {
    let mut cargo = process::Command::new(env!("CARGO"));
    // These targets select the features that `cargo test --workspace` does, and so share its work.
    cargo.args(["build", "--workspace", "--bin", "nxkv", "--examples"]);
    cargo.args(["--quiet", "--message-format", "json-render-diagnostics"]);
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    // Build scripts watch what cargo sets for a test, and would run again if they saw it.
    for name in variables_starting_with(&["CARGO_PKG_", "CARGO_MANIFEST_"]) {
        cargo.env_remove(name);
    }
    let output = cargo.output().expect("cargo runs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .flatten()
        .filter(|message| message["target"]["name"] == "nxkv")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .expect("cargo names the binary")
}

fn variables_starting_with(prefixes: &[&str]) -> impl Iterator<Item = String> {
    env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
}

#[track_caller]
pub fn assert_says(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "{wanted:?} is not in:\n{text}");
}
