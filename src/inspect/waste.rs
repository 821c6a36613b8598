//! Finds what a session lost or paid for twice: outputs cut short, files read again, and cache misses.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;

use super::Thread;
use crate::context::{Body, ChangeKind, Effect, History, ItemId, Tokens, ToolResult, Usage};

/// Caches work in blocks, and need a prompt of some size, so a smaller shortfall is no miss.
const SMALLEST_MISS: Tokens = 2_048;
/// The shortest time for which a vendor keeps a prompt.
const CACHE_MINUTES: i64 = 5;

/// How Codex and Claude Code say what they left out.
static CUT: LazyLock<Regex> = LazyLock::new(|| {
    let inside = r"[…\[](?<count>[0-9]+) (?<unit>tokens|chars|characters|lines) truncated[…\]]";
    let old = r"\[\.\.\. omitted (?<lines>[0-9]+) of [0-9]+ lines";
    let saved = r"\A<persisted-output>\nOutput too large \((?<size>[0-9.]+)(?<scale>KB|MB)\)";
    Regex::new(&[inside, old, saved].join("|")).expect("the pattern is valid")
});

#[derive(Debug, Serialize)]
pub struct Truncated {
    pub id: u32,
    pub step: u32,
    pub label: String,
    pub shown_tokens: Tokens,
    /// How much the model wasn't shown, in `unit`.
    pub missing: u64,
    /// `tokens`, `bytes`, `characters` or `lines`: whichever the agent counted.
    pub unit: &'static str,
}

/// A file with lines that the model was shown more than once.
#[derive(Debug, Default, Serialize)]
pub struct Reread {
    pub path: String,
    pub reads: usize,
    /// Reads that overlap an earlier one.
    pub repeats: usize,
    /// The repeats whose earlier read a compaction had taken.
    pub after_compaction: usize,
    /// The size of the repeats.
    pub tokens: u64,
}

#[derive(Debug, Serialize)]
pub struct CacheMiss {
    /// Counted from 1.
    pub step: usize,
    /// Input that the request before had sent too, and that wasn't read from the cache.
    pub tokens: Tokens,
    /// In US dollars, beyond what a hit would have cost.
    pub cost: Option<f64>,
    pub cause: Cause,
    pub idle_minutes: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Compaction,
    /// A prune, a rewind or another change to the window.
    Edit,
    ModelChanged,
    Expired,
    /// The prompt or the tools changed in a way that the file doesn't show, or the server dropped its cache.
    Unknown,
}

pub fn truncated(history: &History) -> Vec<Truncated> {
    let cut = history.all().filter_map(|slot| {
        let Body::Result(result) = &slot.item.body else { return None };
        let ((missing, unit), id) = (missing(result)?, slot.id());
        Some(Truncated { id: id.0, step: slot.step, label: history.label(id), shown_tokens: slot.size, missing, unit })
    });
    let mut cut: Vec<Truncated> = cut.collect();
    let rough_bytes = |unit| [("tokens", 4), ("lines", 40)].iter().find(|(u, _)| *u == unit).map_or(1, |(_, n)| *n);
    cut.sort_by_key(|cut| Reverse(cut.missing.saturating_mul(rough_bytes(cut.unit))));
    cut
}

fn missing(result: &ToolResult) -> Option<(u64, &'static str)> {
    if let Some(spill) = &result.spill {
        let seen = spill.seen.iter().map(|range| range.end.saturating_sub(range.start)).fold(0, u64::saturating_add);
        return Some((spill.bytes.saturating_sub(seen), "bytes"));
    }
    let found = CUT.captures(&result.text)?;
    if let Some(size) = found.name("size") {
        let scale = if &found["scale"] == "KB" { 1 << 10 } else { 1 << 20 };
        let bytes = (size.as_str().parse::<f64>().ok()? * f64::from(scale)) as u64;
        return Some((bytes.saturating_sub(result.text.len() as u64), "bytes"));
    }
    let unit = match found.name("unit").map(|unit| unit.as_str()) {
        Some("tokens") => "tokens",
        Some("chars" | "characters") => "characters",
        _ => "lines",
    };
    Some((found.name("count").or(found.name("lines"))?.as_str().parse().ok()?, unit))
}

pub fn rereads(history: &History) -> Vec<Reread> {
    struct Shown {
        by: ItemId,
        first: u64,
        last: u64,
    }
    // Whether a summary had taken `earlier` by the time that `later` came.
    let compacted = |earlier: ItemId, later: ItemId| {
        let folds = std::iter::successors(history[earlier].mark.under, |fold| history[*fold].mark.under);
        folds.take(16).any(|fold| fold < later && matches!(history[fold].item.body, Body::Summary(_)))
    };
    let mut files: BTreeMap<&Path, (Reread, Vec<Shown>)> = BTreeMap::new();
    for slot in history.all() {
        for effect in slot.effects() {
            let Effect::Read { path, first, last } = effect else { continue };
            let (file, shown) = files.entry(path).or_default();
            file.reads += 1;
            // Pages that only touch at their edges are not the same text.
            let overlap = |old: &Shown| old.last.min(*last).saturating_add(1).saturating_sub(old.first.max(*first));
            if let Some(old) = shown.iter().rfind(|old| overlap(old) > last.saturating_sub(*first) / 2) {
                file.repeats += 1;
                file.after_compaction += usize::from(compacted(old.by, slot.id()));
                file.tokens += u64::from(slot.size) / slot.effects().len() as u64;
            }
            shown.push(Shown { by: slot.id(), first: *first, last: *last });
        }
    }
    let named = files.into_iter().map(|(path, (file, _))| Reread { path: path.display().to_string(), ..file });
    let mut repeated: Vec<Reread> = named.filter(|file| file.repeats > 0).collect();
    repeated.sort_by_key(|file| Reverse(file.tokens));
    repeated
}

/// A server that never reports a cache has no misses.
pub fn cache_misses(thread: &Thread) -> Vec<CacheMiss> {
    let pairs = thread.history.timeline.windows(2).zip(1..).filter(|_| thread.ledger.steps.cached > 0);
    let misses = pairs.filter_map(|(pair, at): (_, usize)| {
        let (before, now) = (&pair[0], &pair[1]);
        let expected = before.usage.input.min(now.usage.input);
        let tokens = expected.saturating_sub(now.usage.cache_read);
        if tokens < SMALLEST_MISS.max(expected / 20) {
            return None;
        }
        let idle_minutes = if before.at == 0 { 0 } else { now.at.saturating_sub(before.at).max(0) / 60_000 };
        let cause = match now.change {
            _ if thread.ledger.models.iter().any(|(_, from)| *from == at) => Cause::ModelChanged,
            Some(ChangeKind::Compact) => Cause::Compaction,
            Some(_) => Cause::Edit,
            None if idle_minutes >= CACHE_MINUTES => Cause::Expired,
            None => Cause::Unknown,
        };
        let hit =
            Usage { cache_read: expected, cache_write: now.usage.cache_write.saturating_sub(tokens), ..now.usage };
        let cost = thread.ledger.prices[at].map(|prices| prices.cost(&now.usage) - prices.cost(&hit));
        Some(CacheMiss { step: at + 1, tokens, cost, cause, idle_minutes })
    });
    misses.collect()
}
