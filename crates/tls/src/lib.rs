//! TLS failures in words that say what to change.
//!
//! rustls prints most of its errors as Rust values, such as `Other(OtherError(CaUsedAsEndEntity))`.
//! A node and a client meet the same ones, so both take their wording from here.

mod certificate;
mod connection;

pub use certificate::certificate_fault;
pub use connection::{PLAIN_TEXT, explain};

/// The kinds of key that rustls can use with ring.
pub const KEY_KINDS: &str = "ECDSA P-256 or P-384, Ed25519, or RSA of 2048 to 4096 bits";
