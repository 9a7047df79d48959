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

mod args;
mod entry;
mod findings;
mod freeze;
mod lease;
mod ledger;
mod link;
mod read;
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
use serde_json::json;

pub use self::args::Args;
use self::{
    entry::Kind,
    findings::Findings,
    freeze::Freeze,
    lease::{Lease, OtherWriter},
    ledger::{Fate, Ledger},
    source::Source,
    target::{Standing, Target},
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
    present: u64,
    /// Of the keys that nxkv lacks.
    bytes: u64,
    has_collections: bool,
    /// How many keys nxkv held, unless some were not the source's: then it has users of its own.
    held: Option<u64>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let source = args.source()?;
    let mut import = Import::prepare(&args, source).await?;
    if args.dry_run {
        let survey = import.survey(0).await?;
        return import.print_survey(&survey).map(|()| Exit::DONE);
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
            Ok(time) => self.print_result(time).map(|()| Exit::DONE),
            Err(error) if error.is::<OtherWriter>() => Ok(self.stand_still(&error)),
            Err(error) => Ok(self.undo(lease, &survey, exit::report(&error)).await),
        }
    }

    /// All that comes before the freeze.
    async fn get_ready(&mut self) -> Result<Survey> {
        // They would count against the room.
        self.target.clear_partials().await?;
        let survey = self.survey(1).await?;
        if self.args.freeze {
            // Planned again, as a long survey gives replicas time to come and go.
            self.freeze
                .replace(Freeze::plan(&self.source.server, !self.args.master_only).await?)?;
        }
        Ok(survey)
    }

    /// `leases` is how many of nxkv's keys are this run's own.
    async fn survey(&mut self, leases: u64) -> Result<Survey> {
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
            let standings = self.target.standings(batch.db, &batch.entries).await?;
            for (entry, standing) in batch.entries.iter().zip(&standings) {
                survey.keys += 1;
                survey.has_collections |= entry.content.kind != Kind::String;
                match standing {
                    Standing::Same => survey.present += 1,
                    _ => survey.bytes += entry.stored_bytes(),
                }
            }
            self.findings.add(&batch, &standings, &bar)
        })
        .await?;
        drop(bar);

        let (held, room) = self.target.keys_and_room().await?;
        let others = held.saturating_sub(leases + survey.present + self.findings.differing as u64);
        survey.held = (others == 0).then_some(held);
        if others > 0 {
            print::note(format_args!("nxkv also holds {}, which will stay", keys(others)));
        }
        let mut obstacles = self.args.judge(&self.findings);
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
        verify::arrival(&self.ledger, &mut self.target.link, &bar).await?;
        verify::stillness(&self.ledger, &self.source, &before).await?;
        self.freeze.confirm().await?;
        lease.confirm().await?;
        Ok(start.elapsed())
    }

    async fn copy(&mut self, lease: &Lease, bar: ProgressBar) -> Result<()> {
        (self.findings.unfit, self.findings.differing) = (0, 0);
        // The walk reads ahead, so large collections come over a connection of their own.
        let mut pages = self.source.server.connect().await?;
        let walk = self.source.walk().await?;
        walk.each(async |batch| {
            let standings = self.target.standings(batch.db, &batch.entries).await?;
            let found = batch.entries.iter().zip(&standings);
            let found = found.filter(|(_, standing)| **standing != Standing::Absent);
            lease
                .ensure_older(batch.db, &found.map(|(entry, _)| entry).collect::<Vec<_>>())
                .await?;
            self.findings.add(&batch, &standings, &bar)?;
            if let Some(obstacle) = self.args.judge(&self.findings).pop() {
                return Err(link::failure(format!("since the check, {obstacle}")));
            }
            pages.select(batch.db).await?;
            let mut writer =
                Writer::new(batch.db, &mut pages, &mut self.target.link, &mut self.ledger);
            for (entry, standing) in batch.entries.into_iter().zip(standings) {
                writer.write(entry, standing).await?;
            }
            writer.commit().await
        })
        .await
    }

    /// Returns `exit` if both sides are as they were.
    async fn undo(&mut self, lease: &Lease, survey: &Survey, exit: Exit) -> Exit {
        let alone = match unless_interrupted(self.ensure_alone(lease, survey)).await {
            Err(error) if error.is::<OtherWriter>() => return self.stand_still(&error),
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

    /// Looks for signs of an [`OtherWriter`].
    async fn ensure_alone(&mut self, lease: &Lease, survey: &Survey) -> Result<()> {
        match self.ledger.settle().await {
            Err(error) if error.is::<OtherWriter>() => return Err(error),
            // The ledger has noted what any other error means.
            _ => lease.confirm().await?,
        }
        self.ledger.ensure_untouched(lease).await?;
        // The failure may have been that of the node or the connection.
        self.target = self.args.target().await?;
        if let Some(held) = survey.held {
            let partials: usize = self.target.partials().await?.iter().map(Vec::len).sum();
            let own = self.ledger.count(Fate::Created) + partials;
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

    fn stand_still(&self, evidence: &anyhow::Error) -> Exit {
        print::note(evidence);
        print::note(
            "an application may have switched early, so nothing is undone, and the copy may be \
             incomplete; stop whatever uses nxkv before the source takes writes, or both may grant \
             the same lock",
        );
        self.freeze.tell_how_to_undo("the freeze stays; once nothing uses nxkv, undo that with");
        Exit::UNKNOWN
    }

    fn print_survey(&self, survey: &Survey) -> Result<()> {
        let Findings { unfit, differing, .. } = self.findings;
        let (copied, present) = (survey.keys - survey.present, survey.present);
        let text = format!("Would copy {} ({})", keys(copied), ByteSize(survey.bytes));
        let text = text + &remarks(present as usize, differing, unfit);
        let json = json!({
            "dry_run": true, "copied": copied, "bytes": survey.bytes, "present": present,
            "overwritten": differing, "skipped": unfit,
        });
        self.args.options.printer().result(text, json)
    }

    fn print_result(&self, time: Duration) -> Result<()> {
        let [created, overwritten, present] =
            [Fate::Created, Fate::Overwritten, Fate::Present].map(|fate| self.ledger.count(fate));
        let is_copied = |fate| matches!(fate, Fate::Created | Fate::Overwritten);
        let records = self.ledger.records.iter().filter(|record| is_copied(record.fate));
        let bytes: u64 = records.map(|record| record.entry.stored_bytes()).sum();
        let (copied, skipped) = ((created + overwritten) as u64, self.findings.unfit);
        let seconds = time.as_secs_f64();
        let heading = "the source stays frozen; if no application has used nxkv, undo that with";
        self.freeze.tell_how_to_undo(heading);
        let text =
            format!("Copied and verified {} ({}) in {seconds:.1} s", keys(copied), ByteSize(bytes));
        let json = json!({
            "copied": copied, "bytes": bytes, "present": present, "overwritten": overwritten,
            "skipped": skipped, "seconds": seconds, "unfreeze": self.freeze.undo_commands(),
        });
        self.args.options.printer().result(text + &remarks(present, overwritten, skipped), json)
    }
}

async fn unless_interrupted(work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::select! {
        done = work => done,
        _ = signals::interruption()? => Err(link::failure("this was interrupted")),
    }
}

fn progress(step: &str, keys: u64) -> Result<ProgressBar> {
    print::progress(&format!("{step} [{{bar:30}}] {{pos}} of {{len}} keys, {{eta}} left"), keys)
}

fn keys(count: u64) -> String {
    format!("{count} key{}", if count == 1 { "" } else { "s" })
}

fn remarks(present: usize, overwritten: usize, skipped: usize) -> String {
    let counts =
        [(present, "there already"), (overwritten, "overwritten"), (skipped, "left behind")];
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    counts.map(|(count, what)| format!("; {count} {what}")).collect()
}
