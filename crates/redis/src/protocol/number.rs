//! Numbers as Redis reads and writes them.

pub(crate) use nxkv_machine::{LongDouble, integer};

/// Reads a score. A number too large or too small for a double is refused.
pub(crate) fn score(text: &[u8]) -> Option<f64> {
    let x = decimal(text)?;
    let mut digits = text.iter().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    let overflowed = x.is_infinite() && text.iter().any(u8::is_ascii_digit);
    let vanished = x == 0.0 && digits.any(|digit| matches!(digit, b'1'..=b'9'));
    (!overflowed && !vanished).then_some(x)
}

/// Reads the bound of a range of scores, where Redis lets pass all that C's `strtod` does.
pub(crate) fn score_bound(text: &[u8]) -> Option<f64> {
    if text.is_empty() { Some(0.0) } else { decimal(text.trim_ascii_start()) }
}

fn decimal(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok().filter(|x: &f64| !x.is_nan())
}

/// Writes a double with the fewest digits that keep it exact, and a whole one as an integer, so that
/// a script can pass `ARGV[1] + 4000` to PEXPIRE.
pub(crate) fn double(x: f64) -> String {
    if !x.is_finite() {
        return x.to_string().to_lowercase();
    }
    if x.fract() == 0.0 && x.abs() <= (i64::MAX / 2) as f64 {
        return (x as i64).to_string();
    }
    let scientific = format!("{x:e}");
    let (mantissa, exponent) = scientific.split_once('e').expect("{:e} writes an exponent");
    let exponent: i32 = exponent.parse().expect("an exponent is an integer");
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    let last_place = exponent - digits + 1;
    let plain = match last_place {
        0.. => exponent < digits + 7,
        _ => last_place > -7 || exponent.abs() < 4,
    };
    if plain { x.to_string() } else { format!("{mantissa}e{exponent:+}") }
}
