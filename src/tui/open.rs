//! Opens an item in the pager: a spill with what the model saw marked, a diff, or plain text.

use std::path::{Path, PathBuf};

use super::Waker;
use super::pager::{Look, Pager};
use crate::context::{Body, Effect, ItemId, brief, citations_in};
use crate::session::Replica;

/// The item as text, as the model got it or, for an edit, as a diff.
pub fn text_of(replica: &Replica, id: ItemId) -> (String, Look) {
    let item = replica.item(id);
    let pretty = |json: &str| serde_json::from_str::<serde_json::Value>(json).map(|value| format!("{value:#}"));
    match &item.body {
        Body::Result(result) => match &result.effects[..] {
            [Effect::Changed { .. }, .., Effect::Changed { .. }] | [Effect::Changed { .. }] => {
                let diffs = result
                    .effects
                    .iter()
                    .filter_map(|e| if let Effect::Changed { diff, .. } = e { Some(&**diff) } else { None });
                (diffs.collect(), Look::Diff)
            }
            _ => (result.text.clone(), Look::Ansi),
        },
        Body::Call(_) | Body::Tools { .. } => match pretty(&item.body.sent_text()) {
            Ok(json) => (json, Look::Code("arguments.json".into())),
            Err(_) => (item.body.sent_text().into_owned(), Look::Plain),
        },
        body => (body.sent_text().into_owned(), Look::Plain),
    }
}

/// The pager, and a word for the user if a spill couldn't be opened and the model's part is shown instead.
pub fn item(replica: &Replica, id: ItemId, waker: Waker) -> (Pager, Option<String>) {
    let title = format!("{id} {} · {} tokens", replica.label(id), brief(replica[id].size));
    let mut problem = None;
    if let Body::Result(crate::context::ToolResult { spill: Some(spill), .. }) = &replica[id].item.body {
        let path = replica.store.locate(spill);
        match Pager::file(title.clone(), &path, spill.seen.clone(), waker) {
            Ok(pager) => return (pager, None),
            Err(error) => {
                problem = Some(format!("Can't open {}: {error}. This is what the model saw.", path.display()))
            }
        }
    }
    let (text, look) = text_of(replica, id);
    (Pager::text(title, text, look), problem)
}

/// The files that an item read, changed or cites, each with a line.
pub fn places(replica: &Replica, id: ItemId, cwd: &Path) -> Vec<(PathBuf, u64)> {
    let item = replica.item(id);
    let first_change =
        |diff: &str| diff.split_once("@@ -")?.1.split_once('+')?.1.split([',', ' ']).next()?.parse().ok();
    let effects = if let Body::Result(result) = &item.body { &result.effects[..] } else { &[] };
    let touched = effects.iter().filter_map(|effect| match effect {
        Effect::Read { path, first, .. } => Some((path.clone(), *first)),
        Effect::Changed { path, diff } => Some((path.clone(), first_change(diff).unwrap_or(1))),
        _ => None,
    });
    let text = item.body.sent_text();
    let mut places: Vec<(PathBuf, u64)> = Vec::new();
    for place in touched.chain(citations_in(&text).into_iter().take(500).map(|(path, line)| (path.into(), line))) {
        if !places.contains(&place) && cwd.join(&place.0).is_file() {
            places.push(place);
        }
    }
    places
}
