//! `--freeze`: making the source refuse writes, by having it ask for more replicas than there can be.
//!
//! Its replicas get the setting too. It does nothing to one until a Sentinel promotes it, and then
//! keeps the applications from going on there with keys that nxkv never sees.
//!
//! A frozen setting is [`FROZEN`] plus its old value. So a run can tell how to undo the freeze of an
//! earlier one, even if that was killed.

use anyhow::{Result, anyhow, ensure};
use redis::cmd;

use super::link::{Link, Server, failure};
use crate::{limits::IMPORT_SERVERS_MAX, print};

const FROZEN: u64 = 1_000_000;
const REPLICAS: &str = "min-replicas-to-write";
/// If this is 0, the other setting has no effect.
const LAG: &str = "min-replicas-max-lag";

/// The master, and then its replicas.
#[derive(Default)]
pub struct Freeze(Vec<Member>);

struct Member {
    link: Link,
    /// The settings to change, with the values that they have when nothing is frozen.
    settings: Vec<(&'static str, u64)>,
    /// An earlier run froze it. The applications may have moved since, so this run does not undo that.
    was_frozen: bool,
    /// This run may have changed it.
    is_touched: bool,
}

impl Freeze {
    /// Finds the servers, and makes sure that each would take the settings. It changes nothing.
    pub async fn plan(master: &Server, with_replicas: bool) -> Result<Self> {
        let mut members = vec![Member::meet(master).await.map_err(|error| {
            anyhow!(
                "--freeze needs CONFIG GET and CONFIG SET, and {error}. Stop the writers some other \
                 way and leave out --freeze: import then checks that nothing changed"
            )
        })?];
        let mut at = 0;
        while with_replicas && at < members.len() {
            let info = members[at].link.info().await?;
            for (_, replica) in info.numbered("slave") {
                let (host, port) = (replica.get("ip").unwrap_or("?"), replica.number("port"));
                // A program that only reads the stream, as `redis-cli --rdb` does, has no port.
                let Some(port @ 1..) = port else { continue };
                let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
                let address = format!("{host}:{port}");
                let server = Server { title: "the replica", address, ..master.clone() };
                ensure!(members.len() < IMPORT_SERVERS_MAX, "the source has too many replicas");
                members.push(Member::meet(&server).await.map_err(|error| {
                    anyhow!(
                        "a failover could undo the freeze unless every replica is frozen too, and \
                         {error}. Stop the Sentinels, or whatever promotes replicas, and add \
                         --master-only"
                    )
                })?);
            }
            at += 1;
        }
        Ok(Self(members))
    }

    pub async fn apply(&mut self) -> Result<()> {
        // Said first, in case this process does not live to say it.
        self.tell_how_to_undo("freezing the source; if this run is killed, undo that with");
        for member in self.0.iter_mut().rev() {
            member.is_touched = true;
            member.set(|old| FROZEN + old % FROZEN).await?;
        }
        Ok(())
    }

    /// Fails if a server would take writes again, as it does after a restart.
    pub async fn confirm(&mut self) -> Result<()> {
        for Member { link, .. } in &mut self.0 {
            if get(link, REPLICAS).await? < FROZEN || get(link, LAG).await? == 0 {
                return Err(failure(format!("{} is no longer frozen", link.server)));
            }
        }
        Ok(())
    }

    /// Puts back what this run changed, and tells whether that worked.
    pub async fn undo(&mut self) -> bool {
        let mut is_undone = true;
        for member in self.0.iter_mut().filter(|member| member.is_touched) {
            let server = member.link.server.to_string();
            let why = match member.was_frozen {
                true => "an earlier run froze it".to_owned(),
                // On the same connection this cannot overtake a freeze that is still on its way.
                false => match member.set(|old| old).await {
                    Ok(()) => {
                        print::note(format_args!("{server} is no longer frozen"));
                        continue;
                    }
                    Err(error) => error.to_string(),
                },
            };
            is_undone &= member.was_frozen;
            print::note(format_args!("{server} is still frozen, as {why}; undo that with"));
            member.undo_commands().for_each(|command| print::note(format_args!("  {command}")));
        }
        is_undone
    }

    pub fn undo_commands(&self) -> Vec<String> {
        self.0.iter().flat_map(Member::undo_commands).collect()
    }

    pub fn tell_how_to_undo(&self, heading: &str) {
        print::note(heading);
        self.undo_commands().iter().for_each(|command| print::note(format_args!("  {command}")));
    }
}

impl Member {
    async fn meet(server: &Server) -> Result<Self> {
        let mut link = server.connect().await?;
        let (replicas, lag) = (get(&mut link, REPLICAS).await?, get(&mut link, LAG).await?);
        // Some servers allow only GET.
        link.call::<()>(cmd("CONFIG").arg("SET").arg(REPLICAS).arg(replicas)).await?;
        let has_mark = (FROZEN..2 * FROZEN).contains(&replicas);
        let mut settings = vec![(REPLICAS, if has_mark { replicas - FROZEN } else { replicas })];
        if lag == 0 || lag == FROZEN {
            settings.push((LAG, 0));
        }
        Ok(Self { link, settings, was_frozen: has_mark && lag != 0, is_touched: false })
    }

    async fn set(&mut self, value: fn(u64) -> u64) -> Result<()> {
        for (name, old) in &self.settings {
            self.link.call::<()>(cmd("CONFIG").arg("SET").arg(name).arg(value(*old))).await?;
        }
        Ok(())
    }

    fn undo_commands(&self) -> impl Iterator<Item = String> {
        let server = &self.link.server;
        let (host, port) = server.address.rsplit_once(':').expect("an address has a port");
        let host = shell_words::quote(host.trim_matches(['[', ']']));
        let tls = if server.tls.is_some() { " --tls" } else { "" };
        let command = format!("redis-cli{tls} -h {host} -p {port} CONFIG SET");
        self.settings.iter().map(move |(name, value)| format!("{command} {name} {value}"))
    }
}

async fn get(link: &mut Link, name: &str) -> Result<u64> {
    let (_, value): (String, u64) = link.call(cmd("CONFIG").arg("GET").arg(name)).await?;
    Ok(value)
}
