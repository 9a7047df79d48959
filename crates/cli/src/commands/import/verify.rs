//! The final checks: that nxkv has what was read, and that the source still has nothing else.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use indicatif::ProgressBar;

use super::{
    lease::OtherWriter,
    ledger::Ledger,
    link::{Info, Link, failure},
    read::{self, Head},
    source::Source,
};
use crate::print::text::escaped;

/// Reads every key back.
pub async fn target_matches(ledger: &Ledger, target: &mut Link, bar: &ProgressBar) -> Result<()> {
    for group in ledger.groups() {
        target.select(group[0].db).await?;
        let heads = group.iter().map(|record| Head::of(&record.entry)).collect();
        for (record, found) in group.iter().zip(read::entries(target, heads).await?) {
            let fault = match found {
                None if record.entry.may_have_expired() => continue,
                None => "is missing",
                Some(found) if !found.is_like(&record.entry) => "has another value",
                Some(found) if found.ends_before(&record.entry) => "has a shorter TTL",
                Some(_) => continue,
            };
            bail!(OtherWriter(format!(
                "after the copy, '{}' of database {} {fault} in nxkv",
                escaped(&record.entry.key),
                record.db
            )));
        }
        bar.inc(group.len() as u64);
    }
    Ok(())
}

/// Fails if the keys to copy have changed since `before`, other than by expiring.
///
/// Redis counts its writes since its last save, which also shows a lock that was taken and released.
/// The count proves nothing if there was a save, or if the writes may have been to other keys. Then
/// the keys are read again.
pub async fn source_unchanged(ledger: &Ledger, source: &Source, before: &Info) -> Result<()> {
    let after = source.server.connect().await?.info().await?;
    if !is_proven_unchanged(source, before, &after)? {
        read_again(ledger, source).await?;
        // That takes time, and goes on over a new connection if the source restarts.
        is_proven_unchanged(source, &after, &source.server.connect().await?.info().await?)?;
    }
    Ok(())
}

/// Fails if the two replies to INFO show a change, and tells whether they show that there was none.
fn is_proven_unchanged(source: &Source, before: &Info, after: &Info) -> Result<bool> {
    let is_same = |name| before.get(name) == after.get(name);
    ensure!(
        is_same("run_id") && is_same("role"),
        failure("the source restarted or failed over during the copy")
    );
    // An eviction is not counted as a write, and a freeze does not stop it.
    ensure!(
        is_same("evicted_keys"),
        failure("the source evicted keys during the copy; raise its maxmemory")
    );
    let writes = "rdb_changes_since_last_save";
    if after.get(writes).is_none() || !is_same("rdb_last_save_time") || !is_same("rdb_saves") {
        return Ok(false);
    }
    if source.is_all_keys() && !is_same(writes) {
        return Err(source_changed(None));
    }
    Ok(is_same(writes))
}

async fn read_again(ledger: &Ledger, source: &Source) -> Result<()> {
    let mut unseen: HashMap<_, _> = ledger
        .records
        .iter()
        .map(|record| ((record.db, record.entry.key.clone()), &record.entry))
        .collect();
    let walk = source.walk().await?;
    walk.each(async |batch| {
        for now in batch.entries {
            let then = unseen.remove(&(batch.db, now.key.clone()));
            let is_unchanged = then.is_some_and(|then| {
                now.is_like(then) && !now.ends_before(then) && !then.ends_before(&now)
            });
            if !is_unchanged {
                return Err(source_changed(Some((batch.db, &now.key))));
            }
        }
        Ok(())
    })
    .await?;
    match unseen.iter().find(|(_, entry)| !entry.may_have_expired()) {
        Some(((db, key), _)) => Err(source_changed(Some((*db, key)))),
        None => Ok(()),
    }
}

pub fn source_changed(key: Option<(u32, &[u8])>) -> anyhow::Error {
    let at = key.map(|(db, key)| format!(" (at '{}' of database {db})", escaped(key)));
    failure(format!(
        "the source changed during the copy{}, so nxkv could grant a claim a second time; use \
         --freeze, or stop whatever writes to the source",
        at.unwrap_or_default()
    ))
}
