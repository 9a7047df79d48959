//! Turning a connection away in its own protocol, so that the client can say why.
//!
//! A gRPC client is only hung up on, since HTTP/2 has no way to give a reason in one line. The node's
//! log has the reason.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, sink};

/// What a port's clients speak.
#[derive(Clone, Copy)]
pub enum PortProtocol {
    Grpc,
    Redis,
    Http,
}

/// Why a connection is turned away.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum ConnectionRefusal {
    /// In Redis's words, which its clients look for.
    #[error("max number of clients reached")]
    Crowded,
    #[error("this port needs TLS")]
    PlainText,
}

impl ConnectionRefusal {
    /// Returns once the client has hung up, so the caller sets a time limit.
    pub async fn send(
        self,
        protocol: PortProtocol,
        mut io: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let http_status = match self {
            Self::Crowded => "503 Service Unavailable",
            Self::PlainText => "400 Bad Request",
        };
        let answer = match protocol {
            PortProtocol::Redis => format!("-ERR {self}\r\n"),
            PortProtocol::Http => {
                format!("HTTP/1.1 {http_status}\r\nconnection: close\r\n\r\n{self}\n")
            }
            PortProtocol::Grpc => return Ok(()),
        };
        io.write_all(answer.as_bytes()).await?;
        hang_up(io).await
    }
}

/// Closing a socket with input unread would reset it, and could destroy what was last sent.
pub async fn hang_up(mut io: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    io.shutdown().await?;
    copy(&mut io, &mut sink()).await.map(drop)
}
