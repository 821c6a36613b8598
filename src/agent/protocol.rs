//! What a client can ask of an agent, and what it hears back.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::context::{Curation, ItemId, Record, Stretch, Summary, UserMessage};
use crate::provider::{Choice, Progress};
use crate::session::{Replica, Session};
use crate::tools::{Answer, Question};

pub enum Command {
    /// Starts a turn or, during one, reaches the model at its next step.
    Say(UserMessage),
    /// Sends the window again, after a turn that failed or was stopped.
    Retry,
    /// Takes back the messages that the model hasn't seen yet.
    Unqueue,
    /// Stops the turn and every subagent.
    Interrupt,
    Curate(Curation),
    /// Drafts a summary for review: of all but the latest work, or of everything up to an item.
    Compact {
        through: Option<ItemId>,
        focus: String,
    },
    Draft(DraftCommand),
    Explore(String),
    ToSubagent(u32, Box<Command>),
    /// Runs the user's own command, and shows the model its output if `share`.
    Shell {
        command: String,
        share: bool,
    },
    Use(Choice),
    /// Asks the server which models it has.
    ListModels,
    /// Asks for a diff of the files changed in the latest turn, or in the whole session.
    Diff {
        whole_session: bool,
    },
    /// Asks what going back to before this message would do to the files.
    PreviewRewind(ItemId),
    Rewind {
        to: ItemId,
        conversation: bool,
        files: bool,
    },
    UndoRewind,
    /// Leaves this session for another. Refused during a turn.
    Open(Box<Session>),
    Quit,
}

pub enum DraftCommand {
    /// The user is reviewing, so the draft must not apply by itself.
    Hold,
    /// The user left the review undecided, with the text as they had edited it.
    Release(String),
    Accept(String),
    Reject,
    Redraft {
        hint: String,
        by_server: bool,
    },
}

pub enum Event {
    /// The session as it stands. Every `Recorded` that follows applies to it.
    Opened(Box<Replica>),
    /// A record, and where the journal stores it.
    Recorded(Arc<Record>, u64),
    Activity(Activity),
    /// Part of the reply that is arriving.
    Streamed(Progress),
    /// The latest lines of a running call or, without an id, of the user's own or the verify command.
    Output(Option<ItemId>, String),
    /// The user's own command ended. Its output follows as a record.
    ShellEnded,
    /// The messages now waiting for the next step.
    Queued(Vec<String>),
    /// Messages that never reached the model, or were rewound, for the user to edit.
    Returned(Vec<UserMessage>),
    Draft(DraftEvent),
    Asked(Approval),
    /// A command did nothing, for this reason.
    Refused(String),
    /// The model is changing to this one.
    Using(Box<crate::provider::Endpoint>),
    Models(Vec<String>),
    /// A file that the model read has changed on disk.
    Stale(PathBuf),
    Diff {
        title: String,
        diff: String,
    },
    RewindPreview {
        to: ItemId,
        diff: String,
        conflicts: Vec<PathBuf>,
    },
    Subagent(u32, Box<Event>),
    Ended(Outcome),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activity {
    #[default]
    Idle,
    Asking,
    Running,
    Checkpointing,
    Verifying,
    /// The window is full, and the summary isn't ready.
    AwaitingSummary,
    /// The window is full, and the summary needs the user's answer.
    AwaitingReview,
}

pub enum DraftEvent {
    /// `requested` says that the user asked for it. `record` is the part that code writes.
    Started {
        stretch: Stretch,
        record: String,
        requested: bool,
    },
    Streamed(Progress),
    Ready(Summary),
    /// It was applied, rejected or abandoned.
    Closed,
}

/// A question for the user. Dropping it answers that nobody is there.
pub struct Approval {
    pub question: Question,
    pub reply: oneshot::Sender<Answer>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// With the final answer.
    Finished(String),
    Interrupted,
    /// A limit on cost or steps was reached.
    Stopped(String),
    Failed(String),
}
