//! Prints what a run measured.

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use hdrhistogram::Histogram;
use serde_json::json;

use super::{Args, keys::PREFIX};

const PERCENTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];

pub struct BenchReport {
    pub elapsed: Duration,
    /// One for each operation. Those of a pipeline each count its whole time.
    pub latencies_us: Histogram<u64>,
}

impl BenchReport {
    pub fn print(&self, args: &Args) -> Result<()> {
        let (load, via) = (name(&args.load), name(&args.via()));
        let Args { callers, pipeline, .. } = args;
        let (operations, seconds) = (self.latencies_us.len(), self.elapsed.as_secs_f64());
        let rate = (operations as f64 / seconds).round() as u64;
        let mut json = json!({
            "load": load, "via": via, "callers": callers, "pipeline": pipeline, "prefix": PREFIX,
            "operations": operations, "seconds": seconds, "per_second": rate,
        });
        let mut text = format!(
            "load     {load} via {via}, callers {callers}, pipeline {pipeline}\n\
             rate     {rate}/s ({operations} in {seconds:.2} s)\n\
             latency"
        );
        for (name, quantile) in PERCENTILES {
            let ms = self.latencies_us.value_at_quantile(quantile) as f64 / 1000.0;
            json["latency_ms"][name.replace('.', "")] = ms.into();
            text += &format!("  {name} {ms:.2} ms");
        }
        if args.keep {
            text += &format!("\nprefix   {PREFIX}");
        }
        args.options.printer().result(text, json)
    }
}

pub fn name(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
