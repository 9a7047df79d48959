//! The store's tests, a topic a file. They shrink its limits, which is why they live inside it.

mod data_dirs;
mod fixtures;
mod histories;
mod log;
mod node;
mod power_cuts;
mod recorder;
mod restores;
mod snapshots;
mod state;
mod suite;
