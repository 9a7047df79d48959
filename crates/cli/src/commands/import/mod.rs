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
//! Only a kill leaves both as they are, and the next run then goes on from there.

mod entry;
mod findings;
mod freeze;
mod link;
mod read;
mod source;
mod target;
mod url;
mod verify;
mod write;

use std::{
    env,
    ffi::OsString,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use indicatif::ProgressBar;
use serde_json::json;

use self::{
    entry::Kind,
    findings::Findings,
    freeze::Freeze,
    link::Server,
    source::Source,
    target::{Standing, Target},
    write::{Fate, Ledger, Writer},
};
use crate::{
    connect::Options,
    exit::{self, Exit, Failure},
    input::Word,
    print, redis_port, signals,
};

const PASSWORD_VARIABLE: &str = "NXKV_IMPORT_PASSWORD";

/// Copy the keys of a live Redis or Valkey
#[derive(clap::Args)]
pub struct Args {
    /// redis[s]://[USER:PASSWORD@]HOST:PORT[/DB]; the password may be in NXKV_IMPORT_PASSWORD instead
    // A list, since clap would quote a second one in its error.
    #[arg(value_name = "URL", required = true)]
    source: Vec<OsString>,
    /// Make the source and its replicas refuse writes first, and leave them so after success
    #[arg(long, env = "NXKV_IMPORT_FREEZE")]
    freeze: bool,
    /// With --freeze: leave the replicas alone, since nothing can promote one
    #[arg(long, env = "NXKV_IMPORT_MASTER_ONLY", requires = "freeze")]
    master_only: bool,
    /// Copy only the keys that match this pattern, as in SCAN
    #[arg(long = "match", env = "NXKV_IMPORT_MATCH", value_name = "PATTERN")]
    pattern: Option<Word>,
    /// Only report what would be copied, and what is in the way
    #[arg(long, env = "NXKV_IMPORT_DRY_RUN")]
    dry_run: bool,
    /// Leave behind the keys that nxkv cannot hold, such as streams
    #[arg(long, env = "NXKV_IMPORT_SKIP_UNSUPPORTED")]
    skip_unsupported: bool,
    /// Replace the keys that nxkv has with another value
    #[arg(long, env = "NXKV_IMPORT_OVERWRITE")]
    overwrite: bool,
    /// For rediss://: trust the authority in this PEM file [default: the system's]
    #[arg(long, env = "NXKV_IMPORT_SOURCE_CA", value_name = "FILE")]
    source_ca: Option<PathBuf>,
    /// For rediss://: the client certificate to show, in PEM form
    #[arg(long, env = "NXKV_IMPORT_SOURCE_CERT", value_name = "FILE", requires = "source_key")]
    source_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "NXKV_IMPORT_SOURCE_KEY", value_name = "FILE", requires = "source_cert")]
    source_key: Option<PathBuf>,
    /// A Redis port of nxkv [default: the leader's, on the host of its endpoint]
    #[arg(long, env = "NXKV_IMPORT_REDIS", value_name = "HOST:PORT")]
    redis: Option<String>,
    #[command(flatten)]
    options: Options,
}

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
}

pub async fn run(args: Args) -> Result<Exit> {
    let source = args.source()?;
    let mut import = Import::prepare(&args, source).await?;
    let survey = import.survey().await?;
    if args.dry_run {
        return import.print_survey(&survey).map(|()| Exit::DONE);
    }

    let exit = tokio::select! {
        biased;
        signal = signals::interruption()? => Exit::signalled(signal as i32),
        moved = import.copy_and_verify(survey.keys) => match moved {
            Ok(time) => return import.print_result(time).map(|()| Exit::DONE),
            Err(error) => exit::report(&error),
        },
    };
    Ok(if import.undo().await { exit } else { Exit::UNKNOWN })
}

impl Args {
    fn source(&self) -> Result<Source> {
        ensure!(self.options.db == 0, "import keeps each key's database, so it takes no --db");
        let [url] = &self.source[..] else { bail!("import takes one URL; quote any pattern") };
        let password = env::var_os(PASSWORD_VARIABLE).filter(|password| !password.is_empty());
        let url = url.to_str().context("the source's URL is not UTF-8 text")?;
        let url = url::parse(url, password.map(OsString::into_encoded_bytes))?;

        let identity = self.source_cert.as_deref().zip(self.source_key.as_deref());
        let has_tls_files = self.source_ca.is_some() || identity.is_some();
        ensure!(url.is_tls || !has_tls_files, "the source's TLS files need a rediss:// URL");
        let tls =
            url.is_tls.then(|| redis_port::tls_from_files(self.source_ca.as_deref(), identity));
        let server = Server {
            title: "the source",
            address: url.address,
            tls: tls.transpose()?,
            authorities: "--source-ca",
            login: url.login,
            login_advice: "see the URL and NXKV_IMPORT_PASSWORD",
            timeout: self.options.timeout(),
        };
        let pattern = self.pattern.as_ref().map(|pattern| pattern.as_ref().to_vec());
        Ok(Source { server, pattern, only_db: url.db })
    }

    async fn target(&self) -> Result<Target> {
        Target::connect(&self.options, self.redis.as_deref().map(str::trim)).await
    }

    /// What to say of the keys in the way that no flag lets pass.
    fn judge(&self, findings: &Findings) -> Vec<String> {
        let mut obstacles = Vec::new();
        if findings.unfit > 0 && !self.skip_unsupported {
            obstacles.push(format!(
                "nxkv cannot hold {}: delete them, or leave them behind with --skip-unsupported or \
                 --match",
                keys(findings.unfit as u64)
            ));
        }
        if findings.differing > 0 && !self.overwrite {
            obstacles.push(format!(
                "nxkv has {} with other values: delete them there, or add --overwrite",
                keys(findings.differing as u64)
            ));
        }
        obstacles
    }
}

impl<'a> Import<'a> {
    async fn prepare(args: &'a Args, source: Source) -> Result<Self> {
        source.inspect().await?;
        if args.freeze {
            Freeze::plan(&source.server, !args.master_only).await?;
        }
        let mut target = args.target().await?;
        if !args.dry_run {
            // They would count against the room.
            target.clear_partials().await?;
        }
        let findings = Findings::new(args.options.printer());
        let (freeze, ledger) = Default::default();
        Ok(Self { args, source, target, findings, freeze, ledger })
    }

    async fn survey(&mut self) -> Result<Survey> {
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
        let others = held.saturating_sub(survey.present + self.findings.differing as u64);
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
    async fn copy_and_verify(&mut self, expected_keys: u64) -> Result<Duration> {
        if self.args.freeze {
            // Planned again, as a long survey gives replicas time to come and go.
            self.freeze = Freeze::plan(&self.source.server, !self.args.master_only).await?;
        }
        let start = Instant::now();
        if self.args.freeze {
            self.freeze.apply().await?;
        }
        let before = self.source.inspect().await?;
        self.copy(progress("copy", expected_keys)?).await?;
        let bar = progress("verify", self.ledger.0.len() as u64)?;
        verify::arrival(&self.ledger, &mut self.target.link, &bar).await?;
        self.freeze.confirm().await?;
        verify::stillness(&self.ledger, &self.source, &before).await?;
        Ok(start.elapsed())
    }

    async fn copy(&mut self, bar: ProgressBar) -> Result<()> {
        (self.findings.unfit, self.findings.differing) = (0, 0);
        // The walk reads ahead, so large collections come over a connection of their own.
        let mut pages = self.source.server.connect().await?;
        let walk = self.source.walk().await?;
        walk.each(async |batch| {
            let standings = self.target.standings(batch.db, &batch.entries).await?;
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

    /// Tells whether both sides are as they were.
    async fn undo(&mut self) -> bool {
        let is_unfrozen = self.freeze.undo().await;
        let taken_back = tokio::select! {
            taken_back = self.take_back() => taken_back,
            Ok(_) = async { Ok::<_, std::io::Error>(signals::interruption()?.await) } => {
                Err(link::failure("this was interrupted"))
            }
        };
        let overwritten = self.ledger.count(Fate::Overwritten) as u64;
        match &taken_back {
            Ok(()) if self.ledger.count(Fate::Created) == 0 => {}
            Ok(()) => print::note("the keys that this run added to nxkv are deleted again"),
            Err(error) => print::note(format_args!(
                "nxkv may still have keys from this run, as {error}; they will go out of date, so \
                 delete them before the next"
            )),
        }
        if overwritten > 0 {
            print::note(format_args!("up to {} stay overwritten", keys(overwritten)));
        }
        is_unfrozen && taken_back.is_ok() && overwritten == 0
    }

    async fn take_back(&mut self) -> Result<()> {
        // On the same connection nothing overtakes a write that is still on its way.
        if self.target.link.select(0).await.is_err() {
            self.target = self.args.target().await?;
        }
        self.ledger.take_back(&mut self.target.link).await?;
        self.target.clear_partials().await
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
        let records = self.ledger.0.iter().filter(|record| is_copied(record.fate));
        let bytes: u64 = records.map(|record| record.entry.stored_bytes()).sum();
        let (copied, skipped) = ((created + overwritten) as u64, self.findings.unfit);
        let seconds = time.as_secs_f64();
        if self.args.freeze {
            let heading =
                "the source stays frozen; if no application has used nxkv, undo that with";
            self.freeze.tell_how_to_undo(heading);
        }
        let text =
            format!("Copied and verified {} ({}) in {seconds:.1} s", keys(copied), ByteSize(bytes));
        let json = json!({
            "copied": copied, "bytes": bytes, "present": present, "overwritten": overwritten,
            "skipped": skipped, "seconds": seconds, "unfreeze": self.freeze.undo_commands(),
        });
        self.args.options.printer().result(text + &remarks(present, overwritten, skipped), json)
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
