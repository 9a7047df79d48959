//! The command form: the operations and transactions that both front ends produce, and the log holds.

pub mod build;
pub mod check;
pub mod describe;
mod describe_collection;
pub mod float;
pub mod flushes;
pub mod glob;
pub mod user;
