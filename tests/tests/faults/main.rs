//! The short form of the fault suite, faults beneath a node, and the proof that the checks can fail.

mod checkers;
mod collection_checkers;
mod disk;
mod mix;
mod snapshots;
