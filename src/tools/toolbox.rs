//! Runs one agent's calls: parses each, gets it permitted, and does its work off the agent's thread.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use super::args::{Request, Shell};
use super::change::{self, Change};
use super::paths::Place;
use super::seen::{FileChange, Seen};
use super::{CallContext, Detail, Mode, Outcome, Workspace, edit, patch, read, search, shell};
use crate::context::{Call, Effect, ToolResult};
use crate::sandbox::Access;

#[derive(Clone)]
pub struct Toolbox {
    pub(super) workspace: Arc<Workspace>,
    pub(super) seen: Arc<Seen>,
    read_only: bool,
}

impl Toolbox {
    /// A `read_only` toolbox stays so whatever the workspace's mode.
    pub fn new(workspace: Arc<Workspace>, read_only: bool) -> Self {
        Self { workspace, seen: Arc::default(), read_only }
    }

    fn mode(&self) -> Mode {
        if self.read_only { Mode::ReadOnly } else { self.workspace.mode() }
    }

    pub async fn run(&self, call: &Call, context: CallContext) -> ToolResult {
        self.finish(self.dispatch(call, context).await)
    }

    /// Runs the user's own command, with no approval, no sandbox and no timeout.
    pub async fn run_for_user(&self, command: &str, context: CallContext) -> ToolResult {
        let shell = Shell { command: command.into(), timeout_seconds: Some(u64::MAX), ..Shell::default() };
        self.finish(shell::run(self.workspace.clone(), shell, Access::Everything, context).await)
    }

    /// Calls `on_stale` when a file that this agent has read changes, other than by its own edits.
    pub fn watch(&self, on_stale: impl Fn(PathBuf) + Send + Sync + 'static) {
        self.seen.watch(on_stale);
    }

    /// The files that have changed since this agent read them. Each change is reported once.
    pub fn take_changes(&self) -> Vec<FileChange> {
        self.seen.take_changes(|text| self.workspace.redact(text).into_owned())
    }

    fn finish(&self, outcome: Outcome) -> ToolResult {
        let mut result = outcome.unwrap_or_else(ToolResult::error);
        let diffs = result.effects.iter_mut().filter_map(|effect| match effect {
            Effect::Changed { diff, .. } => Some(diff),
            _ => None,
        });
        for text in diffs.chain([&mut result.text]) {
            if let Cow::Owned(redacted) = self.workspace.redact(text) {
                *text = redacted;
            }
        }
        result
    }

    async fn dispatch(&self, call: &Call, context: CallContext) -> Outcome {
        let workspace = &self.workspace;
        match Request::parse(call)? {
            Request::Read(args) => {
                let place = self.readable(&args.path, &context).await?;
                self.blocking(move |tools| read::run(tools, &place, &args, &context)).await
            }
            Request::Grep(args) => {
                let place = self.readable(args.path.as_deref().unwrap_or("."), &context).await?;
                self.blocking(move |tools| search::grep(&tools.workspace, &place, &args, &context)).await
            }
            Request::Glob(args) => self.blocking(move |tools| search::glob(&tools.workspace, &args, &context)).await,
            Request::Edit(args) => {
                let place = workspace.place(&args.path);
                self.change(vec![place.clone()], &context, move |_| edit::plan_edit(&place, &args)).await
            }
            Request::Write(args) => {
                let place = workspace.place(&args.path);
                self.change(vec![place.clone()], &context, move |seen| edit::plan_write(&place, &args, seen)).await
            }
            Request::Patch(text, folder) => {
                let sections = patch::parse(&text, &folder, workspace)?;
                let places = sections.iter().flat_map(patch::Section::places).collect();
                self.change(places, &context, move |seen| patch::plan(&sections, seen)).await
            }
            Request::Shell(args) => {
                if let Some(result) = workspace.jobs.builtin(&args.command, self.read_only) {
                    return result;
                }
                let mode = self.mode();
                let decide = move |tools: &Self| Ok((tools.workspace.command_approval(&args, mode)?, args));
                let ((access, approval), args) = self.blocking(decide).await?;
                if let Some(approval) = approval {
                    let folder = args.workdir.iter().map(|folder| format!("# in {folder}\n")).collect::<String>();
                    let detail = Detail::Command(folder + &args.command);
                    unless_interrupted(&context, workspace.approve(approval, detail, &context.ask)).await?;
                }
                shell::run(workspace.clone(), args, access, context).await
            }
        }
    }

    async fn readable(&self, path: &str, context: &CallContext) -> Outcome<Place> {
        let place = self.workspace.place(path);
        unless_interrupted(context, self.workspace.permit_read(&place, &context.ask)).await?;
        Ok(place)
    }

    /// `plan` runs again after a question, since the files may have changed while the user thought.
    async fn change(
        &self,
        places: Vec<Place>,
        context: &CallContext,
        plan: impl Fn(&Seen) -> Outcome<Vec<Change>> + Send + Sync + 'static,
    ) -> Outcome {
        let approval = self.workspace.edit_approval(&places, self.mode())?;
        // A failed match quotes the file, so changing one is also reading it.
        for place in &places {
            unless_interrupted(context, self.workspace.permit_read(place, &context.ask)).await?;
        }
        let plan = Arc::new(plan);
        if let Some(approval) = approval {
            let plan = plan.clone();
            let diff: String =
                self.blocking(move |tools| Ok(plan(&tools.seen)?.iter().map(Change::diff).collect())).await?;
            let detail = Detail::Diff(self.workspace.redact(&diff).into_owned());
            unless_interrupted(context, self.workspace.approve(approval, detail, &context.ask)).await?;
        }
        self.blocking(move |tools| {
            let _editing = super::lock(&tools.workspace.editing);
            change::commit(&plan(&tools.seen)?, &tools.seen)
        })
        .await
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&Self) -> Outcome<T> + Send + 'static) -> Outcome<T> {
        let tools = self.clone();
        tokio::task::spawn_blocking(move || work(&tools)).await.map_err(|error| format!("The tool failed: {error}"))?
    }
}

async fn unless_interrupted(context: &CallContext, step: impl Future<Output = Outcome<()>>) -> Outcome<()> {
    context.cancel.run_until_cancelled(step).await.unwrap_or_else(|| Err("Interrupted before it ran.".into()))
}
