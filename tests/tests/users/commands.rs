//! Every row of the command table, as a confined user: alone, in a MULTI, and from a script.
//!
//! Another user has a key of each type, a subscription and a script. All that is its own has `secret` in it.

use std::collections::BTreeSet;

use nxkv_tests::Node;

use crate::{CLIENT_TOKEN, cluster_with_tokens, logged_in, scenario::Subject, user, wire::Wire};

const OWN: &str = "own:";
const OTHER: &str = "other:secret:";
/// The body of the SHA-1 in `commands.txt`.
const GET_SCRIPT: &str = "return redis.call('get', KEYS[1])";

#[derive(Clone, Copy, Debug)]
enum Route {
    Alone,
    Multi,
    Script,
}

fn samples() -> Vec<Vec<String>> {
    let lines = include_str!("commands.txt").lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| shell_words::split(line).unwrap()).collect()
}

/// A sample with the user's own names, but for the word at `foreign`.
fn named(sample: &[String], foreign: Option<usize>) -> Vec<String> {
    let name = |(place, word): (usize, &String)| match word.strip_prefix('@') {
        Some(name) => format!("{}{name}", if foreign == Some(place) { OTHER } else { OWN }),
        None => word.clone(),
    };
    sample.iter().enumerate().map(name).collect()
}

fn fill(wire: &mut Wire, prefix: &str, value: &str) {
    let forms = [
        "set s",
        "set s2",
        "rpush l",
        "rpush l2",
        "sadd t",
        "sadd t2",
        "hset h f",
        "zadd z 1",
        "zadd z2 1",
    ];
    let commands = forms.map(|form| {
        let mut words: Vec<_> = form.split(' ').chain([value]).map(str::to_owned).collect();
        words[1].insert_str(0, prefix);
        words
    });
    wire.pipeline(&commands);
}

/// The replies to a command, or `None` if it cannot go by this route.
fn send(node: &Node, token: &str, route: Route, words: &[String]) -> Option<String> {
    let mut wire = logged_in(node, token);
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    if words[0].starts_with("evalsha") {
        wire.send(&["script", "load", GET_SCRIPT]);
    }
    match route {
        Route::Alone => Some(wire.send(&words)),
        Route::Multi => {
            wire.send(&["multi"]);
            (wire.send(&words) == "QUEUED").then(|| wire.send(&["exec"]))
        }
        Route::Script => {
            let reply = wire
                .send(&[&["eval", "return redis.call(unpack(ARGV))", "0"], &words[..]].concat());
            (!reply.contains("not allowed from script")).then_some(reply)
        }
    }
}

/// What the other user has, as the holder of the client token sees it.
fn others_state(wire: &mut Wire) -> Vec<String> {
    let keys = wire.send(&["keys", "other:*"]);
    let names: Vec<_> = keys.split('"').skip(1).step_by(2).map(str::to_owned).collect();
    assert_eq!(names.len(), 9);
    let reads = ["nx.token", "pttl", "get", "hgetall", "smembers", "llen", "zcard"];
    names.iter().flat_map(|name| reads.map(|read| wire.send(&[read, name]))).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_command_reaches_or_shows_what_is_another_users() {
    let cluster = cluster_with_tokens(1).await;
    let node = cluster.node(1);
    let own = user(&node, "add own --prefix own:").await;
    let other = user(&node, "add other --prefix other:").await;
    let (mut all, mut neighbour) = (logged_in(&node, CLIENT_TOKEN), logged_in(&node, &other));
    fill(&mut neighbour, OTHER, "secret");
    neighbour.send(&["client", "setname", "secret"]);
    let script = neighbour.send(&["script", "load", "return 'secret'"]);
    neighbour.send(&["subscribe", &format!("{OTHER}c")]);
    let before = others_state(&mut all);

    let listed = all.send(&["command", "list"]);
    let mut untried: BTreeSet<_> = listed.split('"').skip(1).step_by(2).collect();
    for sample in samples() {
        untried.remove(&sample[0][..]);
        untried.remove(&sample[..sample.len().min(2)].join("|")[..]);
        for route in [Route::Alone, Route::Multi, Route::Script] {
            for place in (0..sample.len()).filter(|&place| sample[place].starts_with('@')) {
                let words = named(&sample, Some(place));
                let Some(reply) = send(&node, &own, route, &words) else { continue };
                assert!(reply.contains("NOPERM"), "{route:?} {words:?}: {reply}");
                assert!(!reply.replace(&words[place], "").contains("secret"), "{words:?}: {reply}");
            }

            fill(&mut all, OWN, "x");
            let words = named(&sample, None);
            let Some(reply) = send(&node, &own, route, &words) else { continue };
            assert!(!reply.contains("secret"), "{route:?} {words:?}: {reply}");
            let is_refused =
                ["flushall", "flushdb", "pubsub numpat"].contains(&&words.join(" ")[..]);
            assert_eq!(reply.contains("NOPERM"), is_refused, "{route:?} {words:?}: {reply}");
        }
    }
    assert!(untried.is_empty(), "commands.txt needs a line for each of {untried:?}");

    assert_eq!(others_state(&mut all), before);
    assert_eq!(neighbour.send(&["ping"]), r#"["pong", ""]"#, "it has had no message");
    let mut neighbour = logged_in(&node, &other);
    assert_eq!(neighbour.send(&["evalsha", script.trim_matches('"'), "0"]), r#""secret""#);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_command_writes_for_a_reader_or_reads_for_a_user_without_keys() {
    let cluster = cluster_with_tokens(1).await;
    let node = cluster.node(1);
    let readers = [
        user(&node, "add some --prefix own: --read-only").await,
        user(&node, "add every --read-only").await,
    ];
    let keyless = user(&node, "add keyless --metrics --backup").await;
    let mut all = logged_in(&node, CLIENT_TOKEN);
    fill(&mut all, OWN, "secret");
    let revision = node.status().await.revision;

    for sample in samples() {
        let (words, flags) = (named(&sample, None), all.send(&["command", "info", &sample[0]]));
        // One that is only told of its bad arguments does not write.
        let writes = flags.contains("[write") && !words.contains(&"nonsense".to_owned());
        for route in [Route::Alone, Route::Multi, Route::Script] {
            for reply in readers.iter().filter_map(|token| send(&node, token, route, &words)) {
                assert!(!writes || reply.contains("read-only"), "{route:?} {words:?}: {reply}");
                let only_reads = flags.contains("[readonly");
                assert!(!(only_reads && reply.contains("NOPERM")), "{route:?} {words:?}: {reply}");
            }
            let Some(reply) = send(&node, &keyless, route, &words) else { continue };
            assert!(reply.contains("NOPERM") || words == sample, "{route:?} {words:?}: {reply}");
            assert!(!reply.contains("secret"), "{route:?} {words:?}: {reply}");
            assert!(reply.contains("NOPERM") || !reply.contains(OWN), "{words:?}: {reply}");
        }
    }
    assert_eq!(node.status().await.revision, revision);
}
