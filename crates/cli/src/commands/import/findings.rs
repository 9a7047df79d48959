//! The keys that stand in an import's way. Each is reported once, whether or not a flag lets it pass.

use std::collections::HashSet;

use anyhow::Result;
use indicatif::ProgressBar;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{source::Batch, target::Comparison};
use crate::{
    limits::{IMPORT_KEY_BYTES_SHOWN, IMPORT_KEYS_LISTED_MAX},
    print::{self, Printer, text::escaped},
};

pub struct Findings {
    printer: Printer,
    reported: HashSet<u128>,
    /// How many keys of the latest walk nxkv cannot hold, and how many it has with another value.
    pub unsupported: usize,
    pub differing: usize,
}

impl Findings {
    pub fn new(printer: Printer) -> Self {
        Self { printer, reported: HashSet::new(), unsupported: 0, differing: 0 }
    }

    pub fn add(
        &mut self,
        batch: &Batch,
        comparisons: &[Comparison],
        bar: &ProgressBar,
    ) -> Result<()> {
        for unsupported in &batch.unsupported {
            self.unsupported += 1;
            self.report(batch.db, &unsupported.key, &unsupported.why, bar)?;
        }
        for (entry, comparison) in batch.entries.iter().zip(comparisons) {
            if *comparison == Comparison::Different {
                self.differing += 1;
                let why = "nxkv has it with another value, or only one of the two expires";
                self.report(batch.db, &entry.key, why, bar)?;
            }
        }
        bar.inc((batch.entries.len() + batch.unsupported.len()) as u64);
        Ok(())
    }

    fn report(&mut self, db: u32, key: &[u8], why: &str, bar: &ProgressBar) -> Result<()> {
        if !self.reported.insert(xxh3_128_with_seed(key, db.into())) {
            return Ok(());
        }
        let count = self.reported.len();
        if count > IMPORT_KEYS_LISTED_MAX && !self.printer.is_json() {
            if count == IMPORT_KEYS_LISTED_MAX + 1 {
                bar.suspend(|| print::note("there are more such keys; --json lists them all"));
            }
            return Ok(());
        }
        let shown = escaped(&key[..key.len().min(IMPORT_KEY_BYTES_SHOWN)]);
        let cut = if key.len() > IMPORT_KEY_BYTES_SHOWN { "..." } else { "" };
        let text = format!("'{shown}{cut}' of database {db}: {why}");
        let json = print::json::with_bytes(json!({"db": db, "problem": why}), "key", key);
        bar.suspend(|| self.printer.refusal(text, json))
    }
}
