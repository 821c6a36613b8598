//! The subagents' panes: each with its task, state, gauge, current tool, time and cost.

use std::collections::BTreeMap;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::chrome::{dollars, duration, keep_in_view, moved, padded, spread};
use super::keymap::Action;
use super::theme::Theme;
use super::view::{State, View};
use super::{gauge, text};
use crate::agent::Outcome;
use crate::context::{Effect, Policy, Slot, Subagent, brief, first_line};
use crate::session::Replica;

const FULL_ROWS: u16 = 3;

#[derive(Default)]
pub struct Subagents {
    views: BTreeMap<u32, View>,
    /// Those started in this run that haven't ended.
    pub running: std::collections::BTreeSet<u32>,
    cursor: usize,
    top: usize,
    area: Rect,
    rows_each: u16,
}

impl Subagents {
    /// Its view, read from its journal if it ran before a resume.
    pub fn view(&mut self, number: u32, parent: &Replica) -> &mut View {
        let stored = || Replica::load(parent.store.subagent(number)).unwrap_or_default();
        self.views.entry(number).or_insert_with(|| View::new(stored()))
    }

    pub fn loaded(&self, number: u32) -> Option<&View> {
        self.views.get(&number)
    }

    /// Running ones first, then the latest.
    fn listed<'a>(&self, parent: &'a Replica) -> Vec<&'a Subagent> {
        let first_running = self.running.first().copied().unwrap_or(u32::MAX);
        let (current, past): (Vec<_>, Vec<_>) =
            parent.subagents.iter().partition(|subagent| subagent.number >= first_running);
        current.into_iter().chain(past.into_iter().rev()).collect()
    }

    pub fn selected(&self, parent: &Replica) -> Option<u32> {
        self.listed(parent).get(self.cursor).map(|subagent| subagent.number)
    }

    pub fn action(&mut self, action: Action, parent: &Replica) -> bool {
        moved(self.cursor, action, 5, parent.subagents.len()).map(|cursor| self.cursor = cursor).is_some()
    }

    /// Whether the click was on the one that already had the cursor.
    pub fn click(&mut self, y: u16, parent: &Replica) -> bool {
        let at = self.top + usize::from(y.saturating_sub(self.area.y) / self.rows_each.max(1));
        at < parent.subagents.len() && std::mem::replace(&mut self.cursor, at) == at
    }

    /// The rows that it would like: full panes while any runs, and then a line each.
    pub fn wanted_rows(&self, parent: &Replica) -> u16 {
        match self.running.first() {
            Some(first) => {
                parent.subagents.iter().filter(|subagent| subagent.number >= *first).count() as u16 * FULL_ROWS
            }
            None => parent.subagents.len().min(4) as u16,
        }
    }

    pub fn note(&self, parent: &Replica) -> String {
        let kept =
            |effect: &Effect| if let Effect::Delegated { kept_out, .. } = effect { u64::from(*kept_out) } else { 0 };
        match (self.running.len(), parent.all().flat_map(Slot::effects).map(kept).sum::<u64>()) {
            (0, 0) => String::new(),
            (0, kept) => format!("kept {} out", brief(kept)),
            (running, _) => format!("{running} running"),
        }
    }

    pub fn draw(
        &mut self,
        area: Rect,
        buf: &mut Buffer,
        parent: &Replica,
        policy: &Policy,
        theme: &Theme,
        focused: bool,
    ) {
        let listed = self.listed(parent);
        let wanted = if self.running.is_empty() { listed.len() as u16 } else { self.wanted_rows(parent) / FULL_ROWS };
        let rows_each = (area.height / wanted.max(1)).clamp(1, FULL_ROWS);
        (self.area, self.rows_each) = (area, rows_each);
        self.top = keep_in_view(self.top, if focused { self.cursor } else { 0 }, area.height / rows_each, listed.len());
        for (place, (at, subagent)) in (0..area.height / rows_each).zip(listed.into_iter().enumerate().skip(self.top)) {
            let running = self.running.contains(&subagent.number);
            let state = &self.view(subagent.number, parent).state;
            let pane = Pane { subagent, state, running, policy, theme, width: padded(area).width };
            for (row, line) in (place * rows_each..).zip(pane.lines(rows_each)) {
                text::put(buf, padded(area), row, &line);
            }
            if focused && at == self.cursor {
                buf.set_style(Rect { y: area.y + place * rows_each, height: 1, ..area }, theme.selection);
            }
        }
    }
}

struct Pane<'a> {
    subagent: &'a Subagent,
    state: &'a State,
    running: bool,
    policy: &'a Policy,
    theme: &'a Theme,
    width: u16,
}

impl Pane<'_> {
    fn lines(&self, rows: u16) -> Vec<Line<'static>> {
        let (state, theme) = (self.state, self.theme);
        let (sign, style, doing) = match &state.outcome {
            _ if self.running && !state.is_busy() => ("○ ", theme.dim, "waiting for its turn".into()),
            _ if self.running => {
                ("● ", theme.accent, state.retry.as_ref().map_or_else(|| state.doing(), |retry| retry.text.clone()))
            }
            Some(Outcome::Interrupted) => ("■ ", theme.warning, "stopped".into()),
            Some(Outcome::Failed(why) | Outcome::Stopped(why)) => ("✗ ", theme.error, why.clone()),
            _ => ("✓ ", theme.success, state.last_word()),
        };
        let task = |room: usize| Span::raw(text::fit(&first_line(&self.subagent.task, 200), room));
        let role = Span::styled(format!("{} ", self.subagent.role), theme.strong);
        let mut head = vec![Span::styled(sign, style), role, task(self.width.into())];
        let cost = state.replica.spent.cost.map(|cost| format!(" · {}", dollars(cost))).unwrap_or_default();
        let spent = Span::styled(format!("{}{cost}", duration(state.elapsed().as_secs())), theme.dim);
        let (gauge, limits) = (state.gauge(), self.policy.limits(&state.replica));
        let bar = |width: u16| {
            let mut spans = gauge::bar(&gauge, limits, width.saturating_sub(7).into(), theme);
            spans.push(format!(" {:>6}", gauge::figure(&gauge)).into());
            spans
        };
        let under = |spans: Vec<Span<'static>>| [vec![Span::raw("  ")], spans].concat();
        match rows {
            1 if self.width >= 60 => {
                let room = usize::from(self.width).saturating_sub(42) / 2;
                head[2] = task(room + 4);
                head.push(Span::styled(format!("  {doing}"), theme.dim));
                vec![spread(
                    head,
                    [bar(16), vec![Span::styled(format!(" {:>6}", spent.content), theme.dim)]].concat(),
                    self.width,
                )]
            }
            1 => vec![spread(head, bar(12), self.width)],
            2 => vec![
                spread(head, vec![spent], self.width),
                spread(under(vec![Span::styled(doing, theme.dim)]), bar(17), self.width),
            ],
            _ => vec![
                spread(head, vec![spent], self.width),
                Line::from(under(bar(self.width.saturating_sub(2)))),
                spread(under(vec![Span::styled(doing, theme.dim)]), Vec::new(), self.width),
            ],
        }
    }
}
