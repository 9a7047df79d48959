//! The keys and values of a run, each computed from its number.

use std::ops::Range;

pub const PREFIX: &str = "nxkv-bench:";

pub type Key = [u8; 32];
pub type Value = [u8; 64];

/// The numbers of the keys that one round trip is about.
pub type Batch = Range<u64>;

#[derive(Clone, Copy)]
pub struct KeyNames {
    seed: u64,
}

impl KeyNames {
    pub fn random() -> Self {
        Self { seed: rand::random() }
    }

    /// The prefix, and digits that look random and never repeat. So a run's keys fall all over those
    /// of earlier runs, as the keys of real work would.
    pub fn key(self, number: u64) -> Key {
        let (mut key, unique) = ([0; 32], scramble(self.seed.wrapping_add(number)));
        key[..11].copy_from_slice(PREFIX.as_bytes());
        key[11..27].copy_from_slice(&hex(unique));
        key[27..].copy_from_slice(&hex(scramble(unique))[..5]);
        key
    }

    pub fn value(self, number: u64) -> Value {
        let mut value = [0; 64];
        let mut state = !self.seed.wrapping_add(number);
        for part in value.chunks_exact_mut(16) {
            state = scramble(state);
            part.copy_from_slice(&hex(state));
        }
        value
    }
}

/// SplitMix64's output function, which maps no two numbers to one.
fn scramble(number: u64) -> u64 {
    let number = (number ^ (number >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ (number >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ (number >> 31)
}

fn hex(number: u64) -> [u8; 16] {
    std::array::from_fn(|digit| b"0123456789abcdef"[(number >> (4 * digit)) as usize & 15])
}
