//! RESP, the Redis wire format. Nothing here knows what a command means.
//!
//! ```text
//! *2\r\n$3\r\nGET\r\n$1\r\nk\r\n   --Parser-->   Request::Command(["GET", "k"])
//! GET k\r\n                        --Parser-->   the same, as an inline command
//! Value::Null                      --encode-->   $-1\r\n in RESP2, and _\r\n in RESP3
//! ```

mod inline;
pub(crate) mod number;
mod parser;
mod value;

pub use parser::{Parser, ProtocolError, Request};
pub(crate) use value::excerpt;
pub use value::{RespVersion, Value};
