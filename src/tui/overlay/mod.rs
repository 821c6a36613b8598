//! Layers over the workbench. They form a stack, and the top one gets the input.

mod approval;
mod dialogs;
mod reading;
mod review;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

pub use approval::Asking;
pub use dialogs::{Menu, Prompt};
pub use reading::{Reading, Timeline};
pub use review::{Draft, Review};

use super::app::App;
use super::keymap::{Action, Scope};
use super::screen::Input;

#[derive(Clone, Copy, PartialEq)]
pub enum Response {
    /// The workbench may still act on it, if it is a global action.
    Ignored,
    Handled,
    Close,
}

pub trait Overlay {
    /// `None` asks for raw keys.
    fn scope(&self) -> Option<Scope>;

    fn hints(&self) -> Vec<(Action, &'static str)>;

    fn input(&mut self, input: Input, app: &mut App) -> Response;

    /// Returns where the text cursor goes.
    fn draw(&mut self, area: Rect, buf: &mut Buffer, app: &App) -> Option<Position>;

    /// Whether it hides everything under it.
    fn covers(&self) -> bool {
        false
    }

    /// Whether what it was about has gone.
    fn has_lapsed(&self, _: &App) -> bool {
        false
    }
}
