//! What an operator relies on: who is let in, what is refused at a start, and what a node shows.

mod backups;
mod bad_certificates;
mod certificates;
mod connections;
mod data_dirs;
mod logs;
mod lost_files;
mod monitoring;
mod peers;
mod reload;
mod secrets;
mod sentinel;
mod startup;
mod stopping;
mod tls;
mod tokens;
mod wire;

use nxkv_tests::{Node, assert_says, checkout, eventually, read};

async fn await_log(node: &Node, wanted: &str) {
    eventually(&format!("{node} to log {wanted:?}"), async || node.log().contains(wanted)).await;
}
