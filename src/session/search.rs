//! Finds words in a session's journal and spills, for `recall`.
//!
//! The journal is scanned as raw lines and only the best are parsed, so the cost is that of a grep.
//! Rare words count for more than common ones, and words that stand together for more than words apart.

use std::path::PathBuf;
use std::sync::Arc;

use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, SearcherBuilder};
use regex::bytes::{Regex, RegexBuilder};

use super::Store;
use crate::context::{Body, Item};

const MOST_WORDS: usize = 12;
const RECORDS_PARSED: usize = 60;
const HITS_PER_SPILL: usize = 3;
/// A query of common words matches every line of a huge spill; past this many, the rest add nothing.
const LINES_SCORED: usize = 200_000;
const SNIPPET_BYTES: usize = 240;

#[derive(Debug)]
pub struct Hit {
    pub score: f64,
    pub source: Source,
    /// Counted from 1, within the item or the spill.
    pub line: u64,
    pub snippet: String,
}

#[derive(Debug)]
pub enum Source {
    Item(Arc<Item>),
    Spill(PathBuf),
}

pub struct Query {
    words: Vec<Regex>,
    weights: Vec<f64>,
    phrase: Regex,
    any: String,
}

impl Query {
    /// `None` if the text has no words.
    pub fn new(text: &str) -> Option<Self> {
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
        let words: Vec<&str> = words.take(MOST_WORDS).map(|word| &word[..word.floor_char_boundary(200)]).collect();
        let compile = |pattern: &str| RegexBuilder::new(pattern).case_insensitive(true).build().ok();
        words.first()?;
        Some(Self {
            weights: vec![1.0; words.len()],
            phrase: compile(&words.join(r"[\s[:punct:]]+"))?,
            any: words.join("|"),
            words: words.iter().map(|word| compile(word)).collect::<Option<_>>()?,
        })
    }

    fn mask(&self, text: &[u8]) -> u16 {
        self.words.iter().enumerate().fold(0, |mask, (at, word)| mask | u16::from(word.is_match(text)) << at)
    }

    fn weigh(&self, mask: u16) -> f64 {
        self.weights.iter().enumerate().filter(|(at, _)| mask >> at & 1 == 1).map(|(_, weight)| weight).sum()
    }

    fn has_phrase(&self, mask: u16, text: &[u8]) -> bool {
        mask.count_ones() as usize == self.words.len() && self.phrase.is_match(text)
    }

    fn score(&self, text: &[u8]) -> f64 {
        let mask = self.mask(text);
        self.weigh(mask) * if self.has_phrase(mask, text) { 2.0 } else { 1.0 }
    }

    /// The part of a line around its best match.
    fn excerpt<'a>(&self, line: &'a str) -> &'a str {
        let rarest = self
            .words
            .iter()
            .zip(&self.weights)
            .filter_map(|(word, weight)| Some((word.find(line.as_bytes())?, weight)));
        let found =
            self.phrase.find(line.as_bytes()).or(rarest.max_by(|a, b| a.1.total_cmp(b.1)).map(|(found, _)| found));
        let start = line.floor_char_boundary(found.map_or(0, |found| found.start()).saturating_sub(SNIPPET_BYTES / 2));
        line[start..line.floor_char_boundary(start + SNIPPET_BYTES)].trim_end()
    }

    /// Calls `take` with the offset, number and bytes of each line of `path` that has any of the words.
    fn scan(&self, path: &std::path::Path, mut take: impl FnMut(u64, u64, &[u8]) -> bool) {
        struct Lines<F>(F);
        impl<F: FnMut(u64, u64, &[u8]) -> bool> grep_searcher::Sink for Lines<F> {
            type Error = std::io::Error;

            fn matched(
                &mut self,
                _: &grep_searcher::Searcher,
                line: &grep_searcher::SinkMatch,
            ) -> std::io::Result<bool> {
                Ok(self.0(line.absolute_byte_offset(), line.line_number().unwrap_or(0), line.bytes()))
            }
        }
        let matcher = RegexMatcherBuilder::new().case_insensitive(true).line_terminator(Some(b'\n')).build(&self.any);
        let mut searcher = SearcherBuilder::new();
        searcher.bom_sniffing(false).binary_detection(BinaryDetection::none()).heap_limit(Some(256 << 20));
        // A file that has gone or can't be read has no hits; the rest of the session still does.
        let _ = matcher.map(|matcher| searcher.build().search_path(matcher, path, Lines(&mut take)));
    }

    fn best_in(&self, item: &Arc<Item>) -> Option<Hit> {
        let text = item.body.sent_text();
        let lines: Vec<&str> = text.lines().collect();
        let scores = lines.iter().map(|line| self.score(line.as_bytes())).enumerate();
        let (at, score) = scores.rev().max_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, score)| *score > 0.0)?;
        let around = lines[at.saturating_sub(1)..lines.len().min(at + 3)].iter().map(|line| self.excerpt(line));
        Some(Hit {
            score: score + self.weigh(self.mask(text.as_bytes())) / 2.0,
            source: Source::Item(item.clone()),
            line: at as u64 + 1,
            snippet: around.collect::<Vec<_>>().join("\n"),
        })
    }

    fn in_journal(&mut self, store: &Store) -> Vec<Hit> {
        let mut lines = Vec::new();
        self.scan(&store.journal, |offset, _, line| {
            let mask = self.mask(line);
            lines.push((offset, mask, self.has_phrase(mask, line)));
            true
        });
        for (at, weight) in self.weights.iter_mut().enumerate() {
            let having = lines.iter().filter(|(_, mask, _)| mask >> at & 1 == 1).count();
            *weight = (1.0 + (lines.len() as f64 + 1.0) / (having as f64 + 1.0)).ln();
        }
        let rank = |(offset, mask, phrase): &(u64, u16, bool)| (*phrase, (self.weigh(*mask) * 1e3) as u64, *offset);
        lines.sort_by_cached_key(|line| std::cmp::Reverse(rank(line)));
        let records =
            lines.iter().take(RECORDS_PARSED).filter_map(|(offset, ..)| Store::record_at(&store.journal, *offset));
        let mut hits = Vec::new();
        for record in records {
            let searched = |item: &&Arc<Item>| !matches!(item.body, Body::Instructions { .. } | Body::Tools { .. });
            hits.extend(record.items().into_iter().filter(searched).filter_map(|item| self.best_in(item)));
        }
        hits
    }

    fn in_spill(&self, path: PathBuf) -> Vec<Hit> {
        let (mut hits, mut scored): (Vec<Hit>, usize) = (Vec::new(), 0);
        self.scan(&path, |_, line, bytes| {
            let score = self.score(bytes) * 1.5;
            let place = hits.partition_point(|hit| hit.score >= score);
            if place < HITS_PER_SPILL {
                let snippet = self.excerpt(&String::from_utf8_lossy(bytes)).to_owned();
                hits.insert(place, Hit { score, source: Source::Spill(path.clone()), line, snippet });
                hits.truncate(HITS_PER_SPILL);
            }
            scored += 1;
            scored < LINES_SCORED
        });
        hits
    }

    /// The hits in one session, best first.
    pub fn search(&mut self, store: &Store) -> Vec<Hit> {
        let mut hits = self.in_journal(store);
        let files = std::fs::read_dir(store.folder()).into_iter().flatten().flatten().map(|entry| entry.path());
        hits.extend(
            files.filter(|path| path.extension().is_some_and(|end| end == "txt")).flat_map(|p| self.in_spill(p)),
        );
        hits.sort_by(|a, b| b.score.total_cmp(&a.score));
        hits
    }
}
