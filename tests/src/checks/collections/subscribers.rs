//! Every subscriber hears an unbroken stretch of one sequence of messages, which begins no later than
//! the reply to its SUBSCRIBE.
//!
//! Publishers fix part of that sequence: a message that was answered comes before one that was sent
//! later. The subscribers must agree on the rest, including the messages of unknown outcome.

use std::{
    collections::{HashMap, HashSet},
    iter::successors,
};

use super::{Verdict, fail};
use crate::history::collections::{Action, Call, History, Subscription};

type Publishes<'a> = HashMap<i64, &'a Call>;

pub fn check(history: &History) -> Verdict {
    let publishes: Publishes = (history.calls.iter())
        .filter_map(|call| match call.action {
            Action::Publish { message } if call.may_have_applied() => Some((message, call)),
            _ => None,
        })
        .collect();
    history.subscriptions.iter().try_for_each(|it| check_one(it, &publishes))?;

    let (mut after, mut before) = (HashMap::new(), HashMap::new());
    for subscription in &history.subscriptions {
        for (&first, &second) in
            subscription.messages.iter().zip(subscription.messages.iter().skip(1))
        {
            let (next, previous) =
                (*after.entry(first).or_insert(second), *before.entry(second).or_insert(first));
            if (previous, next) != (first, second) {
                let what = format!(
                    "subscribers disagree on the order: {} heard {first} and then {second}, but others \
                     {next} after the first and {previous} before the second",
                    name(subscription)
                );
                return fail(what, &[publishes[&first], publishes[&second]]);
            }
        }
    }
    check_no_ring(&after, &before)
}

fn check_one(subscription: &Subscription, publishes: &Publishes) -> Verdict {
    let blame = |what: &str, calls: &[&Call]| fail(format!("{} {what}", name(subscription)), calls);
    let mut heard = HashSet::new();
    // Of the messages heard so far, the one that was sent last.
    let mut latest: Option<&Call> = None;
    for message in &subscription.messages {
        let Some(&publish) = publishes.get(message) else {
            return blame(&format!("heard {message}, which was never published"), &[]);
        };
        if !heard.insert(message) {
            return blame("heard a message twice", &[publish]);
        }
        match latest {
            Some(later) if publish.is_answered() && publish.return_us < later.call_us => {
                return blame("heard messages out of order", &[later, publish]);
            }
            Some(later) if later.call_us >= publish.call_us => {}
            _ => latest = Some(publish),
        }
    }
    let heard_until_us = latest.map_or(0, |publish| publish.call_us);
    let missed = publishes.iter().find(|(message, publish)| {
        publish.is_answered()
            && subscription.subscribed_us < publish.call_us
            && publish.return_us < heard_until_us
            && !heard.contains(message)
    });
    match missed {
        Some((_, publish)) => blame("missed a message", &[publish]),
        None if subscription.fell_silent => blame("heard no more, and was not disconnected", &[]),
        None => Ok(()),
    }
}

fn name(subscription: &Subscription) -> String {
    format!("the subscriber on node {} since {}", subscription.node, subscription.subscribed_us)
}

/// Subscribers that agree on every message's neighbours may still have joined them into a ring.
fn check_no_ring(after: &HashMap<i64, i64>, before: &HashMap<i64, i64>) -> Verdict {
    let starts = after.keys().filter(|message| !before.contains_key(message));
    let links =
        starts.map(|start| successors(after.get(start), |message| after.get(message)).count());
    if links.sum::<usize>() < after.len() {
        return fail("subscribers disagree on the order: what they heard forms a ring", &[]);
    }
    Ok(())
}
