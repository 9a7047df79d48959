//! Numbers as Redis reads and writes them.

pub(crate) use nxkv_machine::{LongDouble, integer};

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
