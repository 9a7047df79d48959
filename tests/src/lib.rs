//! Tests of nxkv on real processes.
