//! A log of a released level must replay, byte for byte, as it did in that release. If a test here
//! fails, the change belongs to a new level: never mend the test's history or its digests.

mod level_1;
mod level_2;
mod reached;
