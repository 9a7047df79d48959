//! What nxkv's commands mean: its deterministic state machine.
