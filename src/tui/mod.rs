//! The tui module.

pub mod composer;
pub mod keymap;
pub mod pager;
pub mod picker;
pub mod terminal;
#[cfg(test)]
mod testing;
pub mod text;
pub mod theme;

/// Asks for a redraw, from any thread.
pub type Waker = std::sync::Arc<dyn Fn() + Send + Sync>;
