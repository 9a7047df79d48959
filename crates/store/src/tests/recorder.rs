//! A device that keeps a journal, from which the disk after a power cut at any point can be made.
//!
//! A cut spares what was synced. Of the rest it may keep any part: any of the changes to a
//! directory, and any pieces of any writes, in no order.

use std::{
    collections::{BTreeMap, HashMap},
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;

use crate::disk::{Device, OsDevice};

/// Far smaller than a sector, so that even the tests' small writes tear.
const PIECE_BYTES: usize = 16;

pub enum Event {
    /// Names come and go in one directory, atomically. A file is known by its number.
    Link(Vec<(PathBuf, Option<Target>)>),
    Write {
        file: usize,
        offset: usize,
        bytes: Vec<u8>,
    },
    Sync {
        file: usize,
    },
    SyncDir(PathBuf),
    /// The workload has begun, or has been told of the durability of, this many steps.
    Begun(usize),
    Acknowledged(usize),
}

#[derive(Clone, Copy)]
pub enum Target {
    Dir,
    File(usize),
}

/// Says whether a step has been acknowledged by now.
type Probe = Box<dyn FnMut() -> bool + Send>;

#[derive(Default)]
pub struct Recorder(Mutex<Journal>);

#[derive(Default)]
struct Journal {
    events: Vec<Event>,
    files_by_inode: HashMap<u64, usize>,
    probes: Vec<(usize, Probe)>,
    changes_left: Option<usize>,
}

impl Recorder {
    /// A device that is full after this many changes.
    pub fn full_after(changes: usize) -> Self {
        Self(Mutex::new(Journal { changes_left: Some(changes), ..Journal::default() }))
    }

    pub fn note(&self, event: Event) {
        self.0.lock().events.push(event);
    }

    /// Asks `probe` before every change, so an early acknowledgement is seen whatever the timing.
    pub fn watch(&self, steps: usize, probe: impl FnMut() -> bool + Send + 'static) {
        self.0.lock().probes.push((steps, Box::new(probe)));
    }

    pub fn take(&self) -> Vec<Event> {
        let mut journal = self.0.lock();
        journal.poll();
        std::mem::take(&mut journal.events)
    }

    fn change<T>(
        &self,
        change: impl FnOnce(&mut Journal) -> io::Result<(T, Event)>,
    ) -> io::Result<T> {
        let mut journal = self.0.lock();
        journal.poll();
        if let Some(left) = &mut journal.changes_left {
            *left = left.checked_sub(1).ok_or(io::ErrorKind::StorageFull)?;
        }
        let (result, event) = change(&mut journal)?;
        journal.events.push(event);
        Ok(result)
    }
}

impl Journal {
    fn poll(&mut self) {
        let done = self.probes.extract_if(.., |(_, probe)| probe());
        self.events.extend(done.map(|(steps, _)| Event::Acknowledged(steps)));
    }

    fn number(&self, metadata: io::Result<fs::Metadata>) -> io::Result<usize> {
        Ok(self.files_by_inode[&metadata?.ino()])
    }
}

impl Device for Recorder {
    fn create(&self, path: &Path) -> io::Result<fs::File> {
        self.change(|journal| {
            let (file, number) = (OsDevice.create(path)?, journal.events.len());
            journal.files_by_inode.insert(file.metadata()?.ino(), number);
            Ok((file, Event::Link(vec![(path.into(), Some(Target::File(number)))])))
        })
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let link = Event::Link(vec![(path.into(), Some(Target::Dir))]);
        self.change(|_| Ok((OsDevice.create_dir(path)?, link)))
    }

    fn write(&self, file: &fs::File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.change(|journal| {
            OsDevice.write(file, offset, bytes)?;
            let file = journal.number(file.metadata())?;
            Ok(((), Event::Write { file, offset: offset as usize, bytes: bytes.into() }))
        })
    }

    fn sync(&self, file: &fs::File) -> io::Result<()> {
        self.change(|journal| Ok(((), Event::Sync { file: journal.number(file.metadata())? })))
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.change(|_| Ok(((), Event::SyncDir(path.into()))))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change(|journal| {
            let file = Target::File(journal.number(from.metadata())?);
            let link = Event::Link(vec![(from.into(), None), (to.into(), Some(file))]);
            Ok((OsDevice.rename(from, to)?, link))
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change(|_| Ok((OsDevice.remove(path)?, Event::Link(vec![(path.into(), None)]))))
    }
}

/// What is under `root` after a cut: directories, and files with their contents.
#[derive(PartialEq, Eq, Hash)]
pub struct Image(BTreeMap<PathBuf, Option<Vec<u8>>>);

impl Image {
    /// Cuts the power after `events`. `survives` decides on each thing that was not synced.
    pub fn after(events: &[Event], root: &Path, mut survives: impl FnMut() -> bool) -> Self {
        let mut names = BTreeMap::new();
        let mut contents: HashMap<usize, Vec<u8>> = HashMap::new();
        for (at, event) in events.iter().enumerate() {
            let mut later = events[at..].iter();
            match event {
                Event::Link(links) => {
                    let dir = links[0].0.parent().unwrap();
                    if later.any(|e| matches!(e, Event::SyncDir(d) if d == dir)) || survives() {
                        names.extend(links.iter().cloned());
                    }
                }
                Event::Write { file, offset, bytes } => {
                    let synced = later.any(|e| matches!(e, Event::Sync { file: f } if f == file));
                    let content = contents.entry(*file).or_default();
                    let starts = (*offset..).step_by(PIECE_BYTES);
                    for (start, piece) in starts.zip(bytes.chunks(PIECE_BYTES)) {
                        if synced || survives() {
                            content.resize(content.len().max(start + piece.len()), 0);
                            content[start..start + piece.len()].copy_from_slice(piece);
                        }
                    }
                }
                _ => {}
            }
        }

        let mut image = BTreeMap::new();
        for (path, target) in names {
            let path = path.strip_prefix(root).unwrap();
            let parent = path.parent().unwrap();
            if let Some(target) = target
                && (parent.as_os_str().is_empty() || image.contains_key(parent))
            {
                let content = match target {
                    Target::Dir => None,
                    Target::File(file) => Some(contents.remove(&file).unwrap_or_default()),
                };
                image.insert(path.to_owned(), content);
            }
        }
        Self(image)
    }

    pub fn mount(&self) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, content) in &self.0 {
            match content {
                None => fs::create_dir(root.path().join(path)).unwrap(),
                Some(bytes) => fs::write(root.path().join(path), bytes).unwrap(),
            }
        }
        root
    }
}
