//! What users run: the command line, the Rust client, the local cluster script and the examples.

mod admin;
mod bench;
mod client;
mod examples;
mod guard;
mod insight;
mod jobs;
mod keys;
mod lock;
mod running;
mod script;
mod usage;
mod watch;
