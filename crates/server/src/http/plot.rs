//! A line plot of the last minutes, as inline SVG.

use std::fmt::Write;

use maud::{Markup, html};
use tokio::time::Instant;

use super::text::number;
use crate::{
    activity::Sample,
    limits::{ACTIVITY_STEP_S, PLOT_STEPS},
};

/// The plot's area within the picture.
const LEFT: f64 = 52.0;
const RIGHT: f64 = 350.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = 118.0;
/// A node that has just started shows a shorter time.
const SPANS_S: [u64; 3] = [120, 300, ACTIVITY_STEP_S * PLOT_STEPS as u64];

/// One line. A sample without a value leaves a gap.
pub struct Series {
    pub label: &'static str,
    /// Gives it its colour.
    pub class: &'static str,
    pub value: fn(&Sample) -> Option<f64>,
}

pub fn plot(title: &str, samples: &[Sample], lines: &[Series]) -> Markup {
    let now = Instant::now();
    let age_s = |sample: &Sample| (now - sample.ended).as_secs_f64();
    let oldest_s = samples.first().map_or(0.0, age_s);
    let span_s = SPANS_S.into_iter().find(|&span| oldest_s <= span as f64).unwrap_or(SPANS_S[2]);
    let samples = &samples[samples.partition_point(|it| age_s(it) > span_s as f64)..];
    let values = lines.iter().flat_map(|line| samples.iter().filter_map(line.value));
    let top = round_up(values.fold(0.0, f64::max));
    let y = |value: f64| BOTTOM - value / top * (BOTTOM - TOP);

    let path = |line: &Series| {
        let (mut path, mut is_drawing) = (String::new(), false);
        for sample in samples {
            let (x, value) =
                (RIGHT - age_s(sample) / span_s as f64 * (RIGHT - LEFT), (line.value)(sample));
            if let Some(value) = value {
                // The step of no length makes a lone point show.
                let _ =
                    write!(path, "{}{x:.1} {:.1}h0", if is_drawing { 'L' } else { 'M' }, y(value));
            }
            is_drawing = value.is_some();
        }
        path
    };
    html! {
        figure {
            figcaption { (title) }
            svg viewBox="0 0 360 138" role="img" aria-label=(title) {
                @for value in [0.0, top / 2.0, top] {
                    line.grid x1=(LEFT) x2=(RIGHT) y1=(y(value)) y2=(y(value)) {}
                    text x=(LEFT - 6.0) y=(y(value) + 4.0) text-anchor="end" { (number(value)) }
                }
                text x=(LEFT) y=(BOTTOM + 16.0) { (span_s / 60) " min ago" }
                text x=(RIGHT) y=(BOTTOM + 16.0) text-anchor="end" { "now" }
                @for line in lines {
                    path class=(line.class) d=(path(line)) {}
                }
            }
            p.legend {
                @for line in lines {
                    span class=(line.class) {
                        (line.label) " "
                        b { (samples.last().and_then(line.value).map_or("–".to_owned(), number)) }
                    }
                }
            }
        }
    }
}

/// The least of 1, 2, 4, 6, 10, 20 and so on that is not below `value`.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.max(1.0).log10().floor());
    [1.0, 2.0, 4.0, 6.0]
        .into_iter()
        .map(|it| it * power)
        .find(|&it| it >= value)
        .unwrap_or(10.0 * power)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_ends_at_a_round_number() {
        assert_eq!([0.0, 1.0, 1.1, 61.0, 100.0].map(round_up), [1.0, 1.0, 2.0, 100.0, 100.0]);
    }
}
