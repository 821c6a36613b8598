//! Checkpoints around each turn that may write, and the diffs and rewinds that they make possible.

use super::{Activity, Agent, Event, Halt, blocking};
use crate::checkpoint::{Checkpoints, Rewind};
use crate::context::{Body, Curation, Edit, Effect, ItemId, Record, Slot, Tone, plural};

type Span = (String, Option<String>);

#[derive(Default)]
pub(super) struct Rewinds {
    /// What the user was shown, so that exactly that is applied.
    previewed: Option<(ItemId, Rewind)>,
    last: Option<Undoable>,
    warmed: bool,
}

struct Undoable {
    files: Option<Span>,
    conversation: Option<ItemId>,
}

impl Agent {
    fn checkpoints(&self) -> Checkpoints {
        self.shared.checkpoints.clone()
    }

    /// The first checkpoint of a large project is slow, so one is taken while the model is still reading.
    pub(super) fn warm_checkpoints(&mut self) {
        if self.role.is_none() && self.shared.attended && !std::mem::replace(&mut self.rewinds.warmed, true) {
            let checkpoints = self.checkpoints();
            tokio::task::spawn_blocking(move || checkpoints.take());
        }
    }

    /// A subagent's changes fall inside its parent's checkpoint.
    pub(super) async fn open_checkpoint(&mut self) -> Result<(), Halt> {
        self.current().unverified = true;
        if self.role.is_some() || self.current().checkpointed {
            return Ok(());
        }
        self.emit(Event::Activity(Activity::Checkpointing));
        let checkpoints = self.checkpoints();
        let taken = self.attend(blocking(move || checkpoints.take())).await?;
        self.current().checkpointed = true;
        let turn = self.current().start;
        match taken {
            Ok(id) => self.record(Record::Checkpoint { turn, after: false, id }),
            Err(error) => self.warn_once(format!("Files can't be rewound here: {error:#}")),
        }
        Ok(())
    }

    pub(super) async fn close_checkpoint(&mut self) {
        let (turn, checkpoints) = (self.current().start, self.checkpoints());
        let open = self.history().checkpoints.last().is_some_and(|last| last.turn == turn && last.after.is_none());
        if open
            && self.subagents.is_empty()
            && let Ok(id) = blocking(move || checkpoints.take()).await
        {
            self.record(Record::Checkpoint { turn, after: true, id });
        }
    }

    /// Whether this turn has changed any file. Without a checkpoint, it may have.
    pub(super) async fn files_changed(&mut self) -> Result<bool, Halt> {
        let (turn, checkpoints) = (self.current().start, self.checkpoints());
        let Some(open) = self.history().checkpoints.last().filter(|last| last.turn == turn).cloned() else {
            return Ok(true);
        };
        let diff = self.attend(blocking(move || checkpoints.diff(&open.before, None))).await?;
        Ok(!diff.is_ok_and(|diff| diff.is_empty()))
    }

    pub(super) fn show_diff(&mut self, whole_session: bool) {
        let all = &self.history().checkpoints;
        let title =
            if whole_session { "Changes in this session" } else { "Changes in the latest turn that wrote" }.to_owned();
        let Some(from) = if whole_session { all.first() } else { all.last() }.cloned() else {
            let edits = self.history().all().filter(|slot| !slot.mark.gone).flat_map(Slot::effects);
            let diff =
                edits.filter_map(|effect| if let Effect::Changed { diff, .. } = effect { Some(&**diff) } else { None });
            return self.emit(Event::Diff { title, diff: diff.collect() });
        };
        let (checkpoints, to) = (self.checkpoints(), from.after.filter(|_| !whole_session));
        self.later(blocking(move || checkpoints.diff(&from.before, to.as_deref())), |agent, diff| {
            agent.emit(
                diff.map_or_else(|error| Event::Refused(format!("{error:#}")), |diff| Event::Diff { title, diff }),
            );
        });
    }

    pub(super) fn preview_rewind(&mut self, to: ItemId) {
        let since = self.history().checkpoints.iter().filter(|checkpoint| checkpoint.turn >= to);
        let spans: Vec<Span> = since.map(|checkpoint| (checkpoint.before.clone(), checkpoint.after.clone())).collect();
        self.rewinds.previewed = None;
        if spans.is_empty() {
            return self.emit(Event::RewindPreview { to, diff: String::new(), conflicts: Vec::new() });
        }
        let checkpoints = self.checkpoints();
        self.later(blocking(move || checkpoints.plan_rewind(&spans)), move |agent, plan| match plan {
            Ok(plan) => {
                agent.emit(Event::RewindPreview { to, diff: plan.diff.clone(), conflicts: plan.conflicts.clone() });
                agent.rewinds.previewed = Some((to, plan));
            }
            Err(error) => {
                agent.emit(Event::Refused(format!("Files can't be rewound: {error:#}")));
                agent.emit(Event::RewindPreview { to, diff: String::new(), conflicts: Vec::new() });
            }
        });
    }

    pub(super) fn rewind(&mut self, to: ItemId, conversation: bool, files: bool) {
        let plan = self.rewinds.previewed.take().filter(|(previewed, _)| files && *previewed == to);
        let files = match plan.map(|(_, plan)| self.restore_files(&plan)).transpose() {
            Ok(span) => span,
            Err(error) => return self.emit(Event::Refused(format!("Nothing was rewound: {error:#}"))),
        };
        if let Some(Body::User(message)) = self.history().get(to).map(|slot| &slot.item.body).filter(|_| conversation) {
            self.emit(Event::Returned(vec![message.clone()]));
            self.close_draft();
            self.curate(Curation::Rewind(to));
            self.toolbox.take_changes();
        } else if files.is_some() {
            self.notes.push(format!("The user put the files back as they were before their message {to}."));
        }
        self.rewinds.last = Some(Undoable { files, conversation: conversation.then_some(to) });
    }

    /// Runs on the agent's own thread, so that no turn can start on half-restored files.
    fn restore_files(&mut self, plan: &Rewind) -> anyhow::Result<Span> {
        let (before, after) = self.shared.checkpoints.apply(plan)?;
        let kept = match plan.conflicts.len() {
            0 => String::new(),
            count => format!(", except {} that you edited since", plural(count, "file")),
        };
        self.remark(Tone::Info, format!("The files were put back{kept}. `/unrewind` reverses that."));
        Ok((before, Some(after)))
    }

    pub(super) fn undo_rewind(&mut self) {
        let Some(last) = self.rewinds.last.take() else {
            return self.emit(Event::Refused("There is no rewind to undo.".into()));
        };
        let plan = last.files.map(|span| self.shared.checkpoints.plan_rewind(&[span]));
        let files = match plan.map(|plan| self.restore_files(&plan?)).transpose() {
            Ok(span) => span,
            Err(error) => return self.emit(Event::Refused(format!("The rewind wasn't undone: {error:#}"))),
        };
        if let Some(to) = last.conversation {
            // Changes made since the rewind are undone with it.
            while self.history()[to].mark.gone
                && self.history().curate(&Curation::Undo, crate::tokenizer::count).is_ok()
            {
                self.change(crate::context::Change { by: crate::context::By::User, edit: Edit::Undo });
            }
        } else if files.is_some() {
            self.notes.push("The user reversed their last rewind of the files.".into());
        }
        self.rewinds.last = files.map(|span| Undoable { files: Some(span), conversation: None });
    }
}
