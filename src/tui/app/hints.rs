//! Which keys the bottom line offers. The first that fit are shown, so each list starts with what matters most.

use super::{App, Focus};
use crate::tui::keymap::Action::{self, *};
use crate::tui::keymap::Scope;

type Hints = Vec<(Action, &'static str)>;

/// With the labels that the actions have themselves.
fn own(actions: &[Action]) -> Hints {
    actions.iter().map(|action| (*action, "")).collect()
}

fn when(condition: bool, action: Action, label: &'static str) -> Hints {
    Vec::from_iter(condition.then_some((action, label)))
}

impl App {
    pub(super) fn hints(&self) -> Hints {
        match (self.overlays.last(), self.focus) {
            _ if self.is_being_asked() => {
                let always = self.approvals.front().is_some_and(|asking| asking.can_be_always());
                let stop = vec![(Cancel, "stop the turn")];
                [own(&[AllowOnce]), when(always, AllowAlways, ""), own(&[Deny, DenyWithReason]), stop].concat()
            }
            (Some(overlay), _) if overlay.scope().is_none() => vec![(Open, "done"), (Close, "cancel")],
            (Some(overlay), _) => overlay.hints(),
            (_, Focus::Composer) => self.composer_hints(),
            (_, Focus::Conversation) => {
                own(&[Open, ToggleExpand, TogglePin, Search, Close, Help, Copy, Rewind, PreviousTurn, OpenInEditor])
            }
            (_, Focus::Context) => {
                let changes = [TogglePin, Prune, Restore, CompactHere, Undo, Open, Help, Close];
                [own(&changes), own(&[Select, Sort, FilterSegment, ShowRemoved, Timeline])].concat()
            }
            (_, Focus::Subagents) => {
                let chosen = self.subagents.selected(&self.main.state.replica);
                let runs = chosen.is_some_and(|number| self.subagents.is_running(number));
                [own(&[Open]), when(runs, Steer, ""), when(runs, Stop, ""), own(&[Zoom, Close])].concat()
            }
        }
    }

    fn composer_hints(&self) -> Hints {
        if self.composer.popup_is_open() {
            return vec![(Submit, "choose"), (NextPane, "complete"), (Down, "next"), (Interrupt, "close")];
        }
        let state = &self.view().state;
        let first = match self.viewing {
            Some(_) if state.is_busy() => vec![(Submit, "steer"), (Interrupt, "back"), (Cancel, "stop it")],
            Some(_) => vec![(Interrupt, "back")],
            None if state.is_busy() => vec![(Submit, "steer"), (Interrupt, "")],
            None => [own(&[Submit]), when(self.is_working(), Interrupt, "")].concat(),
        };
        [
            first,
            own(&[NormalMode, Insert]),
            when(!state.queued.is_empty(), EditQueued, ""),
            when(self.has_subagents() && self.subagents.running() > 0, ShowSubagents, ""),
            vec![(NextPane, if self.approvals.is_empty() { "" } else { "answer" })],
            own(&[ToggleContext, Palette]),
            when(!state.is_busy(), Help, ""),
            when(!state.is_busy(), CycleMode, ""),
            when(!state.is_busy(), Newline, ""),
        ]
        .concat()
    }

    /// What to do to reach a question that doesn't have the keys.
    pub(super) fn way_to_answer(&self) -> Option<String> {
        match self.overlays.last() {
            _ if self.is_being_asked() || self.approvals.front().is_some_and(|asking| !asking.has_been_seen()) => None,
            Some(_) => Some("waiting for you to finish above".into()),
            None => Some(format!("{} to answer", self.screen.look.key(Scope::Composer, NextPane))),
        }
    }
}
