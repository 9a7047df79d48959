//! Runs the files in `tests/scenarios`. Each line is `STEP -> WHAT IT SHOWS`, and is one log entry.
//!
//! A step is one of:
//!
//! - a transaction, `[id=SESSION/SEQUENCE/DONE_BELOW] [atomic] [reserve=MS] [if GUARD]... OP`, with
//!   ` ; ` between its parts;
//! - `read OP`, which skips the log;
//! - `pass MS`, which only moves the leader's clock, and `tick`, which logs it;
//! - `node N` and `term N`, which change who sends and who leads;
//! - `level N`, the feature level of the entries from here on, and `wall MS`, which steps Unix time;
//! - `fill N ttl=MS`, which stores so many keys;
//! - `events`, which shows those since it last did.
//!
//! A reply shows its fields that are set. Waiters that a step wakes are shown after ` | `.

use nxkv_machine::{
    CheckedTxn, Event, Reader, Wake, check_invariants,
    command::{Item, Outcome, Refusal, Reply, RequestId, Txn, guard, op::Kind, outcome},
    op,
};

use crate::replica::{Replica, bytes, parse, text};

macro_rules! scenarios {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            play(include_str!(concat!("../scenarios/", stringify!($name), ".txt")));
        }
    )*};
}

scenarios! {
    strings expiry tokens transactions sessions scan_and_flush full_store
    lock_queue lock_cancels lock_timeouts dead_waiters reservations
    absolute_deadlines awaited_locks level_1 other_databases
}

fn play(script: &str) {
    let mut replica = Replica::new();
    let mut events = Vec::new();
    for (n, line) in
        (1..).zip(script.lines()).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
    {
        let (step, expected) = line.split_once(" -> ").unwrap_or((line, ""));
        assert_eq!(perform(&mut replica, &mut events, step.trim()), expected, "line {n}: {line}");
        check_invariants(&replica.state);
    }
}

fn perform(replica: &mut Replica, events: &mut Vec<Event>, step: &str) -> String {
    let (verb, rest) = step.split_once(' ').unwrap_or((step, ""));
    match verb {
        "pass" => replica.now_ms += rest.parse::<u64>().unwrap(),
        "node" => replica.origin = rest.parse().unwrap(),
        "term" => replica.term = rest.parse().unwrap(),
        "level" => replica.level = rest.parse().unwrap(),
        "wall" => replica.wall_offset_ms += rest.parse::<i64>().unwrap(),
        "fill" => {
            let (count, expiry) = rest.split_once(' ').unwrap();
            let sets =
                (0..count.parse().unwrap()).map(|n: u32| parse(&format!("set fill{n} 1 {expiry}")));
            replica.txn(op::txn(sets.collect()));
        }
        "events" => return join(events.drain(..).map(|event| show_event(&event)), ", "),
        "read" => {
            let txn = transaction(rest);
            let outcome = Reader::new(&replica.state, replica.clock()).read(&txn);
            return outcome.map_or("needs the log".into(), |outcome| show_outcome(&txn, &outcome));
        }
        _ => {
            let (shown, report) = if verb == "tick" {
                (None, replica.apply(None))
            } else {
                let txn = transaction(step);
                let (outcomes, report) = replica.batch(vec![txn.clone()]);
                (Some(show_outcome(&txn, &outcomes[0])), report)
            };
            events.extend(report.events);
            return join(shown.into_iter().chain(report.wakes.iter().map(show_wake)), " | ");
        }
    }
    String::new()
}

fn transaction(step: &str) -> Txn {
    let mut txn = Txn::default();
    for part in step.split(" ; ") {
        match part.split([' ', '=', '/']).collect::<Vec<_>>()[..] {
            ["id", session, sequence, done_below] => {
                let [session, sequence, done_below] =
                    [session, sequence, done_below].map(|n| n.parse().unwrap());
                txn.id = Some(RequestId { session, sequence, done_below });
            }
            ["atomic"] => txn.all_or_nothing = true,
            ["reserve", ms] => txn.reserve_ms = ms.parse().unwrap(),
            ["if", key, test, operand] => {
                let kind = match test {
                    "value" => guard::Kind::Value(op::equal(bytes(operand))),
                    "revision" => guard::Kind::Revision(operand.parse().unwrap()),
                    "token" => guard::Kind::Token(operand.parse().unwrap()),
                    "since" => guard::Kind::UnchangedSince(operand.parse().unwrap()),
                    _ => panic!("no such guard: {part}"),
                };
                txn.guards.push(op::guard(0, bytes(key), kind));
            }
            ["else", ..] => txn.otherwise.push(parse(&part["else ".len()..])),
            _ => txn.ops.push(parse(part)),
        }
    }
    CheckedTxn::new(txn).unwrap().into_inner()
}

fn join(parts: impl IntoIterator<Item = String>, between: &str) -> String {
    parts.into_iter().collect::<Vec<_>>().join(between)
}

fn show_outcome(txn: &Txn, outcome: &Outcome) -> String {
    let (head, ops) = match outcome.kind() {
        outcome::Kind::Done => (None, &txn.ops),
        outcome::Kind::GuardFailed => (Some("guard failed".into()), &txn.otherwise),
        outcome::Kind::Refused => return format!("all refused: {:?}", outcome.refusal()),
        outcome::Kind::Deferred => return "deferred".into(),
    };
    let replies = ops
        .iter()
        .zip(&outcome.replies)
        .map(|(op, reply)| show_reply(op.kind.as_ref().unwrap(), reply));
    join(head.into_iter().chain(replies), " ; ")
}

fn show_reply(kind: &Kind, reply: &Reply) -> String {
    if reply.refusal() != Refusal::None {
        return format!("refused: {:?}", reply.refusal());
    }
    match kind {
        Kind::Get(_) => reply.item.as_ref().map_or("nil".into(), show_item),
        Kind::Incr(_) | Kind::Append(_) | Kind::Count(_) => reply.number.to_string(),
        Kind::Scan(_) => {
            let page = reply.page.as_ref().unwrap();
            let more = page
                .next_after
                .as_ref()
                .map_or(String::new(), |key| format!(" after={}", text(key)));
            format!("[{}]{more}", join(page.items.iter().map(|item| text(&item.key)), " "))
        }
        _ => {
            let done = Some(if reply.done { "yes" } else { "no" }.to_owned());
            let token = (reply.token > 0).then(|| format!("token={}", reply.token));
            join([done, token, reply.item.as_ref().map(show_item)].into_iter().flatten(), " ")
        }
    }
}

fn show_item(item: &Item) -> String {
    let ttl = item.ttl_ms.map_or(String::new(), |ttl_ms| format!(" ttl={ttl_ms}"));
    let waiters =
        if item.waiters > 0 { format!(" waiters={}", item.waiters) } else { String::new() };
    format!("{:?}{ttl}{waiters}", text(&item.value))
}

fn show_wake(wake: &Wake) -> String {
    let fate = wake.token.map_or("is dropped".into(), |token| format!("gets token={token}"));
    format!("{} (ticket={}) {fate}", text(&wake.owner), wake.ticket)
}

fn show_event(event: &Event) -> String {
    let words = [
        format!("{} {:?}", event.revision, event.change),
        text(&event.key),
        text(&event.value_and_token().0),
    ];
    join(words.into_iter().filter(|word| !word.is_empty()), " ")
}
