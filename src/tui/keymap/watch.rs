//! Notices when the user saves a theme, a keymap or the settings that choose them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use notify::{RecursiveMode, Watcher};

use crate::tui::Waker;
use crate::tui::theme::file::is_settings_file;

const FOLDERS: [&str; 2] = ["themes", "keymaps"];
/// An editor saves in several steps, and the file is whole only after the last.
const SETTLE: Duration = Duration::from_millis(40);

enum Message {
    Saved,
    Stop,
}

/// Watches until it is dropped.
pub struct Watch {
    changed: Arc<AtomicBool>,
    messages: mpsc::Sender<Message>,
}

impl Watch {
    /// Whether anything was saved since the last call.
    pub fn changed(&self) -> bool {
        self.changed.swap(false, Ordering::AcqRel)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.messages.send(Message::Stop);
    }
}

/// Calls `waker` after each save. All the work, setting up included, is on a thread of its own.
pub fn watch(config_dir: &Path, waker: Waker) -> Watch {
    let (messages, inbox) = mpsc::channel();
    let watch = Watch { changed: Arc::default(), messages: messages.clone() };
    let (changed, config_dir) = (watch.changed.clone(), config_dir.to_path_buf());
    std::thread::spawn(move || {
        let matters = |path: &PathBuf| is_settings_file(path) || FOLDERS.iter().any(|folder| path.ends_with(folder));
        let Ok(mut watcher) = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            if event.is_ok_and(|event| !event.kind.is_access() && event.paths.iter().any(matters)) {
                let _ = messages.send(Message::Saved);
            }
        }) else {
            return;
        };
        watch_folders(&mut watcher, &config_dir);
        while let Ok(Message::Saved) = inbox.recv() {
            while let Ok(message) = inbox.recv_timeout(SETTLE) {
                if let Message::Stop = message {
                    return;
                }
            }
            watch_folders(&mut watcher, &config_dir);
            changed.store(true, Ordering::Release);
            waker();
        }
    });
    watch
}

/// Watches folders, because editors save by renaming, and also those that linked files lead to.
fn watch_folders(watcher: &mut impl Watcher, config_dir: &Path) {
    for folder in FOLDERS.iter().map(|name| config_dir.join(name)).chain([config_dir.to_path_buf()]) {
        // A folder that doesn't exist yet is picked up when it appears in its parent.
        let _ = watcher.watch(&folder, RecursiveMode::NonRecursive);
        for file in fs::read_dir(&folder).into_iter().flatten().flatten().map(|file| file.path()) {
            if is_settings_file(&file)
                && file.is_symlink()
                && let Some(parent) = fs::canonicalize(file).ok().as_deref().and_then(Path::parent)
            {
                let _ = watcher.watch(parent, RecursiveMode::NonRecursive);
            }
        }
    }
}
