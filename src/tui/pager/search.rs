//! Finds text in a source, forwards or backwards and around the end, a chunk at a time.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use regex::bytes::{Regex, RegexBuilder};

use super::source::Source;
use crate::tui::Waker;

const CHUNK: u64 = 128 << 10;
/// A source up to this long is searched on the spot.
const AT_ONCE: u64 = 2 << 20;

#[derive(Clone)]
pub(super) struct Pattern {
    pub text: String,
    regex: Regex,
}

impl Pattern {
    /// Matches `text` literally, and in either case unless it has a capital.
    pub fn new(text: &str) -> Option<Pattern> {
        let regex =
            RegexBuilder::new(&regex::escape(text)).case_insensitive(!text.contains(char::is_uppercase)).build();
        Some(Pattern { text: text.into(), regex: regex.ok().filter(|_| !text.is_empty())? })
    }

    pub fn matches(&self, text: &str) -> Vec<Range<usize>> {
        self.regex.find_iter(text.as_bytes()).map(|found| found.range()).collect()
    }
}

/// A search under way. Dropping it stops it, so the newest request wins.
pub(super) struct Search(Arc<OnceLock<Option<u64>>>);

impl Search {
    /// Looks for the first match that starts at `from` or after it, or backwards for the last one before it.
    pub fn start(source: &Arc<Source>, pattern: &Pattern, from: u64, forward: bool, waker: Option<&Waker>) -> Search {
        let result = Arc::new(OnceLock::new());
        let (source, pattern, wanted, length) =
            (source.clone(), pattern.clone(), Arc::downgrade(&result), source.len());
        let run = move || {
            // In another case a character can take up to three times the bytes.
            let mut buffer = vec![0; CHUNK as usize + 3 * pattern.text.len()];
            let chunks = |part: Range<u64>| {
                let count = part.end.saturating_sub(part.start).div_ceil(CHUNK);
                (0..count).map(move |n| part.start + n * CHUNK..part.end.min(part.start + (n + 1) * CHUNK))
            };
            let mut order = chunks(from..length).chain(chunks(0..from));
            let order = std::iter::from_fn(|| if forward { order.next() } else { order.next_back() });
            let found = order.take_while(|_| wanted.strong_count() > 0).find_map(|chunk| {
                let starts = pattern.regex.find_iter(source.read_into(chunk.start, &mut buffer));
                let mut starts =
                    starts.map(|found| chunk.start + found.start() as u64).take_while(|&at| at < chunk.end);
                if forward { starts.next() } else { starts.last() }
            });
            if let Some(result) = wanted.upgrade() {
                result.get_or_init(|| found);
            }
        };
        match waker.filter(|_| length > AT_ONCE).cloned() {
            Some(waker) => drop(std::thread::spawn(move || {
                run();
                waker();
            })),
            None => run(),
        }
        Search(result)
    }

    /// Once the search is over, where the match starts if there is one.
    pub fn result(&self) -> Option<Option<u64>> {
        self.0.get().copied()
    }
}
