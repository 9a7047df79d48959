//! nxkv's Raft log, snapshots and sled-backed state.
