//! What the state holds besides keys. Each table is bounded, and is given only its own part of `Meta`.

pub mod cache;
pub mod reservations;
pub mod sessions;
pub mod users;
