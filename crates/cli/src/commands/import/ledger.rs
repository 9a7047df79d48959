//! What a run has written to nxkv, and taking that back.
//!
//! A key is deleted only if nxkv said that it was created, and its revision has not moved since.

use anyhow::{Result, ensure};
use redis::{Pipeline, Value};
use tokio::task::JoinHandle;

use super::{
    entry::Entry,
    lease::{Lease, OtherWriter},
    link::{Link, error_code, failure},
    read,
};

#[derive(Default)]
pub struct Ledger {
    /// Every key that the copy has met, in order.
    pub records: Vec<Record>,
    /// A transaction went unanswered. It may have been applied, or may be yet.
    pub is_in_doubt: bool,
    pending: Option<Pending>,
}

pub struct Record {
    pub db: u32,
    /// As it was in the source, without its words.
    pub entry: Entry,
    /// What the run means to do, whether or not it gets that far.
    pub fate: Fate,
    /// Once it is surely created: a revision no earlier than that, and before any later change.
    pub created_by: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Created,
    Overwritten,
    /// nxkv had it already.
    Present,
    /// Its time ran out between reading and writing.
    Expired,
}

/// A transaction on its way. It has a task, so that its answer is still heard after a signal.
struct Pending {
    answer: JoinHandle<Answer>,
    creations: Vec<Creation>,
}

/// A command that does nothing if its key exists.
pub struct Creation {
    /// Its place in the transaction.
    pub command: usize,
    pub record: usize,
}

enum Answer {
    Applied(Vec<Value>),
    Refused(anyhow::Error),
    Unknown(anyhow::Error),
}

impl Ledger {
    pub fn count(&self, fate: Fate) -> usize {
        self.records.iter().filter(|record| record.fate == fate).count()
    }

    /// Runs of records that can be read back at once.
    pub fn groups(&self) -> impl Iterator<Item = &[Record]> {
        let mut rest = &self.records[..];
        std::iter::from_fn(move || {
            let db = rest.first()?.db;
            let same_db = rest.iter().take_while(|record| record.db == db);
            rest.split_off(..read::group_length(same_db.map(|record| record.entry.stored_bytes())))
        })
    }

    /// Runs the commands as one transaction, and notes which keys it created.
    pub async fn commit(
        &mut self,
        target: &Link,
        mut commands: Pipeline,
        creations: Vec<Creation>,
    ) -> Result<()> {
        if commands.is_empty() {
            return Ok(());
        }
        if let Some(last) = creations.last() {
            // A new key's token is its revision, and those of one transaction follow each other.
            commands.cmd("NX.TOKEN").arg(&self.records[last.record].entry.key);
        }
        let answer = tokio::spawn(execute(target.clone(), commands));
        self.pending = Some(Pending { answer, creations });
        self.settle().await
    }

    /// Waits for the answer to the last transaction, if a commit was cut short.
    pub async fn settle(&mut self) -> Result<()> {
        let Some(pending) = &mut self.pending else { return Ok(()) };
        let answer = (&mut pending.answer).await;
        let creations = std::mem::take(&mut pending.creations);
        self.pending = None;
        let replies = match answer.unwrap_or_else(|error| Answer::Unknown(error.into())) {
            Answer::Applied(replies) => replies,
            Answer::Refused(error) => return Err(error),
            Answer::Unknown(error) => {
                self.is_in_doubt = true;
                return Err(error);
            }
        };
        for Creation { command, record } in creations {
            let record = &mut self.records[record];
            match (replies.get(command), replies.last()) {
                (Some(Value::Okay | Value::Int(1)), Some(Value::Int(token))) => {
                    record.created_by = Some(*token as u64);
                }
                _ => return Err(OtherWriter::wrote(record.db, &record.entry.key)),
            }
        }
        Ok(())
    }

    /// The most keys of this run's making that nxkv can have. It fails if one has been changed, renewed or
    /// deleted.
    pub async fn count_untouched(&self, lease: &Lease) -> Result<usize> {
        let is_unconfirmed = |it: &&Record| it.fate == Fate::Created && it.created_by.is_none();
        let mut count =
            if self.is_in_doubt { self.records.iter().filter(is_unconfirmed).count() } else { 0 };
        for group in self.groups() {
            count += untouched(group, lease).await?.len();
        }
        Ok(count)
    }

    /// Deletes the keys that this run created. Left there, they would be out of date by the next run: a
    /// lock that was released, or a job that was done.
    pub async fn take_back(&self, lease: &Lease) -> Result<()> {
        for group in self.groups() {
            let mut keys = untouched(group, lease).await?;
            while !keys.is_empty() && !lease.delete(group[0].db, &keys).await? {
                // One has expired in between.
                let fewer = untouched(group, lease).await?;
                ensure!(fewer.len() < keys.len(), failure("nxkv did not delete them"));
                keys = fewer;
            }
        }
        Ok(())
    }
}

/// The keys of a group that this run created and that have not expired, each with its revision.
async fn untouched<'a>(group: &'a [Record], lease: &Lease) -> Result<Vec<(&'a [u8], u64)>> {
    let created: Vec<_> = group.iter().filter(|record| record.created_by.is_some()).collect();
    let keys: Vec<_> = created.iter().map(|record| &record.entry.key[..]).collect();
    let mut untouched = Vec::new();
    if keys.is_empty() {
        return Ok(untouched);
    }
    for (record, revision) in created.into_iter().zip(lease.revisions(group[0].db, &keys).await?) {
        match revision {
            None if record.entry.may_have_expired() => {}
            Some(revision) if Some(revision) <= record.created_by => {
                untouched.push((&record.entry.key[..], revision));
            }
            _ => return Err(OtherWriter::wrote(record.db, &record.entry.key)),
        }
    }
    Ok(untouched)
}

async fn execute(mut target: Link, commands: Pipeline) -> Answer {
    let mut whole = Pipeline::with_capacity(commands.len() + 2);
    whole.cmd("MULTI");
    for command in commands.cmd_iter() {
        whole.add_command(command.clone());
    }
    let mut replies = match target.send(whole.cmd("EXEC")).await {
        Ok(replies) => replies,
        Err(error) => return Answer::Unknown(error),
    };
    let executed = replies.pop().unwrap_or_default();
    let is_refused = matches!(error_code(&executed), Some("OOM" | "TRYAGAIN" | "EXECABORT"));
    // A command that was not queued says more than the EXECABORT after it.
    let queued = replies.into_iter().try_for_each(|queued| target.parse::<()>(queued));
    match queued.and_then(|()| target.parse(executed)) {
        Ok(replies) => Answer::Applied(replies),
        Err(error) if is_refused => Answer::Refused(error),
        Err(error) => Answer::Unknown(error),
    }
}
