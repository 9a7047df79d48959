//! The keys and values of a run, each computed from its number.

use std::ops::Range;

const PREFIX: &[u8; 11] = b"nxkv-bench:";

/// The numbers of the keys that one round trip is about.
pub type Batch = Range<u64>;

#[derive(Clone, Copy)]
pub struct Keys {
    seed: u64,
}

impl Keys {
    pub fn random() -> Self {
        Self { seed: rand::random() }
    }

    /// What all keys of this run start with.
    pub fn prefix(self) -> String {
        String::from_utf8_lossy(&self.key(0)[..16]).into_owned()
    }

    /// The prefix, four digits for the run, a colon, and 16 digits that look random and never repeat.
    pub fn key(self, number: u64) -> [u8; 32] {
        let mut key = [b':'; 32];
        key[..11].copy_from_slice(PREFIX);
        key[11..15].copy_from_slice(&hex(self.seed)[..4]);
        key[16..].copy_from_slice(&hex(scramble(self.seed.wrapping_add(number))));
        key
    }

    pub fn value(self, number: u64) -> [u8; 64] {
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
