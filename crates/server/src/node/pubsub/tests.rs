//! The table and the backlog, without a node.

use std::{iter, sync::Arc};

use bytes::Bytes;
use nxkv_machine::Message;

use super::{
    backlog::{Backlog, News},
    table::{Signals, SubscriberTable, Topic},
};
use crate::{budget::MemoryBudget, error::Reason, limits::*};

fn message(channel: &str, payload: impl Into<Bytes>) -> Message {
    Message { channel: channel.to_owned().into(), payload: payload.into() }
}

fn channel(name: &str) -> Topic {
    Topic::Channel(name.to_owned().into())
}

fn pattern(source: &str) -> Topic {
    Topic::Pattern(source.to_owned().into())
}

fn join(table: &mut SubscriberTable, topics: &[Topic]) -> (u64, Arc<Signals>) {
    let signals = Arc::new(Signals::default());
    let id = table.add(signals.clone());
    table.subscribe(id, topics).unwrap();
    (id, signals)
}

/// Each message as its payload, after the pattern by which it came.
fn heard(table: &mut SubscriberTable, id: u64) -> Vec<String> {
    let taken = table.take(id, usize::MAX).unwrap();
    let shown = taken
        .iter()
        .filter_map(|it| it.open())
        .map(|(message, pattern)| [pattern.map_or(&[][..], |it| it), &message.payload].concat());
    shown.map(|text| String::from_utf8(text).unwrap()).collect()
}

#[test]
fn each_subscription_hears_a_message_once_and_in_order() {
    let mut table = SubscriberTable::new(MemoryBudget::new());
    let (ann, _) = join(&mut table, &[channel("ab"), channel("ab"), pattern("a?")]);
    let (bob, _) = join(&mut table, &[pattern("a?"), pattern("*c")]);
    assert_eq!(["ab", "ac", "x"].map(|name| table.receivers(name.as_bytes())), [3, 3, 0]);

    table.publish(&message("ab", "1"));
    table.publish(&message("ac", "2"));
    table.unsubscribe(ann, &[pattern("a?"), channel("never")]);
    table.publish(&message("ab", "3"));
    assert_eq!(heard(&mut table, ann), ["1", "a?1", "a?2", "3"]);
    assert_eq!(heard(&mut table, bob), ["a?1", "*c2", "a?2", "a?3"]);

    table.remove(ann);
    table.remove(bob);
    assert_eq!((table.channels().len(), table.patterns(), table.subscribers()), (0, 0, 0));
}

#[test]
fn a_full_queue_disconnects_its_subscriber_alone_and_frees_its_memory() {
    let budget = MemoryBudget::new();
    let mut table = SubscriberTable::new(budget.clone());
    let (slow, signals) = join(&mut table, &[channel("a")]);
    let (quick, _) = join(&mut table, &[channel("a")]);
    let large = message("a", vec![b'x'; MIB]);
    for sent in 1..=SUBSCRIBER_QUEUE_BYTES_MAX / MIB {
        assert!(!signals.disconnected.is_cancelled());
        assert_eq!(table.publish(&large), usize::from(sent * MIB == SUBSCRIBER_QUEUE_BYTES_MAX));
        assert!(!budget.permit(0).try_hold(CLIENT_BYTES_MAX - MIB), "messages are charged");
        assert_eq!(heard(&mut table, quick).len(), 1);
    }
    assert!(signals.disconnected.is_cancelled() && table.take(slow, 1).is_none());
    assert!(table.subscribe(slow, &[channel("a")]).is_err());
    assert!(budget.permit(0).try_hold(CLIENT_BYTES_MAX));
}

#[test]
fn a_message_is_charged_once_however_many_hear_it() {
    let mut table = SubscriberTable::new(MemoryBudget::new());
    for _ in 0..2 * CLIENT_BYTES_MAX / MIB {
        join(&mut table, &[channel("a")]);
    }
    assert_eq!(table.publish(&message("a", vec![0; MIB])), 0);
}

#[test]
fn small_messages_pass_when_the_budget_is_used_up() {
    let budget = MemoryBudget::new();
    let (mut table, mut hoard) = (SubscriberTable::new(budget.clone()), budget.permit(0));
    assert!(hoard.try_hold(CLIENT_BYTES_MAX));
    let (id, _) = join(&mut table, &[channel("a")]);
    table.publish(&message("a", "unlocked"));
    assert_eq!(heard(&mut table, id), ["unlocked"]);
    assert_eq!(table.publish(&message("a", vec![0; SUBSCRIBER_BYTES_FREE])), 1);
}

#[test]
fn costly_patterns_are_left_to_their_subscriber_and_still_match_exactly() {
    let mut table = SubscriberTable::new(MemoryBudget::new());
    let patterns: Vec<_> = (100..200).map(|number| pattern(&format!("*{number}"))).collect();
    let (id, _) = join(&mut table, &patterns);
    table.publish(&message(&format!("{}199", "x".repeat(4_000)), "!"));
    assert_eq!(table.queued(id), patterns.len() - MATCH_STEPS_MAX / 4_003);
    assert_eq!(heard(&mut table, id), ["*199!"]);
}

#[test]
fn a_subscription_past_a_limit_is_refused_whole() {
    let mut table = SubscriberTable::new(MemoryBudget::new());
    let patterns = |owner, count| -> Vec<_> {
        (0..count).map(|number| pattern(&format!("{owner}/{number}*"))).collect()
    };
    let (id, _) = join(&mut table, &[channel("kept")]);
    let mut refusal = |topics: &[Topic]| table.subscribe(id, topics).unwrap_err().reason;
    assert_eq!(refusal(&patterns(0, SUBSCRIBER_PATTERNS_MAX + 1)), Reason::Refused);
    let names: Vec<_> = (0..2_048).map(|number| channel(&format!("{number:4096}"))).collect();
    assert_eq!(refusal(&names), Reason::Refused);
    assert_eq!(refusal(&[channel("kept"), pattern(&"?".repeat(513))]), Reason::Invalid);
    assert_eq!((table.channels().len(), table.patterns()), (1, 0));

    for owner in 0..NODE_PATTERNS_MAX / SUBSCRIBER_PATTERNS_MAX {
        join(&mut table, &patterns(owner, SUBSCRIBER_PATTERNS_MAX));
    }
    assert_eq!(table.subscribe(id, &[pattern("new")]).unwrap_err().reason, Reason::Overloaded);
    table.subscribe(id, &patterns(0, 1)).unwrap();

    table.disconnect_all();
    for _ in 0..4 {
        join(&mut table, &names[..1_900]);
    }
    let (id, _) = join(&mut table, &[]);
    assert_eq!(table.subscribe(id, &names[..1_900]).unwrap_err().reason, Reason::Overloaded);
}

#[test]
fn a_backlog_that_overflows_becomes_a_gap_and_goes_on() {
    let (mut backlog, large) = (Backlog::default(), message("a", vec![0; MIB]));
    for _ in 0..MESSAGE_BACKLOG_BYTES_MAX / MIB {
        backlog.push(News::Message(large.clone()));
    }
    backlog.push(News::Message(message("a", "after")));
    let last = backlog.posted();
    let left: Vec<_> = iter::from_fn(|| backlog.pop()).collect();
    assert!(matches!(left[0], (number, News::Gap(_)) if number == last - 1));
    assert_eq!(left[1..], [(last, News::Message(message("a", "after")))]);
}

#[test]
fn a_message_in_the_backlog_does_not_keep_its_log_entry_in_memory() {
    let (backlog, entry) = (super::SharedBacklog::default(), Bytes::from(vec![b'x'; 100]));
    backlog.post(vec![Message { channel: entry.slice(..1), payload: entry.slice(1..3) }]);
    assert!(entry.is_unique());
    assert_eq!(backlog.pop(), Some((1, News::Message(message("x", "xx")))));
}
