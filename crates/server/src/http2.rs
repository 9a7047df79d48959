//! HTTP/2 settings under which one slow or cancelled call does not end its neighbours.
//!
//! The h2 crate closes a whole connection when it sees what might be a flood. By default, a stall of
//! a fraction of a second looks like one in three ways:
//!
//! | It counts | Default | Reached when |
//! |---|---|---|
//! | calls cancelled before they were read | 20 | callers time out while the node is stalled |
//! | unread DATA frames, at up to 256 bytes each | half the connection's window | a stream of small messages is held back |
//! | frames for calls cancelled long before | 1,024 in a caller's lifetime | a stalled node answers at last |
//!
//! The second has no setting but the window. Each stream's own window still holds its sender back.

use tonic::transport::{Endpoint, Server};

use crate::limits::{CANCELLED_CALLS_MAX, CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};

/// What h2 charges for an unread frame, at most.
const FRAME_CHARGE_BYTES: u32 = 256;
/// An empty gRPC message.
const MESSAGE_BYTES_MIN: u32 = 5;

// A stream's window runs out before h2's allowance does, however small its messages are.
const _: () = assert!(
    STREAM_WINDOW_BYTES / MESSAGE_BYTES_MIN * FRAME_CHARGE_BYTES < CONNECTION_WINDOW_BYTES / 2
);

/// For the gRPC port and the peer port.
pub fn server() -> Server {
    Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .http2_max_pending_accept_reset_streams(Some(CANCELLED_CALLS_MAX))
        .http2_max_local_error_reset_streams(None)
}

/// For calls to a peer.
pub fn caller(endpoint: Endpoint) -> Endpoint {
    endpoint
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .http2_max_local_error_reset_streams(None)
}
