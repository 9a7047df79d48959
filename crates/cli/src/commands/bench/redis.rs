//! The loads over the Redis protocol, using only commands that Redis 8.4 has too.
//!
//! It reads and writes the socket itself, since a client library would spend more on each command
//! than the server that is being measured.

use std::{io, time::Duration};

use anyhow::{Result, bail, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    time::{Instant, sleep, timeout},
};

use super::{
    caller::{Caller, LOCK_WAIT},
    keys::{Batch, KeyNames},
};
use crate::{
    connect::Options,
    exit::{Exit, Failure},
    redis_port::{self, RedisStream},
};

const RELEASE_SCRIPT: &[u8] =
    b"if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0";
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const LINE_BYTES_MAX: u64 = 4096;

pub struct RedisCaller {
    socket: BufReader<Box<dyn RedisStream>>,
    timeout: Duration,
    /// Commands that are yet to be sent.
    commands: Vec<u8>,
    /// The latest reply: a string's bytes, or else its whole line, such as `+OK` or `:1`.
    reply: Vec<u8>,
    /// The digest of the release script, if locks are released by it.
    script: Option<Vec<u8>>,
    /// An exchange was left unfinished, so later replies would be taken for the wrong commands.
    broken: bool,
}

pub async fn connect(
    address: &str,
    count: usize,
    by_script: bool,
    options: &Options,
) -> Result<Vec<RedisCaller>> {
    ensure!(address.contains(':'), "--redis must be HOST:PORT");
    let tls = redis_port::tls(options)?;
    let token = options.token()?;
    let mut connections = Vec::new();
    for _ in 0..count {
        let socket = timeout(options.timeout(), redis_port::open(address, tls.as_ref())).await;
        let socket = socket.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
            Failure(Exit::NOT_APPLIED, format!("cannot connect to {address}: {error}"))
        })?;
        let mut connection = RedisCaller {
            socket: BufReader::new(socket),
            timeout: options.timeout(),
            commands: Vec::new(),
            reply: Vec::new(),
            script: None,
            broken: false,
        };
        if let Some(token) = &token {
            connection.call(&[b"AUTH", token.as_bytes()]).await?;
        }
        connection.call(&[b"SELECT", options.db.to_string().as_bytes()]).await?;
        if by_script {
            connection.script =
                Some(connection.call(&[b"SCRIPT", b"LOAD", RELEASE_SCRIPT]).await?.to_vec());
        }
        connections.push(connection);
    }
    Ok(connections)
}

fn encode(commands: &mut Vec<u8>, words: &[&[u8]]) {
    let header = |commands: &mut Vec<u8>, kind: u8, number: usize| {
        commands.push(kind);
        commands.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        commands.extend_from_slice(b"\r\n");
    };
    header(commands, b'*', words.len());
    for word in words {
        header(commands, b'$', word.len());
        commands.extend_from_slice(word);
        commands.extend_from_slice(b"\r\n");
    }
}

impl RedisCaller {
    async fn call(&mut self, words: &[&[u8]]) -> Result<&[u8]> {
        encode(&mut self.commands, words);
        self.exchange(0..1, |_, _| true).await?;
        Ok(&self.reply)
    }

    /// Sends the commands, and reads a reply for each number of the batch.
    async fn exchange(&mut self, batch: Batch, good: impl Fn(u64, &[u8]) -> bool) -> Result<bool> {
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
            bail!(Failure(Exit::UNKNOWN, format!("the connection was lost: {error}")));
        }
        match refusal {
            Some(error) => bail!(Failure(Exit::UNKNOWN, format!("the server said: {error}"))),
            None => Ok(all_good),
        }
    }

    /// No string that the loads ask for holds a line break, so each is one more line.
    async fn read_reply(&mut self) -> io::Result<()> {
        self.read_line().await?;
        if self.reply.starts_with(b"$") && self.reply != b"$-1" {
            self.read_line().await?;
        }
        Ok(())
    }

    async fn read_line(&mut self) -> io::Result<()> {
        self.reply.clear();
        (&mut self.socket).take(LINE_BYTES_MAX).read_until(b'\n', &mut self.reply).await?;
        if !self.reply.ends_with(b"\r\n") {
            return Err(io::Error::other("the server closed it, or does not speak this protocol"));
        }
        self.reply.truncate(self.reply.len() - 2);
        Ok(())
    }
}

impl Caller for RedisCaller {
    async fn claim(&mut self, keys: KeyNames, batch: Batch, ttl: Option<Duration>) -> Result<bool> {
        let ttl_ms = ttl.map(|ttl| ttl.as_millis().to_string());
        for number in batch.clone() {
            let (key, value) = (&keys.key(number), &keys.value(number));
            match &ttl_ms {
                Some(ms) => {
                    encode(&mut self.commands, &[b"SET", key, value, b"NX", b"PX", ms.as_bytes()])
                }
                None => encode(&mut self.commands, &[b"SET", key, value, b"NX"]),
            }
        }
        self.exchange(batch, |_, reply| reply == b"+OK").await
    }

    async fn release(&mut self, keys: KeyNames, batch: Batch) -> Result<bool> {
        for number in batch.clone() {
            let (key, value) = (&keys.key(number), &keys.value(number));
            match &self.script {
                Some(script) => encode(&mut self.commands, &[b"EVALSHA", script, b"1", key, value]),
                None => encode(&mut self.commands, &[b"DELEX", key, b"IFEQ", value]),
            }
        }
        self.exchange(batch, |_, reply| reply == b":1").await
    }

    async fn read(&mut self, keys: KeyNames, batch: Batch) -> Result<bool> {
        for number in batch.clone() {
            encode(&mut self.commands, &[b"GET", &keys.key(number)]);
        }
        self.exchange(batch, |number, reply| reply == keys.value(number)).await
    }

    async fn lock(&mut self, key: &[u8], owner: &[u8], ttl: Duration) -> Result<bool> {
        let (ttl_ms, deadline) = (ttl.as_millis().to_string(), Instant::now() + LOCK_WAIT);
        while Instant::now() < deadline {
            if self.call(&[b"SET", key, owner, b"NX", b"PX", ttl_ms.as_bytes()]).await? == b"+OK" {
                return Ok(true);
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(false)
    }

    async fn unlock(&mut self, key: &[u8], owner: &[u8]) -> Result<bool> {
        Ok(self.call(&[b"DELEX", key, b"IFEQ", owner]).await? == b":1")
    }

    async fn delete(&mut self, keys: KeyNames, batch: Batch) -> Result<()> {
        let keys: Vec<_> = batch.map(|number| keys.key(number)).collect();
        let words: Vec<_> =
            [&b"DEL"[..]].into_iter().chain(keys.iter().map(|key| &key[..])).collect();
        self.call(&words).await.map(drop)
    }
}
