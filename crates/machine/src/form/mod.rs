//! The command form: the operations and transactions that both front ends produce, and the log holds.

pub mod build;
pub mod check;
pub mod describe;
pub mod glob;
