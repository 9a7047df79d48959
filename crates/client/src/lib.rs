//! The async Rust client for nxkv.
