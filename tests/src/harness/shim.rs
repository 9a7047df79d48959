//! Faults beneath a node: in its disk and its wall clock.
//!
//! `shim.c` is compiled for each cluster that asks, and preloaded into its nodes. A node's faults
//! take effect at once and last across its restarts, until they are taken back.

use std::{fs::File, os::unix::fs::FileExt, process::Command};

use super::node::Node;

const SOURCE: &str = include_str!("shim.c");
/// The size of the keys that [`Shim::delay_keys`] slows.
pub const SLOW_KEY_BYTES: usize = 3_000;

/// The 64-bit fields of `struct control`, in order.
#[derive(Clone, Copy)]
enum Field {
    WallClockOffsetS,
    SyncsStall,
    SyncsFail,
    DiskFull,
    SnapshotWritesLeft,
    SnapshotReadsLeft,
    KeyDelayMs,
    Hits,
}

/// The controls of one node's shim.
pub struct Shim {
    node: Node,
    control: File,
}

impl Node {
    /// Preloads the shim at later starts.
    pub fn install_shim(&self) {
        let library = self.data_dir().with_file_name("shim.so");
        if !library.exists() {
            let source = library.with_extension("c");
            std::fs::write(&source, SOURCE).expect("the shim's source can be written");
            let mut cc = Command::new("cc");
            cc.args(["-Wall", "-Wextra", "-shared", "-fPIC", "-o"]).args([&library, &source]);
            assert!(cc.arg("-ldl").status().expect("cc is installed").success());
        }
        let control = self.data_dir().with_extension("control");
        let bytes = [0; (Field::Hits as usize + 1) * 8];
        std::fs::write(&control, bytes).expect("the control file can be written");
        self.set_env("LD_PRELOAD", library);
        self.set_env("SHIM_CONTROL", control);
        self.set_env("SHIM_DATA_DIR", self.data_dir());
    }

    pub fn shim(&self) -> Shim {
        let control = self.data_dir().with_extension("control");
        let control = File::options().read(true).write(true).open(control);
        Shim { node: self.clone(), control: control.expect("the shim is installed") }
    }
}

impl Shim {
    /// Sets the node's wall clock this far from the true one.
    pub fn offset_wall_clock(&self, offset_s: i64) {
        self.set(Field::WallClockOffsetS, offset_s);
    }

    pub fn stall_syncs(&self) {
        self.set(Field::SyncsStall, 1);
    }

    /// Slows each copy of a key of [`SLOW_KEY_BYTES`], so that a small state takes as long to
    /// read as a large one. A shorter delay also frees the copies that wait.
    pub fn delay_keys(&self, delay_ms: i64) {
        self.set(Field::KeyDelayMs, delay_ms);
    }

    pub fn fail_syncs(&self) {
        self.doom(Field::SyncsFail, 1);
    }

    pub fn fill_disk(&self) {
        self.doom(Field::DiskFull, 1);
    }

    /// Kills the node just before its `nth` write, sync or rename of snapshots, counting from 1.
    pub fn kill_at_snapshot_write(&self, nth: i64) {
        self.doom(Field::SnapshotWritesLeft, nth);
    }

    /// Kills the node just before its `nth` read of a snapshot, counting from 1.
    pub fn kill_at_snapshot_read(&self, nth: i64) {
        self.doom(Field::SnapshotReadsLeft, nth);
    }

    /// Whether a disk fault has met a call since the last [`Self::mend_disk`].
    pub fn has_struck(&self) -> bool {
        let mut hits = [0; 8];
        self.control.read_exact_at(&mut hits, Field::Hits as u64 * 8).expect("the file is whole");
        hits != [0; 8]
    }

    /// Takes back every fault of the disk.
    pub fn mend_disk(&self) {
        use Field::*;
        for field in [SyncsStall, SyncsFail, DiskFull, SnapshotWritesLeft, SnapshotReadsLeft, Hits]
        {
            self.set(field, 0);
        }
    }

    fn doom(&self, field: Field, value: i64) {
        self.node.doom();
        self.set(field, value);
    }

    fn set(&self, field: Field, value: i64) {
        let written = self.control.write_all_at(&value.to_ne_bytes(), field as u64 * 8);
        written.expect("the control file can be written");
    }
}
