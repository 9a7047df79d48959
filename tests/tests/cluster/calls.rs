//! Short ways to make the calls that many scenarios need.

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

use bytes::Bytes;
use nxkv_client::{Client, Set, Txn};
use nxkv_proto::v1::{Reason, SetRequest};
use nxkv_tests::{Refusal, refusal};
use tonic::Status;

pub const HOUR: Duration = Duration::from_secs(3_600);
pub const HOUR_MS: u64 = 3_600_000;
pub const MIB: usize = 1 << 20;

/// For scenarios in which no election is wanted, however busy the machine is.
pub const STEADY: &[&str] = &["--election-timeout", "3s"];

pub fn bytes(text: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(text.as_ref())
}

pub fn set(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> SetRequest {
    SetRequest { key: bytes(key), value: bytes(value), ..Default::default() }
}

pub async fn value(client: &Client, key: &str) -> Option<Bytes> {
    client.get(key).await.unwrap().map(|item| item.value)
}

/// Stores `prefix0`, `prefix1` and so on, many in each transaction.
pub async fn fill(client: &Client, prefix: &str, count: usize, deadline: Option<Instant>) {
    for first in (0..count).step_by(1_000) {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let ttl = left.map(|left| left.max(Duration::from_millis(1)));
        let sets = (first..count.min(first + 1_000)).map(|number| {
            ttl.into_iter().fold(Set::new(format!("{prefix}{number}"), "1"), Set::ttl)
        });
        client.txn(sets.fold(Txn::new(), Txn::then)).await.unwrap();
    }
}

/// Asserts that a call was not applied, for this reason, with a message that has these words.
#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T, Status>, reason: Reason, words: &str) {
    let status = result.expect_err(words);
    assert_eq!(refusal(&status), Some(Refusal { reason, not_applied: true }), "{status:?}");
    assert!(status.message().contains(words), "no {words:?} in {status:?}");
}
