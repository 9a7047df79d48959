//! nxkv's own clients, in Rust, Python and Go. `run.sh` installs them.

mod access;
mod driver;
mod faults;
mod locks;
mod once;
mod programs;
#[allow(dead_code, reason = "the tests of operations use the rest")]
#[path = "../tests/operations/secrets.rs"]
mod secrets;

use std::{
    fs,
    path::{Path, PathBuf},
};

use nxkv_client::Client;
use nxkv_tests::eventually;

fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

/// Waits until each driver's key is present, or is absent. `@` stands for the driver's name.
async fn await_keys(client: &Client, key: &str, present: bool) {
    for name in driver::NAMES {
        let key = key.replace('@', name);
        eventually(&key, async || client.get(&key).await.unwrap().is_some() == present).await;
    }
}

/// Waits until each driver's lock is held, and has this many waiters.
async fn await_waiters(client: &Client, prefix: &str, count: u32) {
    eventually("the waiters", async || {
        let locks = client.list_locks(prefix, None).await.unwrap().locks;
        locks.iter().map(|lock| lock.waiters).eq(driver::NAMES.map(|_| count))
    })
    .await;
}
