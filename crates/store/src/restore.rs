//! Making a new one-node cluster from a backup, or from the data directory of a survivor.
//!
//! The result is a snapshot, and a log that starts after it. Its `format` file is written last:
//! until then no node will start on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::Path,
};

use bytes::Bytes;
use nxkv_machine::{Memory, Summary, is_resident, restored, summary};
use openraft::BasicNode;

use crate::{
    Identity, Lineage, LogId, Membership, Platform, SnapshotMeta, State, StoredMembership, Vote,
    data_dir::{self, IDENTITY, LINEAGE, LOG, SNAPSHOTS, STATE},
    disk,
    error::{Context, Error, Result},
    log,
    snapshot::{
        CURRENT,
        format::{SnapshotReader, SnapshotWriter},
    },
};

const STANDARD_INPUT: &str = "-";

/// Restores `source` into `target`, which must be absent or empty. It blocks.
///
/// `source` is a backup (a file, a pipe, or `-` for standard input) or the data directory of a
/// stopped node, and is left as it is. All of that node's log is applied, committed or not. `unix_us`
/// is the present time, which the revision is lifted to. `progress` hears how many bytes are done,
/// and of how many, or 0 if that is not known.
pub fn restore(
    platform: &Platform,
    source: &Path,
    target: &Path,
    identity: &Identity,
    unix_us: u64,
    mut progress: impl FnMut(u64, u64),
) -> Result<Summary> {
    Restore { platform, source, target, identity, unix_us }.run(&mut progress)
}

/// One restore: where it reads from, and the directory that it fills.
struct Restore<'a> {
    platform: &'a Platform,
    source: &'a Path,
    target: &'a Path,
    identity: &'a Identity,
    unix_us: u64,
}

enum SourceKind {
    Backup,
    DataDir,
}

type OnProgress<'a> = &'a mut dyn FnMut(u64, u64);

impl Restore<'_> {
    fn run(&self, progress: OnProgress) -> Result<Summary> {
        let is_dir = self.source != STANDARD_INPUT
            && fs::metadata(self.source).cannot("open", self.source)?.is_dir();
        let kind = if is_dir { SourceKind::DataDir } else { SourceKind::Backup };
        let existed = self.target.exists();
        self.platform.disk.create_dir(self.target)?;
        let _lock = data_dir::lock(self.target)?;
        if let Some(entry) = data_dir::occupant(self.target)? {
            return Err(Error::NotEmpty { path: self.target.to_owned(), entry });
        }

        let restored = self.fill(kind, progress);
        if restored.is_err() {
            self.clear(existed).ok();
        }
        restored
    }

    fn fill(&self, kind: SourceKind, progress: OnProgress) -> Result<Summary> {
        data_dir::make_private(self.target)?;
        self.platform.disk.settle(self.target)?;
        self.platform.disk.create_dir(&self.target.join(SNAPSHOTS))?;
        let (id, summary) = match kind {
            SourceKind::Backup => self.copy_backup(progress)?,
            SourceKind::DataDir => self.replay_data_dir(progress)?,
        };
        let vote = Vote::new(id.leader_id.term, id.leader_id.node_id);
        log::create_after(self.platform, &self.target.join(LOG), vote, id)?;
        self.platform
            .disk
            .replace(&self.target.join(IDENTITY), self.identity.encode().as_bytes())?;
        data_dir::write_format(&self.platform.disk, self.target, summary.level)?;
        Ok(summary)
    }

    fn copy_backup(&self, progress: OnProgress) -> Result<(LogId, Summary)> {
        let mut backup = self.open_backup()?;
        let mut report = throttled(progress, backup.size_bytes);
        self.write_snapshot(backup.meta.clone(), backup.level, || {
            let record = backup.next();
            report(backup.read_bytes);
            record
        })
    }

    fn open_backup(&self) -> Result<SnapshotReader> {
        if self.source == STANDARD_INPUT {
            return SnapshotReader::over(io::stdin(), Path::new("standard input"), 0);
        }
        let file = fs::File::open(self.source).cannot("open", self.source)?;
        let found = file.metadata().cannot("read", self.source)?;
        SnapshotReader::over(file, self.source, if found.is_file() { found.len() } else { 0 })
    }

    /// Replays the survivor's snapshot and log into a scratch state, and writes that out.
    fn replay_data_dir(&self, progress: OnProgress) -> Result<(LogId, Summary)> {
        data_dir::check_format(self.source)?;
        let _lock = data_dir::lock(self.source)?;
        let path = self.source.join(SNAPSHOTS).join(CURRENT);
        let snapshot = path.exists().then(|| SnapshotReader::open(&path)).transpose()?;
        let snapshot_id = snapshot.as_ref().and_then(|snapshot| snapshot.meta.last_log_id);
        let snapshot_bytes = snapshot.as_ref().map_or(0, |snapshot| snapshot.size_bytes);
        let mut entries =
            log::Replay::open(&self.source.join(LOG), self.platform.limits, snapshot_id)?;
        let replay_bytes = snapshot_bytes + entries.remaining_bytes();
        // Writing the result is reckoned at a tenth of the work.
        let total_bytes = replay_bytes + replay_bytes / 10;
        let mut report = throttled(progress, total_bytes);

        let scratch = self.target.join(STATE);
        let state = State::build(&scratch, self.platform, snapshot, |at| report(at.read_bytes))?;
        while let batch = entries.next_batch()?
            && !batch.is_empty()
        {
            for entry in batch {
                state.wait_for_capacity_blocking();
                state.apply(entry).map_err(|error| self.unrestorable(error.to_string()))?;
            }
            report(replay_bytes - entries.remaining_bytes());
        }
        let mut records = state.freeze(&[], None);
        let (old, level) = (records.position().clone(), records.summary().level);
        let written = self.write_snapshot(old, level, || Ok(records.next()))?;
        drop((records, state));
        disk::remove_all(&scratch)?;
        report(total_bytes);
        Ok(written)
    }

    /// Writes the new cluster's snapshot: the old records, as of one more entry in one more term,
    /// which makes this node the only member. Its lineage is written beside it.
    fn write_snapshot(
        &self,
        old: SnapshotMeta,
        level: u32,
        mut next: impl FnMut() -> Result<Option<(Bytes, Bytes)>>,
    ) -> Result<(LogId, Summary)> {
        let last = old.last_log_id.ok_or_else(|| self.unrestorable("it holds no data".into()))?;
        let Identity { node_id, peer_listen, .. } = self.identity;
        let id = LogId::new(Vote::new(last.leader_id.term + 1, *node_id).leader_id, last.index + 1);
        let nodes = BTreeMap::from([(*node_id, BasicNode::new(peer_listen))]);
        let members = Membership::new(vec![BTreeSet::from([*node_id])], nodes);
        let members = StoredMembership::new(Some(id), members.expect("the voter has an address"));
        let meta = SnapshotMeta { last_log_id: Some(id), last_membership: members };

        let path = self.target.join(SNAPSHOTS).join(CURRENT);
        let mut writer = SnapshotWriter::new(self.platform.disk.stage(&path)?, &meta, level)?;
        let mut resident = Memory::default();
        while let Some((key, value)) = next()? {
            let Some(value) = restored(&key, value, self.unix_us) else { continue };
            writer.push(&key, &value)?;
            if is_resident(&key) {
                resident.0.insert(key, value);
            }
        }
        // With no counter to lift, the new cluster would hand out the old one's tokens again.
        if resident.0.is_empty() {
            return Err(self.unrestorable("it holds no data".into()));
        }
        writer.finish()?.commit(&path)?;

        let summary = summary(&resident);
        let former_addresses = old.last_membership.nodes().map(|(_, it)| it.addr.clone()).collect();
        let lineage = Lineage { generation: summary.revision, former_addresses };
        self.platform.disk.replace(&self.target.join(LINEAGE), lineage.encode().as_bytes())?;
        Ok((id, summary))
    }

    /// Puts the target back as it was.
    fn clear(&self, existed: bool) -> Result<()> {
        let mut ours = disk::list(self.target)?;
        ours.retain(|path| !path.ends_with("lost+found"));
        ours.iter().try_for_each(|path| disk::remove_all(path))?;
        if existed { Ok(()) } else { fs::remove_dir(self.target).cannot("remove", self.target) }
    }

    fn unrestorable(&self, detail: String) -> Error {
        Error::Unrestorable { path: self.source.to_owned(), detail }
    }
}

/// Passes on only the counts that differ from the last.
fn throttled(progress: OnProgress, total_bytes: u64) -> impl FnMut(u64) {
    let mut reported = None;
    move |done_bytes| {
        if reported.replace(done_bytes) != Some(done_bytes) {
            progress(done_bytes, total_bytes);
        }
    }
}
