//! Turning a connection away in its own protocol, so that the client can say why.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, sink};

#[derive(Clone, Copy)]
pub enum Protocol {
    Grpc,
    Redis,
    Http,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Refusal {
    /// In Redis's words, which its clients look for.
    #[error("max number of clients reached")]
    Crowded,
    #[error("this port needs TLS")]
    PlainText,
}

// Of HTTP/2.
const PREFACE_BYTES: u64 = 24;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const ENHANCE_YOUR_CALM: u32 = 11;
const INADEQUATE_SECURITY: u32 = 12;

impl Refusal {
    /// Returns once the client has hung up, so the caller sets a time limit.
    pub async fn send(
        self,
        protocol: Protocol,
        mut io: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (http_status, http2_code) = match self {
            Self::Crowded => ("503 Service Unavailable", ENHANCE_YOUR_CALM),
            Self::PlainText => ("400 Bad Request", INADEQUATE_SECURITY),
        };
        let answer = match protocol {
            Protocol::Redis => format!("-ERR {self}\r\n").into_bytes(),
            Protocol::Http => {
                format!("HTTP/1.1 {http_status}\r\nconnection: close\r\n\r\n{self}\n").into_bytes()
            }
            Protocol::Grpc => {
                // A client passes the reason on only to calls that it has begun.
                io.write_all(&frame(SETTINGS, &[])).await?;
                io.flush().await?;
                await_call(&mut io).await?;
                let last_stream_served = [0; 4];
                let (code, reason) = (http2_code.to_be_bytes(), self.to_string());
                frame(GOAWAY, &[&last_stream_served, &code, reason.as_bytes()].concat())
            }
        };
        io.write_all(&answer).await?;
        hang_up(io).await
    }
}

/// Closing a socket with input unread would reset it, and could destroy what was last sent.
pub async fn hang_up(mut io: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    io.shutdown().await?;
    skip(&mut io, u64::MAX).await
}

fn frame(kind: u8, body: &[u8]) -> Vec<u8> {
    let (length, flags_and_stream) = ((body.len() as u32).to_be_bytes(), [0; 5]);
    [&length[1..], &[kind], &flags_and_stream, body].concat()
}

async fn await_call(io: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
    skip(io, PREFACE_BYTES).await?;
    loop {
        let mut head = [0; 9];
        io.read_exact(&mut head).await?;
        if head[3] == HEADERS {
            return Ok(());
        }
        skip(io, u32::from_be_bytes([0, head[0], head[1], head[2]]).into()).await?;
    }
}

async fn skip(io: &mut (impl AsyncRead + Unpin), bytes: u64) -> io::Result<()> {
    copy(&mut io.take(bytes), &mut sink()).await.map(drop)
}
