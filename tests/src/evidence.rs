//! What a failed run leaves beside the nodes' logs: its history as text, and a picture of one key.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

use porcupine_rs::Annotation;

use crate::{
    checks::linearizable,
    history::{History, Key},
};

/// Writes `history.txt` and `history.html`. The picture is of `key`, or else of the last key used.
pub fn leave_evidence(dir: &Path, history: &History, key: Option<Key>) {
    let (text, picture) = (dir.join("history.txt"), dir.join("history.html"));
    match write_text(&text, history).and_then(|()| draw(&picture, history, key)) {
        Ok(()) => eprintln!("the history is in {}, drawn in {}", text.display(), picture.display()),
        Err(error) => eprintln!("cannot write the history to {}: {error}", dir.display()),
    }
}

fn write_text(path: &Path, history: &History) -> io::Result<()> {
    let notes = history.notes.iter().map(|(at_us, note)| (*at_us, format!("{at_us} # {note}")));
    let operations = history.operations.iter().map(|op| (op.call_us, op.to_string()));
    let calls = history.collections.iter().flat_map(|it| &it.calls);
    let calls = calls.map(|call| (call.call_us, call.to_string()));
    let mut lines: Vec<_> = notes.chain(operations).chain(calls).collect();
    lines.sort_by_key(|(at_us, _)| *at_us);

    let mut file = BufWriter::new(File::create(path)?);
    lines.iter().try_for_each(|(_, line)| writeln!(file, "{line}"))?;
    for stream in &history.streams {
        writeln!(
            file,
            "watch {:?}, after {} through {}",
            stream.prefix, stream.after, stream.through
        )?;
        stream.events.iter().try_for_each(|event| writeln!(file, "  {event:?}"))?;
    }
    if let Some(collections) = &history.collections {
        collections
            .remains
            .iter()
            .try_for_each(|(queue, it)| writeln!(file, "queue {queue}: {it:?}"))?;
        collections.subscriptions.iter().try_for_each(|it| writeln!(file, "{it:?}"))?;
    }
    file.flush()
}

fn draw(path: &Path, history: &History, key: Option<Key>) -> io::Result<()> {
    let Some(key) = key.or(history.operations.last().map(|op| op.key)) else { return Ok(()) };
    let mut picture = linearizable::explain(history, key);
    let faults = history.notes.iter().map(|(at_us, note)| Annotation {
        tag: Some("faults".to_owned()),
        start: *at_us,
        description: note.clone(),
        ..Annotation::default()
    });
    picture.add_annotations(faults.collect());
    porcupine_rs::visualize_path(&picture, path)
}
