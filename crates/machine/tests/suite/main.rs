//! The machine's tests: scenarios that specify it, its bounds, and properties of random histories.

mod bounds;
mod collections;
mod lock_list;
mod properties;
mod random_key;
mod released;
mod replica;
mod scenarios;
mod speculation;
mod users;
