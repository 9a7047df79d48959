//! A set of keys or channels, given by how their names start.

use bytes::Bytes;

/// In order, and none starts with another, so that their ranges follow each other and never overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prefixes(Vec<Bytes>);

impl Prefixes {
    pub fn new(prefixes: impl IntoIterator<Item = Bytes>) -> Self {
        let mut prefixes: Vec<_> = prefixes.into_iter().collect();
        prefixes.sort_unstable();
        prefixes.dedup_by(|longer, kept| longer.starts_with(kept));
        Self(prefixes)
    }

    pub fn all() -> Self {
        Self(vec![Bytes::new()])
    }

    pub fn is_all(&self) -> bool {
        self.0.first().is_some_and(Bytes::is_empty)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the set has `name`. It then also has every name that starts with it.
    pub fn covers(&self, name: &[u8]) -> bool {
        let not_above = self.0.partition_point(|prefix| prefix[..] <= *name);
        self.0[..not_above].last().is_some_and(|prefix| name.starts_with(prefix))
    }

    /// The prefixes, in order, of the names in the set that start with `start`.
    pub fn under(&self, start: &Bytes) -> Vec<Bytes> {
        match self.covers(start) {
            true => vec![start.clone()],
            false => self.0.iter().filter(|prefix| prefix.starts_with(start)).cloned().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_agrees_with_trying_every_prefix(
            given in prop::collection::vec("[ab]{0,3}", 0..5),
            start in "[ab]{0,3}",
            name in "[ab]{0,5}",
        ) {
            let set = Prefixes::new(given.iter().cloned().map(Bytes::from));
            let is_in = given.iter().any(|prefix| name.starts_with(prefix));
            prop_assert_eq!(set.covers(name.as_bytes()), is_in);
            prop_assert_eq!(set.is_all(), given.iter().any(String::is_empty));

            let under = set.under(&start.clone().into());
            let ranges = under.iter().filter(|prefix| name.as_bytes().starts_with(prefix)).count();
            prop_assert_eq!(ranges, usize::from(is_in && name.starts_with(&start)));
            prop_assert!(under.is_sorted());
        }
    }
}
