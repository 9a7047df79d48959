//! What operators ask of a cluster. Any node takes these, and passes on what only the leader can do.

pub mod backup;
pub mod clients;
pub mod init;
pub mod inspect;
pub mod level;
pub mod membership;
pub mod restore;
pub mod users;
