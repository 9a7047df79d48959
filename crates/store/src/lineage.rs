//! Where a restored cluster came from, as a few lines of text that end with their own checksum.
//!
//! It has a file of its own, since 0.1.0 would refuse an `identity` with more lines.

use std::{collections::BTreeSet, path::Path};

use crate::{checked_text, error::Result};

/// A cluster's descent through restores.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lineage {
    /// The revision at which the cluster began. A later restore has a higher one.
    pub generation: u64,
    /// The peer addresses of the members of the cluster whose data it took. A backup does not name its
    /// cluster, so these are what that cluster's nodes recognise their successor by.
    pub former_addresses: BTreeSet<String>,
}

impl Lineage {
    pub(crate) fn encode(&self) -> String {
        let peers: String = self.former_addresses.iter().map(|it| format!("was {it}\n")).collect();
        let text = format!("generation {}\n{peers}", self.generation);
        checked_text::encode(&text)
    }

    pub(crate) fn read(path: &Path) -> Result<Option<Self>> {
        checked_text::read(path, Self::decode)
    }

    fn decode(text: &str) -> Option<Self> {
        let mut lines = text.lines();
        let generation = lines.next()?.strip_prefix("generation ")?.parse().ok()?;
        let addresses = lines.filter_map(|line| line.strip_prefix("was "));
        let lineage = Self { generation, former_addresses: addresses.map(str::to_owned).collect() };
        (lineage.encode() == text).then_some(lineage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_frozen_and_any_changed_byte_is_noticed() {
        let former_addresses = ["a:7601".to_owned(), "[::1]:7601".to_owned()].into();
        let lineage = Lineage { generation: 1_800_000_000_000_000, former_addresses };
        let text = "generation 1800000000000000\nwas [::1]:7601\nwas a:7601\ncrc32 94281367\n";
        assert_eq!(Lineage::decode(text), Some(lineage));
        for at in 0..text.len() {
            let mut bytes = text.as_bytes().to_vec();
            bytes[at] ^= 1;
            assert_eq!(Lineage::decode(str::from_utf8(&bytes).unwrap()), None, "byte {at}");
        }
    }
}
