//! Watchers see every change once, in order, and the changes agree with what writers were told.
//!
//! Every change has the next revision, so a watcher of all keys must see no gap. Together the watchers
//! also give a second view of the writes: one that was overwritten before anybody read it still shows
//! here if it was not to be applied, or was applied twice.

use std::collections::{BTreeMap, HashMap};

use super::{Verdict, Violation};
use crate::history::{Event, History, Operation, Reply, Request, Stream};

type Changes<'a> = BTreeMap<u64, &'a Event>;

pub fn check(history: &History) -> Verdict {
    let mut changes = Changes::new();
    for event in history.streams.iter().flat_map(|stream| &stream.events) {
        let other = *changes.entry(event.revision).or_insert(event);
        if other != event {
            return fail(format!("one revision has two events: {other:?} and {event:?}"));
        }
    }
    history.streams.iter().try_for_each(|stream| check_stream(stream, &changes))?;

    let mut puts = HashMap::<_, Vec<u64>>::new();
    for event in changes.values() {
        // A renewal keeps the token, which is otherwise the put's own revision.
        if let Some((value, token)) = event.put.filter(|&(_, token)| token == event.revision) {
            puts.entry((event.key.as_str(), value)).or_default().push(token);
        }
    }
    history.operations.iter().try_for_each(|op| {
        let Some(value) = op.request.new_value() else { return Ok(()) };
        let key = op.key.to_string();
        let tokens = puts.get(&(key.as_str(), value)).map_or(&[][..], Vec::as_slice);
        check_write(op, tokens, &history.streams)
    })
}

fn check_stream(stream: &Stream, changes: &Changes) -> Verdict {
    let name = format!("the watcher of {:?} after revision {}", stream.prefix, stream.after);
    let mut last = stream.after;
    for event in &stream.events {
        if event.revision <= last {
            return fail(format!("{name} saw an event again or out of order: {event:?}"));
        }
        if event.revision > stream.through || !event.key.starts_with(&stream.prefix) {
            return fail(format!("{name} saw an event that it should not have: {event:?}"));
        }
        last = event.revision;
    }
    let due = |revision: &u64| {
        stream.prefix.is_empty()
            || changes.get(revision).is_some_and(|event| event.key.starts_with(&stream.prefix))
    };
    let seen =
        |revision: &u64| stream.events.binary_search_by_key(revision, |e| e.revision).is_ok();
    match (stream.after + 1..=stream.through).filter(due).find(|revision| !seen(revision)) {
        Some(revision) => fail(format!("{name} missed the event of revision {revision}")),
        None => Ok(()),
    }
}

/// `tokens` has one for each time that the write's value was seen to be stored.
fn check_write(op: &Operation, tokens: &[u64], streams: &[Stream]) -> Verdict {
    let watched = |token| {
        streams.iter().any(|stream| {
            stream.after < token
                && token <= stream.through
                && op.key.to_string().starts_with(&stream.prefix)
        })
    };
    // A waiter can be granted a lock, lose it unawares, and go on waiting.
    let waits = matches!(op.request, Request::Acquire { wait_ms: 1.., .. });
    let refused =
        op.outcome.is_not_applied() || matches!(op.reply(), Some(Reply::No | Reply::HeldBy(_)));

    let what = if op.token().is_some_and(|token| watched(token) && !tokens.contains(&token)) {
        "no watcher saw a write at its revision"
    } else if refused && !waits && !tokens.is_empty() {
        "a write that was refused or not applied took effect"
    } else if !waits && tokens.len() > 1 {
        "a write took effect twice"
    } else {
        return Ok(());
    };
    Err(Violation::of(&format!("{what} (its value was stored at {tokens:?})"), &[op]))
}

fn fail(what: String) -> Verdict {
    Err(Violation { key: None, what })
}
