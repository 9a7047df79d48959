//! `--freeze`: making the source refuse writes, by having it ask for more replicas than there can be.
//!
//! Its replicas get the setting too. It does nothing to one until a Sentinel promotes it, and then
//! keeps the applications from going on there with keys that nxkv never sees.
//!
//! Each run adds [`FROZEN`] to the setting: a `min-replicas-to-write` of 2 becomes 1,000,002, and after a
//! second run 2,000,002. The remainder is the value to put back, even if the run that froze it was killed.
//! And a run that finds more millions than it set knows that a later one relies on the freeze.

use anyhow::{Result, anyhow, ensure};
use redis::{Pipeline, cmd};

use super::link::{Info, Link, Server, failure};
use crate::{limits::IMPORT_SERVERS_MAX, print};

const FROZEN: u64 = 1_000_000;
/// The millions start again at one after this, as the setting has 31 bits.
const MILLIONS_MAX: u64 = 2_000;
const REPLICAS: &str = "min-replicas-to-write";
/// If this is 0, the other setting has no effect.
const LAG: &str = "min-replicas-max-lag";
/// Before this major version, a script writes whatever the settings say.
const VERSION_MIN: u32 = 7;

/// The master, and then its replicas.
#[derive(Default)]
pub struct Freeze(Vec<FreezeInstance>);

struct FreezeInstance {
    link: Link,
    /// As it was when this run first connected.
    info: Info,
    /// The settings to change.
    settings: Vec<Setting>,
    /// An earlier run froze it. The applications may have moved since, so this run does not undo that.
    was_frozen: bool,
    progress: Progress,
}

struct Setting {
    name: &'static str,
    thawed: u64,
    frozen: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Untouched,
    Sent,
    Answered,
}

impl Freeze {
    /// Finds the servers, and makes sure that each would take the settings. It changes nothing.
    pub async fn plan(master: &Server, with_replicas: bool) -> Result<Self> {
        let mut instances = vec![FreezeInstance::inspect(master, &[]).await.map_err(|error| {
            anyhow!(
                "--freeze needs Redis 7 or Valkey, with CONFIG GET and CONFIG SET, and {error}. Stop \
                 the writers some other way and leave out --freeze: import then checks that nothing \
                 changed"
            )
        })?];
        let mut at = 0;
        while with_replicas && at < instances.len() {
            let replicas: Vec<_> = instances[at].info.numbered("slave").collect();
            for (_, replica) in replicas {
                let (host, port) = (replica.get("ip").unwrap_or("?"), replica.number("port"));
                // A program that only reads the stream, as `redis-cli --rdb` does, has no port.
                let Some(port @ 1..) = port else { continue };
                let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
                let address = format!("{host}:{port}");
                let server = Server { title: "the replica", address, ..master.clone() };
                ensure!(instances.len() < IMPORT_SERVERS_MAX, "the source has too many replicas");
                instances
                    .push(FreezeInstance::inspect(&server, &instances).await.map_err(|error| {
                    anyhow!(
                        "a failover could undo the freeze unless every replica is frozen too, and \
                         {error}. Stop the Sentinels, or whatever promotes replicas, and add \
                         --master-only"
                    )
                })?);
            }
            at += 1;
        }
        Ok(Self(instances))
    }

    /// Takes a newer plan, unless that lacks a server. After a failover the old master goes on for some
    /// seconds, and only misses a replica.
    pub fn replace(&mut self, newer: Self) -> Result<()> {
        for FreezeInstance { link: Link { server, .. }, .. } in &self.0 {
            if !newer.0.iter().any(|instance| instance.link.server.address == server.address) {
                return Err(failure(format!(
                    "{server} has left its master since the check, and may have been promoted; ask \
                     for the master's address again"
                )));
            }
        }
        *self = newer;
        Ok(())
    }

    pub async fn apply(&mut self) -> Result<()> {
        // Said first, in case this process does not live to say it.
        self.tell_how_to_undo("freezing the source; if this run is killed, undo that with");
        for instance in self.0.iter_mut().rev() {
            instance.progress = Progress::Sent;
            instance.set(|setting| setting.frozen).await?;
            instance.progress = Progress::Answered;
        }
        Ok(())
    }

    /// Fails if a server would take writes again, as it does after a restart, or has another role.
    pub async fn confirm(&mut self) -> Result<()> {
        for instance in &mut self.0 {
            instance.reconnect_if_dropped().await?;
            let link = &mut instance.link;
            if get(link, REPLICAS).await? < FROZEN || get(link, LAG).await? == 0 {
                return Err(failure(format!("{} is no longer frozen", link.server)));
            }
            if link.info().await?.get("role") != instance.info.get("role") {
                return Err(failure(format!("{} has changed its role in a failover", link.server)));
            }
        }
        Ok(())
    }

    /// Puts back what this run changed, and tells whether that worked.
    pub async fn undo(&mut self) -> bool {
        let mut is_undone = true;
        for instance in
            self.0.iter_mut().filter(|instance| instance.progress != Progress::Untouched)
        {
            let server = instance.link.server.to_string();
            let state = match instance.thaw().await {
                Ok(None) => {
                    print::note(format_args!("{server} is no longer frozen"));
                    continue;
                }
                Ok(Some(why)) => format!("is still frozen, as {why}"),
                Err(error) => {
                    is_undone = false;
                    format!("may still be frozen, as {error}")
                }
            };
            print::note(format_args!("{server} {state}; undo that with"));
            instance.undo_commands().for_each(|command| print::note(format_args!("  {command}")));
        }
        is_undone
    }

    pub fn undo_commands(&self) -> Vec<String> {
        self.0.iter().flat_map(FreezeInstance::undo_commands).collect()
    }

    /// Says nothing if there is no freeze.
    pub fn tell_how_to_undo(&self, heading: &str) {
        if !self.0.is_empty() {
            print::note(heading);
        }
        self.undo_commands().iter().for_each(|command| print::note(format_args!("  {command}")));
    }
}

impl FreezeInstance {
    /// Connects, and makes sure that the server can be frozen. `known` holds those found before it, the
    /// master first, and is empty for the master itself.
    async fn inspect(server: &Server, known: &[Self]) -> Result<Self> {
        let mut link = server.connect().await?;
        let info = link.info().await?;
        if let Some(master) = known.first() {
            // Through a tunnel or NAT, the address that a replica announces may lead anywhere.
            let shares = |other: &Self, field| info.get(field) == other.info.get(field);
            let is_new = !known.iter().any(|other| shares(other, "run_id"));
            ensure!(
                info.get("role") == Some("slave") && shares(master, "master_replid") && is_new,
                "what answers as {server} is another server, or has yet to finish its first sync"
            );
        }
        let version = info.get("redis_version").unwrap_or("unknown");
        let major = version.split('.').next().and_then(|major| major.parse().ok());
        ensure!(
            major >= Some(VERSION_MIN),
            "{server} has version {version}, whose scripts would go on writing"
        );

        let (replicas, lag) = (get(&mut link, REPLICAS).await?, get(&mut link, LAG).await?);
        // Some servers allow only GET.
        link.call::<()>(cmd("CONFIG").arg("SET").arg(REPLICAS).arg(replicas)).await?;
        let (millions, thawed) = (replicas / FROZEN, replicas % FROZEN);
        let frozen = (millions % MILLIONS_MAX + 1) * FROZEN + thawed;
        let mut settings = vec![Setting { name: REPLICAS, thawed, frozen }];
        if lag == 0 || lag == FROZEN {
            settings.push(Setting { name: LAG, thawed: 0, frozen: FROZEN });
        }
        let was_frozen = millions > 0 && lag != 0;
        Ok(Self { link, info, settings, was_frozen, progress: Progress::Untouched })
    }

    /// Replaces a connection that was dropped while it lay idle, even without a word. Tells whether it
    /// is still the same.
    async fn reconnect_if_dropped(&mut self) -> Result<bool> {
        let is_alive = self.link.send(Pipeline::new().cmd("PING")).await.is_ok();
        if !is_alive {
            self.link = self.link.server.connect().await?;
        }
        Ok(is_alive)
    }

    /// Undoes the freeze, or gives the reason why it has to stay.
    async fn thaw(&mut self) -> Result<Option<&'static str>> {
        if self.was_frozen {
            return Ok(Some("an earlier run froze it"));
        }
        let is_same_connection = self.reconnect_if_dropped().await?;
        if get(&mut self.link, REPLICAS).await? > self.settings[0].frozen {
            return Ok(Some("another run has frozen it too"));
        }
        self.set(|setting| setting.thawed).await?;
        // Only on the same connection can this not overtake a freeze that is still on its way.
        ensure!(
            is_same_connection || self.progress == Progress::Answered,
            "the request to freeze it went unanswered, and may yet arrive"
        );
        Ok(None)
    }

    async fn set(&mut self, value: fn(&Setting) -> u64) -> Result<()> {
        for setting in &self.settings {
            let set = cmd("CONFIG").arg("SET").arg(setting.name).arg(value(setting)).take();
            self.link.call::<()>(&set).await?;
        }
        Ok(())
    }

    fn undo_commands(&self) -> impl Iterator<Item = String> {
        let server = &self.link.server;
        let (host, port) = server.address.rsplit_once(':').expect("an address has a port");
        let host = shell_words::quote(host.trim_matches(['[', ']']));
        let tls = if server.tls.is_some() { " --tls" } else { "" };
        let command = format!("redis-cli{tls} -h {host} -p {port} CONFIG SET");
        self.settings.iter().map(move |it| format!("{command} {} {}", it.name, it.thawed))
    }
}

async fn get(link: &mut Link, name: &str) -> Result<u64> {
    let (_, value): (String, u64) = link.call(cmd("CONFIG").arg("GET").arg(name)).await?;
    Ok(value)
}
