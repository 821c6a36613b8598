//! The tui module.

pub mod keymap;
pub mod text;
pub mod theme;

/// Asks for a redraw, from any thread.
pub type Waker = std::sync::Arc<dyn Fn() + Send + Sync>;
