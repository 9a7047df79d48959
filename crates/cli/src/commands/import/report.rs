//! What an import prints about its progress and its result.

use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use indicatif::ProgressBar;
use serde_json::json;

use super::{Import, Survey, findings::Findings, ledger::Fate};
use crate::print;

pub(super) fn dry_run(import: &Import, survey: &Survey) -> Result<()> {
    let Findings { unsupported, differing, .. } = import.findings;
    let (copied, present) = (survey.keys - survey.present, survey.present);
    let text = format!("Would copy {} ({})", keys(copied), ByteSize(survey.bytes));
    let text = text + &remarks(present as usize, differing, unsupported);
    let json = json!({
        "dry_run": true, "copied": copied, "bytes": survey.bytes, "present": present,
        "overwritten": differing, "skipped": unsupported,
    });
    import.args.options.printer().result(text, json)
}

/// `time` runs from the freeze to the end of the verification.
pub(super) fn success(import: &Import, time: Duration) -> Result<()> {
    let Import { args, findings, freeze, ledger, .. } = import;
    let [created, overwritten, present] =
        [Fate::Created, Fate::Overwritten, Fate::Present].map(|fate| ledger.count(fate));
    let is_copied = |fate| matches!(fate, Fate::Created | Fate::Overwritten);
    let records = ledger.records.iter().filter(|record| is_copied(record.fate));
    let bytes: u64 = records.map(|record| record.entry.stored_bytes()).sum();
    let (copied, skipped) = ((created + overwritten) as u64, findings.unsupported);
    let seconds = time.as_secs_f64();
    let heading = "the source stays frozen; if no application has used nxkv, undo that with";
    freeze.tell_how_to_undo(heading);
    let text =
        format!("Copied and verified {} ({}) in {seconds:.1} s", keys(copied), ByteSize(bytes));
    let json = json!({
        "copied": copied, "bytes": bytes, "present": present, "overwritten": overwritten,
        "skipped": skipped, "seconds": seconds, "unfreeze": freeze.undo_commands(),
    });
    args.options.printer().result(text + &remarks(present, overwritten, skipped), json)
}

pub(super) fn progress(step: &str, keys: u64) -> Result<ProgressBar> {
    print::progress(&format!("{step} [{{bar:30}}] {{pos}} of {{len}} keys, {{eta}} left"), keys)
}

/// "1 key", or "2 keys".
pub(super) fn keys(count: u64) -> String {
    format!("{count} key{}", if count == 1 { "" } else { "s" })
}

fn remarks(present: usize, overwritten: usize, skipped: usize) -> String {
    let counts =
        [(present, "there already"), (overwritten, "overwritten"), (skipped, "left behind")];
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    counts.map(|(count, what)| format!("; {count} {what}")).collect()
}
