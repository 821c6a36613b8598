//! Keeps the draft and the history on disk, written from a thread of their own and private to the user.
//!
//! Each project has its own draft. A running composer holds a lock on its draft's file, so a second one in the same
//! project takes the next file, and after a crash the lock is free and the draft comes back.

use std::collections::HashSet;
use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::chips::Chips;

const SAVE_EVERY: Duration = Duration::from_millis(100);
/// How much of the end of the history file is read.
const HISTORY_BYTES: u64 = 2 << 20;
/// A longer message would crowd out the rest, and is remembered only until the program ends.
const LONGEST_KEPT: usize = 100_000;

enum Change {
    Draft(String, Chips),
    Sent(String),
}

#[derive(Clone)]
struct Paths {
    state_dir: PathBuf,
    project: u64,
}

pub(super) struct Store {
    paths: Paths,
    /// The file of a restored draft, until the writer takes it.
    claimed: Option<File>,
    writer: Option<(Sender<Change>, JoinHandle<()>)>,
    sent: Vec<String>,
}

impl Store {
    /// The store, and the draft that was left in this project.
    pub fn open(root: &Path, state_dir: &Path) -> (Store, String) {
        // FNV-1a, because the name must be the same in every release.
        let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        let project = root.as_os_str().as_encoded_bytes().iter().fold(0xcbf2_9ce4_8422_2325, step);
        let paths = Paths { state_dir: state_dir.into(), project };
        let claimed = paths.free_drafts(false).find(|file| file.metadata().is_ok_and(|file| file.len() > 0));
        let draft = claimed.as_ref().and_then(|file| read_from(file, 0).ok()).unwrap_or_default();
        (Store { paths, claimed, writer: None, sent: Vec::new() }, draft)
    }

    pub fn save_draft(&mut self, text: String, chips: Chips) {
        self.send(Change::Draft(text, chips));
    }

    pub fn remember(&mut self, message: &str) {
        self.sent.push(message.into());
        if message.len() <= LONGEST_KEPT {
            self.send(Change::Sent(message.into()));
        }
    }

    /// Earlier messages, each once: this run's, then the others, newest first.
    pub fn history(&self) -> Vec<String> {
        let read = |file: File| read_from(&file, file.metadata()?.len().saturating_sub(HISTORY_BYTES));
        let stored = File::open(self.paths.history()).and_then(read).unwrap_or_default();
        let stored = stored.lines().rev().filter_map(|line| serde_json::from_str(line).ok());
        let mut seen = HashSet::new();
        self.sent.iter().rev().cloned().chain(stored).filter(|message: &String| seen.insert(message.clone())).collect()
    }

    fn send(&mut self, change: Change) {
        let (changes, _) = self.writer.get_or_insert_with(|| {
            let (changes, inbox) = mpsc::channel();
            let (paths, claimed) = (self.paths.clone(), self.claimed.take());
            (changes, thread::spawn(move || write(&paths, claimed, &inbox)))
        });
        let _ = changes.send(change);
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Some((changes, writer)) = self.writer.take() {
            drop(changes);
            let _ = writer.join();
        }
    }
}

impl Paths {
    fn history(&self) -> PathBuf {
        self.state_dir.join("history")
    }

    /// This project's draft files that no other composer holds, each locked.
    fn free_drafts(&self, create: bool) -> impl Iterator<Item = File> {
        let path = |slot: u32| self.state_dir.join(format!("drafts/{:016x}-{slot}", self.project));
        let open = move |slot| private().write(true).create(create).open(path(slot)).ok();
        (0..64).map_while(open).filter(|file| file.try_lock().is_ok())
    }
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).mode(0o600);
    options
}

fn read_from(mut file: &File, offset: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A folder that can't be written must not stop anyone typing, so failures here are passed over.
fn write(paths: &Paths, mut draft_file: Option<File>, inbox: &Receiver<Change>) {
    let _ = DirBuilder::new().recursive(true).mode(0o700).create(paths.state_dir.join("drafts"));
    while let Ok(first) = inbox.recv() {
        let mut draft = None;
        let due = Instant::now() + SAVE_EVERY;
        let until_due = std::iter::from_fn(|| inbox.recv_timeout(due.checked_duration_since(Instant::now())?).ok());
        for change in [first].into_iter().chain(until_due) {
            match change {
                Change::Draft(text, chips) => draft = Some((text, chips)),
                Change::Sent(message) => {
                    // The newline comes first, so that a record cut short by a crash spoils no other.
                    let record = format!("\n{}", serde_json::Value::from(message));
                    let file = private().append(true).create(true).open(paths.history());
                    let _ = file.and_then(|mut file| file.write_all(record.as_bytes()));
                }
            }
        }
        let unused = |file: &File| file.metadata().is_ok_and(|file| file.len() == 0);
        draft_file = draft_file.or_else(|| paths.free_drafts(true).find(unused));
        if let (Some(file), Some((text, chips))) = (&draft_file, draft) {
            let text = chips.expand(&text);
            let _ = file.write_all_at(text.as_bytes(), 0).and_then(|()| file.set_len(text.len() as u64));
        }
    }
}
