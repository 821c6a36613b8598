//! Where a session's tokens went. These types are what `inspect --json` prints.
//!
//! Totals are the file's own usage records. Every share of them is an estimate.

use std::collections::BTreeMap;

use serde::Serialize;

use super::ledger::Charge;
use super::waste::{self, CacheMiss, Reread, Truncated};
use super::what_if::{self, WhatIf};
use super::{Format, Inspected, Skipped, Thread};
use crate::context::{ChangeKind, Happening, Policy, Record, Segment, Spending, Tokens};

const LARGEST_ITEMS: usize = 10;

#[derive(Debug, Serialize)]
pub struct Report {
    pub format: Format,
    pub path: String,
    pub title: String,
    pub models: Vec<String>,
    pub turns: usize,
    /// The main thread, its summaries included.
    #[serde(flatten)]
    pub main: Figures,
    /// Steps whose usage the file doesn't have. They add nothing to the totals.
    pub steps_without_usage: usize,
    /// Steps by a model whose prices aren't known. They add nothing to the cost.
    pub steps_without_price: usize,
    /// The size of what the model wrote. Some versions of Claude Code record far less as its output.
    pub estimated_output_tokens: u64,
    /// The part of the main thread's usage that wrote summaries.
    pub summaries: Bill,
    pub subagents: Vec<SubagentFigures>,
    /// Usage that only the file's running total accounts for.
    pub unlisted: Bill,
    /// The main thread, the subagents and the unlisted usage.
    pub total: Bill,
    pub segments: Vec<Share>,
    pub tools: Vec<Share>,
    pub largest: Vec<Large>,
    pub truncated: Vec<Truncated>,
    pub rereads: Vec<Reread>,
    pub cache_misses: Vec<CacheMiss>,
    pub what_if: Option<WhatIf>,
    pub skipped: Skipped,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Bill {
    /// Cached tokens included.
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    /// In US dollars, at today's list prices for an imported session.
    pub cost: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    pub steps: usize,
    pub peak_tokens: Tokens,
    pub compactions: usize,
    #[serde(flatten)]
    pub bill: Bill,
}

#[derive(Debug, Serialize)]
pub struct SubagentFigures {
    pub role: String,
    pub task: String,
    #[serde(flatten)]
    pub figures: Figures,
}

/// What a segment or a tool took.
#[derive(Debug, Serialize)]
pub struct Share {
    pub name: String,
    /// A tool's calls, or a segment's items.
    pub count: usize,
    /// Their size, each counted once.
    pub tokens: u64,
    /// Their size in every request that held them.
    pub sent_tokens: u64,
    pub cost: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Large {
    pub id: u32,
    pub label: String,
    pub tokens: Tokens,
    pub requests: u32,
    pub sent_tokens: u64,
    pub cost: Option<f64>,
}

impl From<Spending> for Bill {
    fn from(spent: Spending) -> Self {
        Self { input_tokens: spent.input, cached_tokens: spent.cached, output_tokens: spent.output, cost: spent.cost }
    }
}

impl Figures {
    pub fn of(thread: &Thread) -> Self {
        let history = &thread.history;
        let compacts = |event: &&Happening| matches!(event, Happening::Changed(c) if c.kind == ChangeKind::Compact);
        Self {
            steps: history.timeline.len(),
            peak_tokens: thread.peak(),
            compactions: history.log.iter().filter(compacts).count(),
            bill: thread.spent().into(),
        }
    }
}

impl Report {
    /// `policy` is what the what-if applies.
    pub fn new(session: &Inspected, policy: &Policy) -> Self {
        let (main, history) = (&session.main, &session.main.history);
        let mut total = main.spent();
        total.add(&session.unlisted);
        session.subagents.iter().for_each(|subagent| total.add(&subagent.thread.spent()));
        let mut models: Vec<String> = Vec::new();
        for (name, _) in main.ledger.models.iter().filter(|(name, _)| !name.is_empty()) {
            models.extend((!models.contains(name)).then(|| name.clone()));
        }
        let subagents = session.subagents.iter().map(|subagent| SubagentFigures {
            role: subagent.role.clone(),
            task: subagent.task.clone(),
            figures: Figures::of(&subagent.thread),
        });
        let written = main.records.iter().filter(|record| matches!(record, Record::Reply(_))).flat_map(Record::items);
        let cache_misses = waste::cache_misses(main);
        Self {
            format: session.format,
            path: session.path.display().to_string(),
            title: main.title(),
            models,
            turns: history.all().filter(|slot| slot.starts_turn()).count(),
            main: Figures::of(main),
            steps_without_usage: history.timeline.iter().filter(|moment| moment.usage.input == 0).count(),
            steps_without_price: main.ledger.prices.iter().filter(|prices| prices.is_none()).count(),
            estimated_output_tokens: written.map(|item| u64::from(history.get(item.id).map_or(0, |s| s.size))).sum(),
            summaries: main.summaries.into(),
            subagents: subagents.collect(),
            unlisted: session.unlisted.into(),
            total: total.into(),
            segments: segments(main),
            tools: tools(main),
            largest: largest(main),
            truncated: waste::truncated(history),
            rereads: waste::rereads(history),
            what_if: (!history.timeline.is_empty()).then(|| what_if::replay(main, policy, &cache_misses)),
            cache_misses,
            skipped: session.skipped.clone(),
        }
    }
}

fn share(thread: &Thread, name: &str, (count, tokens, charge): (usize, u64, Charge)) -> Share {
    let cost = thread.ledger.steps.cost.map(|_| charge.cost);
    Share { name: name.into(), count, tokens, sent_tokens: charge.sent.round() as u64, cost }
}

fn segments(thread: &Thread) -> Vec<Share> {
    let mut sums = thread.ledger.segments.map(|charge| (0, 0, charge));
    for slot in thread.history.all() {
        let segment = if slot.mark.pinned { Segment::Pinned } else { Segment::of(&slot.item.body) };
        let (count, tokens, _) = &mut sums[segment as usize];
        (*count, *tokens) = (*count + 1, *tokens + u64::from(slot.size));
    }
    Segment::ALL.iter().zip(sums).map(|(segment, sum)| share(thread, segment.name(), sum)).collect()
}

/// A tool's share is its calls and their results.
fn tools(thread: &Thread) -> Vec<Share> {
    let mut sums: BTreeMap<&str, (usize, u64, Charge)> = BTreeMap::new();
    for slot in thread.history.all() {
        if let Some(call) = thread.history.call(slot.id()) {
            let (count, tokens, charge) = sums.entry(&call.name).or_default();
            *count += usize::from(Segment::of(&slot.item.body) == Segment::Calls);
            *tokens += u64::from(slot.size);
            charge.add(thread.ledger.item(slot.id()));
        }
    }
    let mut shares: Vec<Share> = sums.into_iter().map(|(name, sum)| share(thread, name, sum)).collect();
    shares.sort_by_key(|share| std::cmp::Reverse((share.sent_tokens, share.tokens)));
    shares
}

fn largest(thread: &Thread) -> Vec<Large> {
    let mut slots: Vec<_> = thread.history.all().collect();
    slots.sort_by_key(|slot| std::cmp::Reverse(slot.size));
    let large = slots.into_iter().take(LARGEST_ITEMS).map(|slot| {
        let charge = thread.ledger.item(slot.id());
        Large {
            id: slot.id().0,
            label: thread.history.label(slot.id()),
            tokens: slot.size,
            requests: charge.requests,
            sent_tokens: charge.sent.round() as u64,
            cost: thread.ledger.steps.cost.map(|_| charge.cost),
        }
    });
    large.collect()
}
