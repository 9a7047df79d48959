//! A connection to the source, to one of its replicas, or to nxkv's Redis port.

use std::{fmt, time::Duration};

use anyhow::Result;
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, RedisConnectionInfo, Value,
    aio::MultiplexedConnection, cmd,
};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;

use crate::{
    exit::{Exit, Failure},
    limits::IMPORT_RETRY_PAUSE,
    redis_port,
};

/// A server, and how to be let in. It is displayed without its password.
#[derive(Clone)]
pub struct Server {
    /// What messages call it.
    pub title: &'static str,
    pub address: String,
    pub tls: Option<TlsConnector>,
    /// The flag that names the authorities which `tls` trusts.
    pub authorities: &'static str,
    /// The arguments of AUTH, or none.
    pub login: Vec<Vec<u8>>,
    /// Where a user gives the password.
    pub login_advice: &'static str,
    pub timeout: Duration,
}

/// A clone shares the connection.
#[derive(Clone)]
pub struct Link {
    pub server: Server,
    connection: MultiplexedConnection,
    db: u32,
}

/// The reply to INFO.
pub struct Info(String);

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.title, self.address)
    }
}

impl Server {
    pub async fn connect(&self) -> Result<Link> {
        let why = match timeout(self.timeout, self.log_in()).await {
            Ok(Ok(connection)) => return Ok(Link { server: self.clone(), connection, db: 0 }),
            Ok(Err(why)) => why,
            Err(_) => "it does not answer; check the port, and whether it uses TLS".to_owned(),
        };
        Err(failure(format!("cannot connect to {self}: {why}")))
    }

    async fn log_in(&self) -> Result<MultiplexedConnection, String> {
        let socket = redis_port::open(&self.address, self.tls.as_ref()).await.map_err(|error| {
            nxkv_tls::explain(&error, self.authorities).unwrap_or(error.to_string())
        })?;
        let broke = |error| {
            format!("{error}; check whether it uses TLS, and whether it wants a client certificate")
        };
        let bare = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (mut connection, driver) =
            MultiplexedConnection::new_with_config(&bare, socket, config).await.map_err(broke)?;
        // It ends when the connection is dropped.
        tokio::spawn(driver);

        let mut greeting = cmd(if self.login.is_empty() { "PING" } else { "AUTH" });
        let reply =
            connection.send_packed_command(greeting.arg(&self.login)).await.map_err(broke)?;
        match reply {
            // The text is left out, as that for an unknown command quotes its arguments.
            Value::ServerError(_) if !self.login.is_empty() => {
                Err(format!("it refuses the password, or has none; {}", self.login_advice))
            }
            Value::ServerError(error) if error.code() == "NOAUTH" => {
                Err(format!("it needs a password; {}", self.login_advice))
            }
            _ => Ok(connection),
        }
    }
}

impl Link {
    pub async fn select(&mut self, db: u32) -> Result<()> {
        self.db = db;
        self.call(cmd("SELECT").arg(db)).await
    }

    pub async fn info(&mut self) -> Result<Info> {
        Ok(Info(String::from_utf8_lossy(&self.call::<Vec<u8>>(&cmd("INFO")).await?).into_owned()))
    }

    /// Runs a command that may safely run twice.
    pub async fn call<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        let reply = self.ask(command).await?;
        self.parse(reply)
    }

    /// As [`Self::call`], but an error reply is a value.
    pub async fn ask(&mut self, command: &Cmd) -> Result<Value> {
        Ok(self.ask_all(Pipeline::new().add_command(command.clone())).await?.remove(0))
    }

    /// Runs commands that may safely run twice: a server may have closed a connection that was idle.
    pub async fn ask_all(&mut self, commands: &Pipeline) -> Result<Vec<Value>> {
        if let Ok(replies) = self.exchange(commands).await? {
            return Ok(replies);
        }
        self.connection = self.server.connect().await?.connection;
        let selected = self.send(Pipeline::new().cmd("SELECT").arg(self.db)).await?.remove(0);
        self.parse::<()>(selected)?;
        self.send(commands).await
    }

    /// Runs commands at most once.
    pub async fn send(&mut self, commands: &Pipeline) -> Result<Vec<Value>> {
        let replies = self.exchange(commands).await?;
        replies
            .map_err(|error| failure(format!("the connection to {} broke: {error}", self.server)))
    }

    /// The outer error is silence, and the inner one a broken connection.
    async fn exchange(&mut self, commands: &Pipeline) -> Result<redis::RedisResult<Vec<Value>>> {
        if commands.is_empty() {
            return Ok(Ok(Vec::new()));
        }
        let deadline = Instant::now() + self.server.timeout;
        loop {
            let replies = self.connection.send_packed_commands(commands, 0, commands.len());
            let Ok(replies) = timeout(self.server.timeout, replies).await else {
                return Err(failure(format!("{} did not answer within --timeout", self.server)));
            };
            // nxkv says so of what it has not applied. A write is always one MULTI, so EXEC is last.
            let last = replies.as_ref().ok().and_then(|replies| replies.last());
            if last.and_then(error_code) != Some("TRYAGAIN") || Instant::now() >= deadline {
                return Ok(replies);
            }
            sleep(IMPORT_RETRY_PAUSE).await;
        }
    }

    /// Fails on an error reply, however deep it lies.
    pub fn parse<T: FromRedisValue>(&self, reply: Value) -> Result<T> {
        let said = |what: String| failure(format!("{} {what}", self.server));
        let reply = reply.extract_error().map_err(|error| {
            let words = [error.code(), error.detail()].map(Option::unwrap_or_default);
            said(format!("said: {}", words.join(" ").trim()))
        })?;
        // The library's error would quote the reply, which may be someone's data.
        T::from_redis_value(reply).map_err(|_| said("gave a reply of the wrong form".to_owned()))
    }
}

impl Info {
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.split_once(':'))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields().find(|field| field.0 == name).map(|field| field.1)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.get(name)?.parse().ok()
    }

    /// The fields with a number after `prefix`, as in `db0:keys=1,expires=0`.
    pub fn numbered(&self, prefix: &str) -> impl Iterator<Item = (u32, Info)> {
        self.fields().filter_map(move |(name, parts)| {
            let parts = Info(parts.replace('=', ":").replace(',', "\n"));
            Some((name.strip_prefix(prefix)?.parse().ok()?, parts))
        })
    }
}

pub fn error_code(reply: &Value) -> Option<&str> {
    match reply {
        Value::ServerError(error) => Some(error.code()),
        _ => None,
    }
}

/// An error with the exit code "not applied". That holds because an import that fails takes back what it
/// wrote; if it cannot, `Import::undo` changes the code.
pub fn failure(message: impl Into<String>) -> anyhow::Error {
    Failure(Exit::NOT_APPLIED, message.into()).into()
}
