//! `nxkv import`
//!
//! ```text
//! survey    read every key of the live source: can it be carried, does nxkv differ, is there room?
//! freeze    the source refuses writes from here on, so the applications' pause begins
//! copy      read every key again, and write it
//! verify    read every key back, and make sure that the source did not change
//! ```
//!
//! If a step fails or a signal comes, the source is unfrozen first and the keys are taken back second.
//! Neither happens if something else has written those keys in nxkv: an application that has switched
//! early holds locks there, which Redis would grant again. A kill leaves both as they are too, and the
//! next run then goes on from there.
//!
//! | Module | Job |
//! |---|---|
//! | `args`, `url` | the command line |
//! | `link` | a Redis connection, to either side |
//! | `entry`, `read` | a key with a digest of its value, and reading one from either side |
//! | `source`, `target` | walking through Redis's keys, and comparing nxkv's with them |
//! | `findings` | the keys that are in the way |
//! | `lease` | the lock that keeps a second import out |
//! | `freeze`, `write`, `verify` | the last three steps above |
//! | `ledger` | what this run has written, and taking it back |
//! | `report` | progress, and the result |

mod args;
mod entry;
mod findings;
mod freeze;
mod lease;
mod ledger;
mod link;
mod read;
mod report;
mod source;
mod target;
mod url;
mod verify;
mod write;

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use indicatif::ProgressBar;

pub use self::args::Args;
use self::{
    entry::Kind,
    findings::Findings,
    freeze::Freeze,
    lease::{Lease, OtherWriter},
    ledger::{Fate, Ledger},
    report::{keys, progress},
    source::Source,
    target::{Comparison, Target},
    write::Writer,
};
use crate::{
    exit::{self, Exit, Failure},
    print, signals,
};

/// One run, with all that has to be undone if it does not finish.
struct Import<'a> {
    args: &'a Args,
    source: Source,
    target: Target,
    findings: Findings,
    freeze: Freeze,
    ledger: Ledger,
}

/// What the survey found to copy.
#[derive(Default)]
struct Survey {
    keys: u64,
    /// Those of them that nxkv has with the same value.
    present: u64,
    /// Of the keys that nxkv lacks.
    bytes: u64,
    has_collections: bool,
    /// How many keys nxkv held, so that another writer's new keys can be noticed. `None` if some were not
    /// the source's: nxkv then has users of its own, who may add keys.
    held: Option<u64>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let source = args.source()?;
    let mut import = Import::prepare(&args, source).await?;
    if args.dry_run {
        let survey = import.survey(0).await?;
        return report::dry_run(&import, &survey).map(|()| Exit::DONE);
    }
    let lease = Lease::take(&args.options, &mut import.target.link).await?;
    let exit = import.run(&lease).await;
    lease.release().await;
    exit
}

impl<'a> Import<'a> {
    async fn prepare(args: &'a Args, source: Source) -> Result<Self> {
        source.inspect().await?;
        let freeze = match args.freeze {
            true => Freeze::plan(&source.server, !args.master_only).await?,
            false => Freeze::default(),
        };
        let target = args.target().await?;
        let findings = Findings::new(args.options.printer());
        Ok(Self { args, source, target, findings, freeze, ledger: Ledger::default() })
    }

    async fn run(&mut self, lease: &Lease) -> Result<Exit> {
        let mut interruption = pin!(signals::interruption()?);
        let survey = tokio::select! {
            biased;
            signal = &mut interruption => return Ok(Exit::signalled(signal as i32)),
            survey = self.get_ready() => survey?,
        };
        let moved = tokio::select! {
            biased;
            signal = &mut interruption => {
                return Ok(self.undo(lease, &survey, Exit::signalled(signal as i32)).await);
            }
            _ = lease.lock.lost() => Err(link::failure("this run could not renew its lease in nxkv")),
            moved = self.copy_and_verify(lease, survey.keys) => moved,
        };
        match moved {
            Ok(time) => report::success(self, time).map(|()| Exit::DONE),
            Err(error) if error.is::<OtherWriter>() => Ok(self.give_up_without_undoing(&error)),
            Err(error) => Ok(self.undo(lease, &survey, exit::report(&error)).await),
        }
    }

    /// All that comes before the freeze.
    async fn get_ready(&mut self) -> Result<Survey> {
        // Collections that a killed run left unfinished would count against the data limit.
        self.target.clear_partials().await?;
        let survey = self.survey(1).await?;
        if self.args.freeze {
            // Planned again, as a long survey gives replicas time to come and go.
            self.freeze
                .replace(Freeze::plan(&self.source.server, !self.args.master_only).await?)?;
        }
        Ok(survey)
    }

    /// Fails if anything is in the way. `own_keys` is how many of nxkv's keys are this run's: its lease,
    /// or none in a dry run.
    async fn survey(&mut self, own_keys: u64) -> Result<Survey> {
        let mut listed = 0;
        for (db, counts) in self.source.inspect().await?.numbered("db") {
            let count = counts.number("keys").unwrap_or(0);
            if self.source.includes(db) {
                listed += count;
            } else {
                print::note(format_args!("the URL leaves out database {db}, with {}", keys(count)));
            }
        }
        let (bar, mut survey) = (progress("check", listed)?, Survey::default());
        let walk = self.source.walk().await?;
        walk.each(async |batch| {
            let comparisons = self.target.compare(batch.db, &batch.entries).await?;
            for (entry, comparison) in batch.entries.iter().zip(&comparisons) {
                survey.keys += 1;
                survey.has_collections |= entry.content.kind != Kind::String;
                match comparison {
                    Comparison::Same => survey.present += 1,
                    _ => survey.bytes += entry.stored_bytes(),
                }
            }
            self.findings.add(&batch, &comparisons, &bar)
        })
        .await?;
        drop(bar);

        let (held, room) = self.target.keys_and_room().await?;
        let others =
            held.saturating_sub(own_keys + survey.present + self.findings.differing as u64);
        survey.held = (others == 0).then_some(held);
        if others > 0 {
            print::note(format_args!("nxkv also holds {}, which will stay", keys(others)));
        }
        let mut obstacles = self.args.obstacles(&self.findings);
        if survey.bytes > room {
            obstacles.push(format!(
                "the keys need {}, and nxkv has room for {}: raise its limit with `nxkv cluster limit`",
                ByteSize(survey.bytes),
                ByteSize(room)
            ));
        }
        if survey.has_collections && self.target.level < 2 {
            obstacles
                .push("collections need feature level 2: see `nxkv cluster status`".to_owned());
        }
        obstacles.iter().for_each(print::note);
        ensure!(
            obstacles.is_empty(),
            Failure(Exit::NO, "nothing was frozen or written".to_owned())
        );
        Ok(survey)
    }

    /// Returns the time from the freeze to the end.
    async fn copy_and_verify(&mut self, lease: &Lease, expected_keys: u64) -> Result<Duration> {
        let start = Instant::now();
        if self.args.freeze {
            self.freeze.apply().await?;
        }
        let before = self.source.inspect().await?;
        self.copy(lease, progress("copy", expected_keys)?).await?;
        let bar = progress("verify", self.ledger.records.len() as u64)?;
        verify::target_matches(&self.ledger, &mut self.target.link, &bar).await?;
        verify::source_unchanged(&self.ledger, &self.source, &before).await?;
        self.freeze.confirm().await?;
        lease.confirm().await?;
        Ok(start.elapsed())
    }

    async fn copy(&mut self, lease: &Lease, bar: ProgressBar) -> Result<()> {
        (self.findings.unsupported, self.findings.differing) = (0, 0);
        // The walk reads ahead, so large collections come over a connection of their own.
        let mut pages = self.source.server.connect().await?;
        let walk = self.source.walk().await?;
        walk.each(async |batch| {
            let comparisons = self.target.compare(batch.db, &batch.entries).await?;
            let found = batch.entries.iter().zip(&comparisons);
            let found = found.filter(|(_, comparison)| **comparison != Comparison::Absent);
            lease
                .ensure_older(batch.db, &found.map(|(entry, _)| entry).collect::<Vec<_>>())
                .await?;
            self.findings.add(&batch, &comparisons, &bar)?;
            if let Some(obstacle) = self.args.obstacles(&self.findings).pop() {
                return Err(link::failure(format!("since the check, {obstacle}")));
            }
            pages.select(batch.db).await?;
            let mut writer =
                Writer::new(batch.db, &mut pages, &mut self.target.link, &mut self.ledger);
            for (entry, comparison) in batch.entries.into_iter().zip(comparisons) {
                writer.write(entry, comparison).await?;
            }
            writer.commit().await
        })
        .await
    }

    /// Returns `exit` if both sides are as they were.
    async fn undo(&mut self, lease: &Lease, survey: &Survey, exit: Exit) -> Exit {
        let alone = match unless_interrupted(self.ensure_no_other_writer(lease, survey)).await {
            Err(error) if error.is::<OtherWriter>() => return self.give_up_without_undoing(&error),
            alone => alone,
        };
        let is_unfrozen = self.freeze.undo().await;
        let taken_back = match alone {
            Ok(()) => unless_interrupted(self.take_back(lease)).await,
            failed => failed,
        };
        let overwritten = self.ledger.count(Fate::Overwritten) as u64;
        match &taken_back {
            Ok(()) if self.ledger.count(Fate::Created) == 0 => {}
            Ok(()) => print::note("the keys that this run added to nxkv are deleted again"),
            Err(error) => print::note(format_args!(
                "nxkv may still have keys from this run, as {error}; they will go out of date, so \
                 see that no application uses them, and delete them before the next"
            )),
        }
        if overwritten > 0 {
            print::note(format_args!("up to {} stay overwritten", keys(overwritten)));
        }
        if is_unfrozen && taken_back.is_ok() && overwritten == 0 { exit } else { Exit::UNKNOWN }
    }

    /// Fails with [`OtherWriter`] on any sign of one.
    async fn ensure_no_other_writer(&mut self, lease: &Lease, survey: &Survey) -> Result<()> {
        match self.ledger.settle().await {
            Err(error) if error.is::<OtherWriter>() => return Err(error),
            // The ledger has noted what any other error means.
            _ => lease.confirm().await?,
        }
        let created = self.ledger.count_untouched(lease).await?;
        // The failure may have been that of the node or the connection.
        self.target = self.args.target().await?;
        if let Some(held) = survey.held {
            let partials: usize = self.target.partials().await?.iter().map(Vec::len).sum();
            let own = created + partials;
            // An unanswered write may make a partial collection at any moment.
            let most = held + own as u64 + u64::from(self.ledger.is_in_doubt);
            ensure!(
                self.target.keys_and_room().await?.0 <= most,
                OtherWriter("something else has added keys to nxkv during the import".to_owned())
            );
        }
        Ok(())
    }

    async fn take_back(&mut self, lease: &Lease) -> Result<()> {
        self.ledger.take_back(lease).await?;
        self.target.clear_partials().await?;
        ensure!(!self.ledger.is_in_doubt, "a write went unanswered, and may yet arrive");
        Ok(())
    }

    fn give_up_without_undoing(&self, evidence: &anyhow::Error) -> Exit {
        print::note(evidence);
        print::note(
            "an application may have switched early, so nothing is undone, and the copy may be \
             incomplete; stop whatever uses nxkv before the source takes writes, or both may grant \
             the same lock",
        );
        self.freeze.tell_how_to_undo("the freeze stays; once nothing uses nxkv, undo that with");
        Exit::UNKNOWN
    }
}

async fn unless_interrupted(work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::select! {
        done = work => done,
        _ = signals::interruption()? => Err(link::failure("this was interrupted")),
    }
}
