//! Checks a subagent's `file:line` citations: that each place exists, and that the subagent saw it.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use crate::config::Paths;
use crate::context::{Body, Effect, ItemId, Slot, citations_in, head};
use crate::session::Replica;

/// A line further into a file than this isn't looked for.
const LARGEST_FILE: u64 = 64 << 20;
const MOST_CHECKED: usize = 200;
const SHORT_LINE: usize = 8;

fn line_of(path: &Path, number: u64) -> Result<String, &'static str> {
    let file = path.is_file().then(|| std::fs::File::open(path).ok()).flatten().ok_or("no such file")?;
    let mut lines = BufReader::new(file.take(LARGEST_FILE)).split(b'\n').map_while(Result::ok);
    let line = number.checked_sub(1).and_then(|skipped| lines.nth(skipped as usize)).ok_or("no such line")?;
    Ok(String::from_utf8_lossy(&line).trim().to_owned())
}

/// One line for each citation in `report` that fails.
pub(super) fn check(report: &str, history: &Replica, paths: &Paths) -> Vec<String> {
    let mut cited = citations_in(report);
    cited.sort();
    cited.dedup();
    let doubts = cited.into_iter().take(MOST_CHECKED).filter_map(|(typed, number)| {
        let path = paths.resolve(Path::new(typed));
        let was_read = history.all().flat_map(Slot::effects).any(|effect| match effect {
            Effect::Read { path: read, first, last } => {
                paths.resolve(read) == path && (*first..=*last).contains(&number)
            }
            Effect::Changed { path: changed, .. } => paths.resolve(changed) == path,
            _ => false,
        });
        // Search results and commands show lines too, if they name the file. A line like `}` needs its number.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let shows = |id: ItemId, line: &str| {
            let (result, call) = (history.item(id), history.call(id));
            let text = result.body.sent_text();
            let numbered = || text.lines().any(|shown| shown.contains(&number.to_string()) && shown.contains(line));
            (text.contains(&*name) || call.is_some_and(|call| call.arguments.contains(&*name)))
                && if line.len() < SHORT_LINE { numbered() } else { text.contains(line) }
        };
        let was_shown = |line: &str| {
            let mut results = history.all().filter(|slot| matches!(slot.item.body, Body::Result(_)));
            !line.is_empty() && results.any(|slot| shows(slot.id(), head(line, 25)))
        };
        let doubt = match line_of(&path, number) {
            Ok(line) if was_read || was_shown(&line) => return None,
            Ok(_) => "it never saw this line",
            Err(missing) => missing,
        };
        Some(format!("- {typed}:{number}: {doubt}"))
    });
    doubts.collect()
}
