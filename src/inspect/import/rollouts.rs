//! Finds the other rollouts that a Codex session is made of: its beginning and its subagents.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::lines::Lines;
use crate::inspect::find::session_files;

/// What a rollout's first line says about it.
#[derive(Default)]
pub struct Meta {
    pub id: String,
    pub parent: Option<String>,
    pub role: String,
    /// A subagent's name for its task. Where it has one, the task itself is encrypted.
    pub task: Option<String>,
    /// It starts with a copy of another thread's records.
    pub forked: bool,
    /// The ordinal of its first record of its own.
    pub own_from: u64,
    /// The rollout that holds its beginning, and the ordinal at which it takes over.
    pub base: Option<(String, u64)>,
}

impl Meta {
    pub fn read(path: &Path) -> Option<Self> {
        Self::of(&serde_json::from_str(&Lines::open(path).ok()?.next().ok()??).ok()?)
    }

    pub fn of(record: &Value) -> Option<Self> {
        let meta = &record["payload"];
        let (spawn, base) = (&meta["source"]["subagent"]["thread_spawn"], &meta["history_base"]);
        let text = |values: &[&Value]| values.iter().find_map(|value| value.as_str()).map(str::to_owned);
        let kind = &meta["source"]["subagent"];
        Some(Self {
            id: text(&[&meta["id"]])?,
            parent: text(&[&spawn["parent_thread_id"], &meta["parent_thread_id"]]),
            role: text(&[&spawn["agent_role"], &spawn["agent_nickname"], kind, &kind["other"]])
                .unwrap_or("agent".into()),
            task: text(&[&spawn["agent_path"]]).map(|path| path.trim_start_matches("/root/").into()),
            forked: meta["forked_from_id"].is_string(),
            own_from: meta["subagent_history_start_ordinal"].as_u64().unwrap_or(0),
            base: text(&[&base["thread_id"]]).zip(base["end_ordinal_exclusive"].as_u64()),
        })
    }
}

/// The rollouts in the same Codex home as `path` or, outside one, in the same folder, oldest first.
pub fn neighbours(path: &Path) -> Vec<PathBuf> {
    const SHELVES: [&str; 2] = ["sessions", "archived_sessions"];
    let path = std::path::absolute(path).unwrap_or_default();
    let shelf = path.ancestors().take(5).find(|folder| SHELVES.iter().any(|name| folder.ends_with(name)));
    let mut files: Vec<PathBuf> = match shelf.and_then(Path::parent) {
        Some(home) => SHELVES.iter().flat_map(|name| session_files(&home.join(name), 4)).collect(),
        None => path.parent().map(|folder| session_files(folder, 1)).unwrap_or_default(),
    };
    files.retain(|file| *file != path && name(file).starts_with("rollout-"));
    files.sort_by(|a, b| name(a).cmp(name(b)));
    files
}

/// A file's name without its extensions.
pub fn name(path: &Path) -> &str {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.trim_end_matches(".zst").trim_end_matches(".jsonl")
}

/// The threads that `id` started, and those that they did.
pub fn descendants(path: &Path, id: &str, neighbours: &[PathBuf]) -> Vec<(PathBuf, Meta)> {
    // A name starts with its day, and no subagent is older than its parent.
    let day = name(path).get(.."rollout-2000-01-01".len()).filter(|day| day.starts_with("rollout-"));
    let mut found: Vec<(PathBuf, Meta)> = Vec::new();
    for file in neighbours.iter().filter(|file| name(file) >= day.unwrap_or_default()) {
        let Some(meta) = Meta::read(file) else { continue };
        let is_ours = |parent: &str| parent == id || found.iter().any(|(_, known)| known.id == parent);
        if meta.parent.as_deref().is_some_and(is_ours) {
            found.push((file.clone(), meta));
        }
    }
    found
}
