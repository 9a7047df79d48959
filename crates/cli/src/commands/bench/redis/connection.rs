//! One connection that speaks as much of the Redis protocol as the loads need.
//!
//! It reads and writes the socket itself, since a client library would spend more on each command
//! than the server that is being measured.

use std::{io, time::Duration};

use anyhow::{Result, bail, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    time::timeout,
};

use crate::{
    commands::bench::keys::{Batch, KeyNames},
    connect::Options,
    exit::{Exit, Failure},
    redis_port::{self, RedisStream},
};

const LINE_BYTES_MAX: u64 = 4096;

pub struct Connection {
    socket: BufReader<Box<dyn RedisStream>>,
    timeout: Duration,
    /// Commands that are yet to be sent.
    commands: Vec<u8>,
    /// The latest reply: a string's bytes, or else its whole line, such as `+OK` or `:1`. Of a short
    /// array it is the elements, with spaces between them.
    reply: Vec<u8>,
    /// An exchange was left unfinished, so later replies would be taken for the wrong commands.
    broken: bool,
}

pub async fn connect(address: &str, count: usize, options: &Options) -> Result<Vec<Connection>> {
    ensure!(address.contains(':'), "--redis must be HOST:PORT");
    let tls = redis_port::tls(options)?;
    let token = options.token()?;
    let mut connections = Vec::new();
    for _ in 0..count {
        let socket = timeout(options.timeout(), redis_port::open(address, tls.as_ref())).await;
        let socket = socket.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
            Failure(Exit::NOT_APPLIED, format!("cannot connect to {address}: {error}"))
        })?;
        let mut connection = Connection {
            socket: BufReader::new(socket),
            timeout: options.timeout(),
            commands: Vec::new(),
            reply: Vec::new(),
            broken: false,
        };
        if let Some(token) = &token {
            connection.call(&[b"AUTH", token.as_bytes()]).await?;
        }
        connection.call(&[b"SELECT", options.db.to_string().as_bytes()]).await?;
        connections.push(connection);
    }
    Ok(connections)
}

fn lost(error: io::Error) -> Failure {
    Failure(Exit::UNKNOWN, format!("the connection was lost: {error}"))
}

impl Connection {
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Adds a command to those that the next exchange sends.
    pub fn push(&mut self, words: &[&[u8]]) {
        let header = |commands: &mut Vec<u8>, kind: u8, number: usize| {
            commands.push(kind);
            commands.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            commands.extend_from_slice(b"\r\n");
        };
        header(&mut self.commands, b'*', words.len());
        for word in words {
            header(&mut self.commands, b'$', word.len());
            self.commands.extend_from_slice(word);
            self.commands.extend_from_slice(b"\r\n");
        }
    }

    pub async fn call(&mut self, words: &[&[u8]]) -> Result<&[u8]> {
        self.push(words);
        self.exchange(0..1, |_, _| true).await?;
        Ok(&self.reply)
    }

    /// Returns the script's digest.
    pub async fn load_script(&mut self, script: &str) -> Result<Vec<u8>> {
        Ok(self.call(&[b"SCRIPT", b"LOAD", script.as_bytes()]).await?.to_vec())
    }

    pub async fn delete(&mut self, keys: KeyNames, batch: Batch) -> Result<()> {
        let keys: Vec<_> = batch.map(|number| keys.key(number)).collect();
        let words: Vec<_> =
            [&b"DEL"[..]].into_iter().chain(keys.iter().map(|key| &key[..])).collect();
        self.call(&words).await.map(drop)
    }

    /// Waits, with no timeout, for what the server sends to a subscriber.
    pub async fn message(&mut self) -> Result<&[u8], Failure> {
        self.read_reply().await.map_err(lost)?;
        Ok(&self.reply)
    }

    /// Sends the commands, and reads a reply for each number of the batch.
    pub async fn exchange(
        &mut self,
        batch: Batch,
        good: impl Fn(u64, &[u8]) -> bool,
    ) -> Result<bool> {
        if self.broken {
            bail!(Failure(Exit::UNKNOWN, "the connection was lost".to_owned()));
        }
        let (mut all_good, mut refusal) = (true, None);
        let exchanged = timeout(self.timeout, async {
            self.socket.write_all(&self.commands).await?;
            self.socket.flush().await?;
            self.commands.clear();
            for number in batch {
                self.read_reply().await?;
                if let Some(error) = self.reply.strip_prefix(b"-") {
                    refusal = Some(String::from_utf8_lossy(error).into_owned());
                }
                all_good &= good(number, &self.reply);
            }
            Ok::<_, io::Error>(())
        });
        if let Err(error) = exchanged.await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            self.broken = true;
            bail!(lost(error));
        }
        match refusal {
            Some(error) => bail!(Failure(Exit::UNKNOWN, format!("the server said: {error}"))),
            None => Ok(all_good),
        }
    }

    async fn read_reply(&mut self) -> io::Result<()> {
        self.reply.clear();
        self.append_element().await?;
        let elements = match self.reply[..] {
            [b'*', digit @ b'1'..=b'9'] => digit - b'0',
            _ => return Ok(()),
        };
        self.reply.clear();
        for _ in 0..elements {
            self.append_element().await?;
            self.reply.push(b' ');
        }
        self.reply.pop();
        Ok(())
    }

    /// No string that the loads ask for holds a line break, so each is one more line.
    async fn append_element(&mut self) -> io::Result<()> {
        let start = self.reply.len();
        self.append_line().await?;
        if self.reply[start..].starts_with(b"$") && self.reply[start..] != *b"$-1" {
            self.reply.truncate(start);
            self.append_line().await?;
        }
        Ok(())
    }

    async fn append_line(&mut self) -> io::Result<()> {
        let start = self.reply.len();
        (&mut self.socket).take(LINE_BYTES_MAX).read_until(b'\n', &mut self.reply).await?;
        if !self.reply[start..].ends_with(b"\r\n") {
            return Err(io::Error::other("the server closed it, or does not speak this protocol"));
        }
        self.reply.truncate(self.reply.len() - 2);
        Ok(())
    }
}
