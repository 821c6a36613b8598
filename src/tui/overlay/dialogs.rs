//! The two general dialogs: a menu to choose from and a prompt to type in.

use std::rc::Rc;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use super::{Overlay, Response};
use crate::tui::app::App;
use crate::tui::chrome::dialog;
use crate::tui::composer::Editor;
use crate::tui::keymap::{Action, Scope};
use crate::tui::picker::{Outcome, Picker, Row};
use crate::tui::screen::Input;

type Handler<T> = Rc<dyn Fn(&mut App, T)>;
type Trial<T> = fn(&mut App, Option<&T>);
type Previewer<T> = Box<dyn Fn(&T) -> String>;

pub struct Menu<T> {
    title: String,
    picker: Picker<T>,
    /// What each outcome does, with its action and its label in the hints. Each closes the menu.
    handlers: Vec<(Action, &'static str, Handler<T>)>,
    preview: Option<Previewer<T>>,
    trial: Option<Trial<T>>,
}

impl<T: Clone> Menu<T> {
    pub fn new(
        title: impl Into<String>,
        rows: Vec<Row<T>>,
        verb: &'static str,
        open: impl Fn(&mut App, T) + 'static,
    ) -> Self {
        let menu =
            Self { title: title.into(), picker: Picker::new(rows), handlers: Vec::new(), preview: None, trial: None };
        menu.on(Action::Open, verb, open)
    }

    pub fn on(mut self, action: Action, label: &'static str, handler: impl Fn(&mut App, T) + 'static) -> Self {
        self.handlers.push((action, label, Rc::new(handler)));
        self
    }

    pub fn at(mut self, test: impl Fn(&T) -> bool) -> Self {
        self.picker.select(test);
        self
    }

    pub fn previewing(mut self, preview: impl Fn(&T) -> String + 'static) -> Self {
        self.preview = Some(Box::new(preview));
        self.refresh_preview();
        self
    }

    /// `trial` puts the row under the cursor into effect, and gets `None` if the menu closes without a choice.
    pub fn trying(self, trial: Trial<T>) -> Self {
        Self { trial: Some(trial), ..self }
    }

    fn refresh_preview(&mut self) {
        if let Some(preview) = &self.preview {
            self.picker.set_preview(self.picker.selected().map(preview).unwrap_or_default());
        }
    }
}

impl<T> Picker<T> {
    pub fn input(&mut self, input: Input) -> Outcome {
        match input {
            Input::Action(action) => self.action(action),
            Input::Key(key) => self.key(key),
            Input::Mouse(mouse) => self.mouse(mouse),
            Input::Paste(text) => {
                self.paste(&text);
                Outcome::Handled
            }
        }
    }
}

impl Editor {
    /// Whether the input was for an editor.
    pub fn input(&mut self, input: Input) -> bool {
        match input {
            Input::Action(action) => self.action(action),
            Input::Key(key) => self.key(key),
            Input::Mouse(_) => false,
            Input::Paste(text) => {
                self.paste(&text);
                true
            }
        }
    }
}

impl<T: Clone> Overlay for Menu<T> {
    fn scope(&self) -> Option<Scope> {
        Some(Scope::Picker)
    }

    fn hints(&self) -> Vec<(Action, &'static str)> {
        self.handlers.iter().map(|(action, label, _)| (*action, *label)).chain([(Action::Close, "")]).collect()
    }

    fn input(&mut self, input: Input, app: &mut App) -> Response {
        let outcome =
            if matches!(input, Input::Action(Action::Cancel)) { Outcome::Close } else { self.picker.input(input) };
        if let Some(trial) = self.trial {
            trial(app, self.picker.selected().filter(|_| outcome != Outcome::Close));
        }
        let action = match outcome {
            Outcome::Ignored => return Response::Ignored,
            Outcome::Close => return Response::Close,
            Outcome::Handled => {
                self.refresh_preview();
                return Response::Handled;
            }
            Outcome::Open => Action::Open,
            Outcome::Rename => Action::Rename,
            Outcome::Delete => Action::Delete,
        };
        let handler = self.handlers.iter().find(|(handled, ..)| *handled == action);
        let (Some((.., handler)), Some(value)) = (handler, self.picker.selected()) else { return Response::Handled };
        handler(app, value.clone());
        Response::Close
    }

    fn draw(&mut self, area: Rect, buf: &mut Buffer, app: &App) -> Option<Position> {
        let (width, height) = if self.preview.is_some() { (150, 40) } else { (84, self.picker.height().min(20)) };
        self.picker.draw(dialog(area, buf, app.theme(), &self.title, width, height), buf, app.theme());
        self.picker.cursor()
    }
}

pub struct Prompt {
    title: String,
    editor: Editor,
    done: Handler<String>,
}

impl Prompt {
    pub fn new(title: impl Into<String>, text: &str, done: impl Fn(&mut App, String) + 'static) -> Self {
        Self { title: title.into(), editor: Editor::single_line(text), done: Rc::new(done) }
    }
}

impl Overlay for Prompt {
    fn scope(&self) -> Option<Scope> {
        Some(Scope::Dialog)
    }

    fn hints(&self) -> Vec<(Action, &'static str)> {
        vec![(Action::Open, "done"), (Action::Close, "cancel")]
    }

    fn input(&mut self, input: Input, app: &mut App) -> Response {
        match input {
            Input::Action(Action::Close) => Response::Close,
            Input::Action(Action::Open) => {
                (self.done)(app, self.editor.text());
                Response::Close
            }
            input => {
                if self.editor.input(input) {
                    Response::Handled
                } else {
                    Response::Ignored
                }
            }
        }
    }

    fn draw(&mut self, area: Rect, buf: &mut Buffer, app: &App) -> Option<Position> {
        self.editor.draw(dialog(area, buf, app.theme(), &self.title, 64, 1), buf, app.theme());
        self.editor.cursor()
    }
}
