//! Routes keys and the mouse: to a question, then the top overlay, then the focused pane, then the global actions.

use std::time::{Duration, Instant};

use crossterm::event::{Event, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::{App, Focus};
use crate::agent::Command;
use crate::tools::{Answer, Mode};
use crate::tui::Exit;
use crate::tui::composer::Outcome;
use crate::tui::conversation::Source;
use crate::tui::keymap::{self, Action, Scope};
use crate::tui::overlay::{Asking, Prompt, Response};
use crate::tui::screen::Input;

/// A question waits this long after the user's last key, which may have emptied their draft for a moment.
const PAUSE: Duration = Duration::from_millis(800);

fn concerns_a_question(input: &Input) -> bool {
    use Action::*;
    matches!(input, Input::Action(AllowOnce | AllowAlways | Deny | DenyWithReason | Up | Down | Top | Bottom | Help))
}

impl App {
    /// A question never takes the keys from someone who is writing, however long they stop to think:
    /// the next letter of their sentence might be the one that approves.
    pub(super) fn is_being_asked(&self) -> bool {
        let typed = self.last_typed.is_some_and(|typed| typed.elapsed() < PAUSE);
        let busy = match self.overlays.last() {
            Some(overlay) => typed || overlay.scope().is_none_or(Scope::takes_text),
            None => !self.answering && (typed || (self.focus == Focus::Composer && !self.composer.is_empty())),
        };
        self.approvals.front().is_some_and(Asking::has_been_seen) && !busy
    }

    /// `None` when an overlay wants raw keys.
    pub(super) fn scope(&self) -> Option<Scope> {
        match self.overlays.last() {
            _ if self.is_being_asked() => Some(Scope::Approval),
            Some(overlay) => overlay.scope(),
            None => Some(self.focus.scope()),
        }
    }

    pub(super) fn terminal_event(&mut self, event: Event) {
        self.catch_up();
        self.tidy();
        let mut scope = self.scope();
        let character = event.as_key_press_event().filter(|key| keymap::typed(*key).is_some());
        let input = match (event, scope) {
            (event @ (Event::FocusGained | Event::FocusLost), _) => {
                return self.terminal_focused = event == Event::FocusGained;
            }
            (Event::Key(key), None) => Some(Input::Key(key)),
            (event, _) => self.screen.look.translate(event, scope.unwrap_or(Scope::Global)),
        };
        let Some(mut input) = input else { return };
        // Text that is no answer starts a draft, which keeps the rest of the sentence from the question.
        let is_text = matches!(input, Input::Paste(_)) || (character.is_some() && !concerns_a_question(&input));
        if scope == Some(Scope::Approval) && self.overlays.is_empty() && is_text {
            (scope, self.focus, self.answering) = (Some(Scope::Composer), Focus::Composer, false);
            input = character.map_or(input, Input::Key);
        }
        if scope != Some(Scope::Approval) && !matches!(input, Input::Mouse(_)) {
            self.last_typed = (!matches!(input, Input::Action(Action::Submit))).then(Instant::now);
        }
        // A long toast covers the draft.
        self.toast.take_if(|_| scope == Some(Scope::Composer) && matches!(input, Input::Key(_) | Input::Paste(_)));
        let handled = match scope {
            Some(Scope::Approval) => self.answer(&input),
            _ if !self.overlays.is_empty() => self.overlay_input(input.clone()),
            _ => self.pane_input(input.clone()),
        };
        if let (Input::Action(action), false) = (input, handled) {
            self.global(action);
        }
    }

    fn answer(&mut self, input: &Input) -> bool {
        let Some(asking) = self.approvals.front_mut() else { return false };
        let answer = match input {
            Input::Action(Action::AllowOnce) => Answer::Once,
            Input::Action(Action::AllowAlways) if asking.can_be_always() => Answer::Always,
            Input::Action(Action::Deny) => Answer::Deny(String::new()),
            Input::Action(Action::DenyWithReason) => {
                self.open(Prompt::new("Why not? The model is told", "", |app, reason| {
                    app.approvals
                        .pop_front()
                        .into_iter()
                        .for_each(|asking| asking.answer(Answer::Deny(reason.clone())));
                }));
                return true;
            }
            input => return asking.scroll(input),
        };
        self.approvals.pop_front().into_iter().for_each(|asking| asking.answer(answer.clone()));
        true
    }

    fn overlay_input(&mut self, input: Input) -> bool {
        let Some(mut overlay) = self.overlays.pop() else { return false };
        let (place, cancels) = (self.overlays.len(), matches!(input, Input::Action(Action::Cancel)));
        let response = match overlay.input(input, self) {
            Response::Ignored if cancels => Response::Close,
            response => response,
        };
        if response != Response::Close {
            self.overlays.insert(place.min(self.overlays.len()), overlay);
        }
        response != Response::Ignored
    }

    pub(super) fn pane_input(&mut self, input: Input) -> bool {
        let outcome = match (input, self.focus) {
            (Input::Mouse(mouse), Focus::Composer) => match self.composer.mouse(mouse) {
                Outcome::Ignored => return self.mouse(mouse),
                outcome => outcome,
            },
            (Input::Mouse(mouse), _) => return self.mouse(mouse),
            (Input::Paste(text), _) => {
                self.focus = Focus::Composer;
                self.composer.paste(&text);
                Outcome::Handled
            }
            (Input::Key(key), Focus::Composer) => self.composer.key(key),
            (Input::Action(action), Focus::Composer) => match self.composer.action(action) {
                Outcome::Ignored => return self.composer_action(action),
                outcome => outcome,
            },
            (Input::Action(action), _) => return self.pane_action(action),
            (Input::Key(_), _) => Outcome::Ignored,
        };
        if let Outcome::Submit(text) = outcome {
            self.submit(text);
        }
        true
    }

    pub(super) fn composer_action(&mut self, action: Action) -> bool {
        match action {
            Action::ExternalEditor => {
                self.edit_text(&self.composer.text()).into_iter().for_each(|text| self.composer.set_text(&text))
            }
            Action::EditQueued => self.send(Command::Unqueue),
            Action::DeleteForward if self.composer.is_empty() => self.quit_if_confirmed(),
            Action::PageUp | Action::PageDown => {
                let (view, theme) = self.view_mut();
                view.conversation.action(action, Source { state: &view.state, theme });
            }
            _ => return false,
        }
        true
    }

    fn quit_if_confirmed(&mut self) {
        if self.confirmed("Press it again to quit.") {
            self.exit = Some(Exit::Quit);
        }
    }

    pub(super) fn is_working(&self) -> bool {
        self.main.state.is_busy() || self.subagents.running() > 0 || self.main.state.outputs.contains_key(&None)
    }

    pub(super) fn global(&mut self, action: Action) {
        match action {
            Action::Quit => self.exit = Some(Exit::Quit),
            Action::Interrupt if self.viewing.is_some() => (self.viewing, self.focus) = (None, Focus::Subagents),
            Action::Interrupt if self.is_working() => self.agent.send(Command::Interrupt),
            Action::Interrupt => self.main.conversation.follow(),
            Action::Cancel if self.approvals.is_empty() && !(self.composer.is_empty() && self.images.is_empty()) => {
                self.composer.set_text("");
                self.images.clear();
            }
            Action::Cancel if self.viewing.is_some() && self.approvals.is_empty() => self.send(Command::Interrupt),
            Action::Cancel if self.is_working() => self.agent.send(Command::Interrupt),
            Action::Cancel => self.quit_if_confirmed(),
            Action::Suspend => self.screen.terminal.suspend().unwrap_or_else(|error| self.warn(error.to_string())),
            Action::Redraw => self.screen.terminal.redraw(),
            Action::Help => self.help(),
            Action::CycleMode => self.set_mode(match self.shared.workspace.mode() {
                // Cycling never passes through `full`, where a running turn would act unsandboxed.
                Mode::Auto => Mode::ReadOnly,
                Mode::ReadOnly => Mode::Ask,
                Mode::Ask | Mode::Full => Mode::Auto,
            }),
            _ if !self.overlays.is_empty() => {}
            Action::Palette => self.palette(),
            Action::NextPane if !self.approvals.is_empty() => self.answering = true,
            Action::ShowSubagents if self.main.state.replica.subagents.is_empty() => {
                self.say("There are no subagents yet. /explore starts one.")
            }
            Action::ShowSubagents if self.focus == Focus::Subagents => self.focus = Focus::Composer,
            Action::ShowSubagents => (self.viewing, self.focus) = (None, Focus::Subagents),
            Action::NextPane | Action::PreviousPane => {
                let mut order = vec![Focus::Composer, Focus::Conversation, Focus::Context];
                order.extend(self.has_subagents().then_some(Focus::Subagents));
                let here = order.iter().position(|focus| *focus == self.focus).unwrap_or(0);
                self.focus = order[(here + if action == Action::NextPane { 1 } else { order.len() - 1 }) % order.len()];
            }
            Action::Zoom => self.arrangement.zoomed ^= true,
            Action::ToggleContext => {
                let opens = self.focus != Focus::Context;
                (self.arrangement.side_hidden, self.focus) =
                    (!opens, if opens { Focus::Context } else { Focus::Composer });
            }
            _ => {}
        }
    }

    pub(super) fn set_mode(&mut self, mode: Mode) {
        self.shared.workspace.set_mode(mode);
        self.say(format!("Mode: {mode}. {}", super::menus::mode_detail(mode)));
    }

    fn mouse(&mut self, mouse: MouseEvent) -> bool {
        let at = Position::new(mouse.column, mouse.row);
        let pane = self.places.panes.iter().find(|(area, _)| area.contains(at)).map(|(_, pane)| *pane);
        match mouse.kind {
            MouseEventKind::Up(_) => self.arrangement.dragging = false,
            MouseEventKind::Drag(_) if self.arrangement.dragging => {
                self.arrangement.side_width = Some(self.places.screen.width.saturating_sub(at.x));
            }
            MouseEventKind::Down(MouseButton::Left) if self.places.divider.contains(at) => {
                self.arrangement.dragging = true
            }
            MouseEventKind::Down(MouseButton::Left) => {
                let gauge = self.places.gauge.iter().find(|(area, _)| area.contains(at));
                if let Some(segment) = gauge.map(|(area, drawn)| drawn.segment_at(at.x - area.x)) {
                    let context = &mut self.view_mut().0.context;
                    context.filter_segment(segment.filter(|segment| context.segment != Some(*segment)));
                    self.focus = Focus::Context;
                } else if let Some((_, tab)) = self.places.tabs.iter().find(|(area, _)| area.contains(at)) {
                    self.focus = *tab;
                } else if let Some(pane) = pane {
                    self.click(pane, at.y);
                }
            }
            MouseEventKind::ScrollUp | MouseEventKind::ScrollDown => {
                let up = mouse.kind == MouseEventKind::ScrollUp;
                let action = if up { Action::Up } else { Action::Down };
                if pane == Some(Focus::Subagents) {
                    return self.subagents.action(action, &self.main.state.replica);
                }
                let (view, theme) = self.view_mut();
                match pane {
                    Some(Focus::Context) => view.context.wheel(up),
                    _ => view.conversation.wheel(up, Source { state: &view.state, theme }),
                }
            }
            _ => {}
        }
        true
    }

    fn click(&mut self, pane: Focus, y: u16) {
        let had_focus = std::mem::replace(&mut self.focus, pane) == pane;
        let again = match pane {
            Focus::Composer => false,
            Focus::Context => self.view_mut().0.context.click(y),
            Focus::Subagents => self.subagents.click(y, &self.main.state.replica),
            Focus::Conversation => {
                let (view, theme) = self.view_mut();
                view.conversation.click(y, Source { state: &view.state, theme });
                false
            }
        };
        if again && had_focus {
            self.pane_action(Action::Open);
        }
    }
}
