//! The thread that moves records from the write buffer to sled.
//!
//! It sweeps the buffer in key order, which suits sled, and holds the state's lock only to pick a
//! small chunk and to settle it. As sled is never trusted after a crash, nothing here is atomic.
//! Between chunks it moves a [rewrite](super::rewrite) along.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering},
    thread,
    time::Instant,
};

use nxkv_machine::Key;

use super::{DrainerShared, buffer::SledWrite, rewrite::Rewriter};
use crate::limits::SWEEPS_PER_AGE;

pub(super) fn run(shared: &DrainerShared) {
    thread::scope(|removals| drain(shared, removals));
}

fn drain<'scope>(shared: &DrainerShared, removals: &'scope thread::Scope<'scope, '_>) {
    let (age, mut rewriter) = (shared.limits.buffer_age, Rewriter::new());
    // The buffer's version at past moments, which dates its slots without a clock in each.
    let mut versions = VecDeque::new();
    let mut aged_version = 0;
    while !shared.closing.load(Ordering::Relaxed) {
        let now = Instant::now();
        versions.push_back((now, shared.layers.read().buffer.version));
        while let Some((_, version)) = versions.pop_front_if(|(at, _)| now - *at >= age) {
            aged_version = version;
        }
        rewriter.consider(shared);
        sweep(shared, aged_version, |written| {
            if let Some(unused) = rewriter.step(shared, written) {
                let removal = thread::Builder::new().name("nxkv-drop".into());
                removal.spawn_scoped(removals, || unused.remove()).ok();
            }
        });
        if !rewriter.is_busy() && !shared.is_pressed(&shared.layers.read()) {
            thread::park_timeout(age / SWEEPS_PER_AGE);
        }
    }
    if let Some(copy) = rewriter.abandon() {
        copy.remove();
    }
}

/// Drains deletes and what was last written at or before `version`; under pressure, anything.
pub(super) fn sweep(
    shared: &DrainerShared,
    version: u64,
    mut after_chunk: impl FnMut(&[SledWrite]),
) {
    let mut cursor = None;
    loop {
        after_chunk(&drain_chunk(shared, &mut cursor, version));
        if cursor.is_none() {
            return;
        }
    }
}

fn drain_chunk(shared: &DrainerShared, cursor: &mut Option<Key>, version: u64) -> Vec<SledWrite> {
    let mut layers = shared.layers.write();
    let version = if shared.is_pressed(&layers) { u64::MAX } else { version };
    let changes = layers.buffer.pick(cursor, version);
    let sled_tier = layers.sled_tier.clone();
    drop(layers);
    if changes.is_empty() {
        return changes;
    }

    let replaced = sled_tier.write(&changes);

    let mut layers = shared.layers.write();
    // Unless a snapshot has replaced the state meanwhile.
    if Arc::ptr_eq(&sled_tier, &layers.sled_tier) {
        for (change, old) in changes.iter().zip(&replaced) {
            layers.account(&change.key, old.as_deref(), change.value.as_deref());
            layers.buffer.settle(change);
        }
    }
    drop(layers);
    shared.drained.notify_waiters();
    changes
}
