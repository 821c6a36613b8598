//! Scripted models that do a long stretch of work, and write summaries when asked.

use serde_json::json;

use super::place::Place;
use super::server::{Kind, Reply, Request, Server};

pub const SUMMARY: &str = "HANDOFF: some work was done.";

pub fn shell(command: &str) -> Reply {
    Reply::call("shell", json!({ "command": command }))
}

pub fn wants_summary(request: &Request) -> bool {
    request.items.last().is_some_and(|item| item.kind == Kind::User && item.text.contains("Keep the summary under"))
}

/// The user's own latest message.
pub fn asked(request: &Request) -> &str {
    request.texts(Kind::User).into_iter().rfind(|text| !text.starts_with("<system-reminder>")).unwrap_or_default()
}

/// `part0.txt` and so on, of about `tokens` each, with `marker-N-end` at the top.
pub fn write_parts(place: &Place, count: usize, tokens: usize) {
    for part in 0..count {
        place.write(
            format!("part{part}.txt"),
            format!("marker-{part}-end\n{}", "some plain words here\n".repeat(tokens / 5)),
        );
    }
}

/// A model that answers `read A..B` by reading those parts one at a time, and anything else with `Done.`.
pub fn reader(mut summarise: impl FnMut(&Request) -> Reply + Send + 'static) -> Server {
    let (mut task, mut parts) = (String::new(), 0..0);
    Server::start(move |request| {
        if wants_summary(request) || request.compacts {
            return summarise(request);
        }
        if let Some((first, end)) = asked(request)
            .strip_prefix("read ")
            .and_then(|range| range.split_once(".."))
            .filter(|_| asked(request) != task)
        {
            (task, parts) = (asked(request).to_owned(), first.parse().unwrap()..end.parse().unwrap());
        }
        match parts.next() {
            Some(part) => Reply::call("read", json!({ "path": format!("part{part}.txt") }))
                .thinking(format!("Next is `part_{part}`."), 0),
            None => Reply::text(format!("Done with {}.", asked(request))),
        }
    })
}

pub fn summary(_: &Request) -> Reply {
    Reply::text(SUMMARY)
}
