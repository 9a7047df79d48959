//! One module a command. Each has its `Args`, whose comments are its help, and a `run`.

pub mod backup;
pub mod bench;
pub mod clients;
pub mod cluster;
pub mod completions;
pub mod del;
pub mod expire;
pub mod get;
pub mod getset;
pub mod import;
pub mod incr;
pub mod lock;
pub mod locks;
pub mod persist;
pub mod restore;
pub mod scan;
pub mod serve;
pub mod set;
pub mod setnx;
pub mod ttl;
pub mod r#type;
pub mod user;
pub mod watch;
