//! Floats as INCRBYFLOAT and HINCRBYFLOAT read, add and write them: in software, so alike on every node.

use rustc_apfloat::{Float, Round, Status, ieee::X87DoubleExtended};

/// The `long double` of x86-64, in which INCRBYFLOAT counts. With an `f64`, 0.1 + 0.2 would not be 0.3.
#[derive(Clone, Copy, Debug)]
pub struct LongDouble(X87DoubleExtended);

impl LongDouble {
    pub const ZERO: LongDouble = LongDouble(X87DoubleExtended::ZERO);
    const TEXT_BYTES_MAX: usize = 5 * 1024;
    /// Ten times as many as the type holds.
    const DIGITS_READ_MAX: usize = 200;
    const DECIMALS: u32 = 17;

    pub fn parse(text: &[u8]) -> Option<LongDouble> {
        if text.len() >= Self::TEXT_BYTES_MAX {
            return None;
        }
        let mut text = str::from_utf8(text).ok()?.to_ascii_lowercase();
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
        if matches!(unsigned, "inf" | "infinity") {
            return Some(LongDouble(X87DoubleExtended::INFINITY));
        } else if !unsigned.starts_with("0x") {
            // The standard library is the stricter judge of the syntax.
            text.parse::<f64>().ok()?;
            text = Self::simplified(&text);
        } else if !unsigned.contains('p') {
            text.push_str("p0");
        }
        let read = X87DoubleExtended::from_str_r(&text, Round::NearestTiesToEven).ok()?;
        let vanished = read.status.contains(Status::UNDERFLOW) && read.value.is_zero();
        (read.value.is_finite() && !vanished).then_some(LongDouble(read.value))
    }

    /// Keeps of a decimal's last digits only whether any is not 0. To round thousands of them exactly can
    /// take many milliseconds.
    fn simplified(text: &str) -> String {
        let (mantissa, exponent) = text.split_at(text.find('e').unwrap_or(text.len()));
        let first = mantissa.find(|it| matches!(it, '1'..='9')).unwrap_or(0);
        let (read, rest) = mantissa.split_at(mantissa.len().min(first + Self::DIGITS_READ_MAX));
        let zeros = rest.replace(|it: char| it.is_ascii_digit(), "0");
        let rest = if zeros == rest { zeros } else { zeros.replacen('0', "1", 1) };
        [read, &rest, exponent].concat()
    }

    /// The sum, to 17 decimal places without trailing zeros. `None` if it is not finite.
    pub fn sum(self, other: LongDouble) -> Option<String> {
        let sum = (self.0 + other.0).value;
        if !sum.is_finite() {
            return None;
        }
        // The magnitude is `significand * 2^exponent`.
        let bits = sum.to_bits();
        let significand = u128::from(bits as u64);
        let exponent = ((bits >> 64) as i32 & 0x7fff) - 16383 - 63;
        let digits = match u32::try_from(exponent) {
            Ok(doublings) => whole(significand, doublings),
            Err(_) => Self::fraction(significand, exponent.unsigned_abs()),
        };
        Some(if sum.is_negative() && digits != "0" { format!("-{digits}") } else { digits })
    }

    fn fraction(significand: u128, halvings: u32) -> String {
        let unit = 10u128.pow(Self::DECIMALS);
        let scaled = significand * unit;
        let halvings = halvings.min(127);
        let (quotient, rest) = (scaled >> halvings, scaled & ((1 << halvings) - 1));
        // Ties go to the even neighbour.
        let rounded = quotient + u128::from(rest + (quotient & 1) > 1 << (halvings - 1));
        let text = format!("{}.{:017}", rounded / unit, rounded % unit);
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    }
}

/// The decimal digits of `significand * 2^doublings`, of which there may be thousands.
fn whole(significand: u128, mut doublings: u32) -> String {
    const BASE: u128 = 10u128.pow(20);
    let mut limbs = vec![significand];
    while doublings > 0 {
        let step = doublings.min(32);
        doublings -= step;
        let mut carry = 0;
        for limb in &mut limbs {
            let product = (*limb << step) + carry;
            (carry, *limb) = (product / BASE, product % BASE);
        }
        limbs.extend((carry > 0).then_some(carry));
    }
    let text: String = limbs.iter().rev().map(|limb| format!("{limb:020}")).collect();
    text.trim_start_matches('0').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn far_digits_are_not_read_but_still_break_a_tie() {
        let tie = "1.0000000000000000000542101086242752217003726400434970855712890625";
        let zeros = "0".repeat(5_000);
        let bits = |text: &str| LongDouble::parse(text.as_bytes()).unwrap().0.to_bits();
        assert_eq!(bits(&format!("{tie}{zeros}")), bits("1"));
        assert_eq!(bits(&format!("{tie}{zeros}1")), bits("1") + 1);

        let (nines, zeros) = ("9".repeat(200), "0".repeat(199));
        assert_eq!(
            LongDouble::simplified(&format!("-00{nines}{nines}.99e-7")),
            format!("-00{nines}1{zeros}.00e-7")
        );
    }
}
