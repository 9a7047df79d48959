//! nxkv and a real Redis must give the same replies on hashes, lists, sets and sorted sets.
//!
//! A sequence fills both stores alike, sends random commands, and reads every key back. The commands go
//! in small groups: one by one, in a MULTI, in one script, or under a WATCH. Sequences go on until each
//! command has succeeded in each of the first three ways, on small collections and on large ones.

mod frame;
mod templates;

use std::{collections::BTreeSet, net::SocketAddr};

use frame::Frame;
use nxkv_tests::Cluster;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use templates::{Command, KEYS, Layout, words};
use tokio::task::spawn_blocking;

use crate::{
    differential::{seed, start_redis},
    scenario::encode,
    wire::Wire,
};

const SEQUENCES_MIN: usize = 60;
const SEQUENCES_MAX: usize = 400;
const GROUPS_A_SEQUENCE: usize = 25;

/// Redis's categories of the commands that must be covered, as far as nxkv has them.
const CATEGORIES: [&str; 7] = ["hash", "list", "set", "sortedset", "bitmap", "string", "keyspace"];
/// Each sequence starts with one.
const FLUSHES: [&str; 2] = ["flushall", "flushdb"];

/// Takes a version of RESP, and then each command after its number of words.
const SCRIPT: &str = "
    redis.setresp(tonumber(ARGV[1]))
    local replies, at = {}, 2
    while ARGV[at] do
        local reply = redis.pcall(unpack(ARGV, at + 1, at + ARGV[at]))
        replies[#replies + 1] = reply == nil and {ok = 'nil'} or reply
        at = at + ARGV[at] + 1
    end
    return replies";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    Alone,
    Multi,
    Script,
    /// Alone, between a WATCH and an EXEC that shows whether they changed the key.
    Watched,
}

/// Commands, each with a way to send it and what it must succeed on.
type Cases = BTreeSet<(String, Way, Layout)>;

struct Group {
    way: Way,
    commands: Vec<Command>,
    requests: Vec<Command>,
}

impl Group {
    fn alone(commands: Vec<Command>) -> Group {
        Group { way: Way::Alone, requests: commands.clone(), commands }
    }

    /// Favours the commands that are still `uncovered`.
    fn random(rng: &mut StdRng, layout: Layout, uncovered: &Cases) -> Group {
        let mut way = *[Way::Alone, Way::Multi, Way::Script, Way::Watched].choose(rng).unwrap();
        let mut commands = Vec::new();
        for _ in 0..rng.random_range(1..7) {
            let is_new = |it: &Command| uncovered.contains(&(it[0].to_lowercase(), way, layout));
            let tries = if uncovered.is_empty() || way == Way::Watched { 0 } else { 20 };
            let mut drawn = (0..tries).map(|_| templates::commands(rng, layout));
            let new = drawn.find(|drawn| drawn.iter().any(is_new));
            commands.extend(new.unwrap_or_else(|| templates::commands(rng, layout)));
        }
        // The manual lists these differences: what aborts a WATCH, and one KEYS to a transaction.
        let count = |name| commands.iter().filter(|command| command[0] == name).count();
        if (way == Way::Watched && count("LTRIM") + count("BITFIELD") > 0) || count("KEYS") > 1 {
            way = Way::Alone;
        }
        let requests = match way {
            Way::Alone => commands.clone(),
            Way::Multi => [vec![words("MULTI")], commands.clone(), vec![words("EXEC")]].concat(),
            Way::Script => {
                let version = rng.random_range(2..4).to_string();
                let mut eval = vec!["EVAL".into(), SCRIPT.into(), "0".into(), version];
                for command in &commands {
                    eval.push(command.len().to_string());
                    eval.extend_from_slice(command);
                }
                vec![eval]
            }
            Way::Watched => {
                let mut named = commands.iter().flatten().filter(|word| KEYS.contains(&&word[..]));
                let watch = words(&format!("WATCH {}", named.next().map_or("none", |key| key)));
                commands = [vec![watch], commands, vec![words("MULTI"), words("EXEC")]].concat();
                commands.clone()
            }
        };
        Group { way, commands, requests }
    }

    /// Reads a reply for each command. If a MULTI or script fails whole, each has that error.
    fn replies(&self, wire: &mut Wire) -> Vec<Frame> {
        let mut replies: Vec<_> = self.requests.iter().map(|_| Frame::read(&mut wire.0)).collect();
        if matches!(self.way, Way::Multi | Way::Script) {
            replies = match replies.pop().unwrap() {
                Frame::Aggregate(_, replies) => replies,
                failure => vec![failure; self.commands.len()],
            };
        }
        assert_eq!(replies.len(), self.commands.len());
        replies.into_iter().zip(&self.commands).map(|(reply, to)| reply.settled(to)).collect()
    }
}

fn sequence(rng: &mut StdRng, layout: Layout, uncovered: &Cases) -> Vec<Group> {
    let mut groups = vec![Group::alone(templates::fill(rng, layout))];
    groups.extend((0..GROUPS_A_SEQUENCE).map(|_| Group::random(rng, layout, uncovered)));
    let reads = ["GET _", "HGETALL _", "LRANGE _ 0 -1", "SMEMBERS _", "ZRANGE _ 0 -1 WITHSCORES"];
    for key in KEYS {
        let reads = reads.iter().chain(&["PEXPIRETIME _"]);
        groups.push(Group::alone(reads.map(|read| words(&read.replace('_', key))).collect()));
    }
    groups
}

fn ask(wire: &mut Wire, command: &str) -> Frame {
    wire.write(&encode(&words(command)));
    Frame::read(&mut wire.0)
}

fn run(server: SocketAddr, version: u8, groups: &[Group]) -> Vec<Vec<Frame>> {
    let mut wire = Wire::to_empty_store(server);
    assert!(!ask(&mut wire, &format!("HELLO {version}")).is_error());
    let requests = groups.iter().flat_map(|group| &group.requests);
    wire.write(&requests.flat_map(|request| encode(request)).collect::<Vec<_>>());
    groups.iter().map(|group| group.replies(&mut wire)).collect()
}

fn to_cover(ours: SocketAddr, theirs: SocketAddr) -> Cases {
    let list = |server, filter: &str| -> BTreeSet<_> {
        let names = ask(&mut Wire::to(server), &format!("COMMAND LIST{filter}"));
        names.items().iter().map(Frame::text).collect()
    };
    let filters = CATEGORIES.map(|category| format!(" FILTERBY ACLCAT {category}"));
    let wanted: BTreeSet<_> = filters.iter().flat_map(|filter| list(theirs, filter)).collect();
    let mut cases = BTreeSet::new();
    for name in list(ours, "").intersection(&wanted).filter(|name| !FLUSHES.contains(&&name[..])) {
        for way in [Way::Alone, Way::Multi, Way::Script] {
            cases.extend([Layout::Inline, Layout::Spilled].map(|on| (name.clone(), way, on)));
        }
    }
    assert!(cases.contains(&("zadd".into(), Way::Script, Layout::Spilled)));
    cases
}

fn history(groups: &[Group]) -> String {
    let line = |command: &Command| {
        let words: Vec<_> = command.iter().map(|word| format!("{word:?}")).collect();
        format!("  {}\n", words.iter().map(|word| format!("{word:.64} ")).collect::<String>())
    };
    let group =
        |it: &Group| format!("{:?}\n{}", it.way, it.commands.iter().map(line).collect::<String>());
    groups.iter().map(group).collect()
}

fn compare(seed: u64, ours: SocketAddr, theirs: SocketAddr) {
    let (mut rng, mut uncovered) = (StdRng::seed_from_u64(seed), to_cover(ours, theirs));
    for number in 0..SEQUENCES_MAX {
        if number >= SEQUENCES_MIN && uncovered.is_empty() {
            return;
        }
        let layout = if number % 2 == 0 { Layout::Inline } else { Layout::Spilled };
        let (version, groups) = (rng.random_range(2..4), sequence(&mut rng, layout, &uncovered));
        let [ours, theirs] = [ours, theirs].map(|server| run(server, version, &groups));
        for (at, group) in groups.iter().enumerate() {
            for (command, (ours, theirs)) in
                group.commands.iter().zip(ours[at].iter().zip(&theirs[at]))
            {
                assert!(
                    ours == theirs,
                    "{}\nRESP{version}, {:?}: {:.200}\nnxkv:  {ours:?}\nRedis: {theirs:?}",
                    history(&groups[..=at]),
                    group.way,
                    command.join(" "),
                );
                // The first group and the last ones are the same each time.
                if !ours.is_error() && (1..=GROUPS_A_SEQUENCE).contains(&at) {
                    uncovered.remove(&(command[0].to_lowercase(), group.way, layout));
                }
            }
        }
    }
    panic!("these never succeeded, so they need a template: {uncovered:?}");
}

#[tokio::test]
async fn random_commands_on_every_type_get_the_same_replies() {
    let seed = seed();
    let (_redis, theirs) = start_redis().await;
    let cluster = Cluster::start(3).await;
    let ours = cluster.follower().await.redis_address();
    spawn_blocking(move || compare(seed, ours, theirs)).await.unwrap();
}
