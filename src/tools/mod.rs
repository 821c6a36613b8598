//! The tools that read, search and change files and run commands.
//!
//! A process has one [`Workspace`], which holds the mode, the rules, the sandbox and the jobs. Each
//! agent has a [`Toolbox`] on it, which runs calls and remembers what that agent has read.

mod args;
mod call;
mod change;
mod command;
mod edit;
mod jobs;
mod mask;
mod output;
mod patch;
mod paths;
mod policy;
mod read;
mod rules;
mod search;
mod seen;
mod shell;
#[cfg(test)]
mod tests;
mod toolbox;
mod workspace;

use crate::sandbox::lock;
pub use args::{canonical_name, may_write, specs};
pub use call::{Answer, Asker, CallContext, Detail, Question};
pub use change::{save, unified_diff};
pub use jobs::Job;
pub use output::bound;
pub use read::image_type;
pub use seen::FileChange;
pub use toolbox::Toolbox;
pub use workspace::{Mode, Settings, Setup, Workspace};

/// A failure is a sentence or two for the model.
type Outcome<T = crate::context::ToolResult> = Result<T, String>;
