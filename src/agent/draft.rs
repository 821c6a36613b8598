//! Drafts a summary in the background, and holds it until it is accepted, rejected or needed.

use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::summary::{Order, Seen, write};
use super::{Agent, DraftCommand, DraftEvent, Event};
use crate::context::{Body, By, ItemId, Review, Spending, Stretch, Summary, Tone};
use crate::extend::When;
use crate::tokenizer;

/// After this many failures, no more are tried until folding has made room.
const MOST_FAILURES: u32 = 2;

#[derive(Default)]
pub(super) struct Drafting {
    draft: Option<Draft>,
    serial: u32,
    failures: u32,
    /// The user turned an offer down, so the next waits until the room runs out.
    declined: bool,
}

struct Draft {
    order: Order,
    record: String,
    seen: Seen,
    /// The user has it open.
    held: bool,
    summary: Option<Summary>,
    _writing: AbortOnDropHandle<()>,
}

impl Drafting {
    /// Whether the draft is ready, if there is one.
    pub fn readiness(&self) -> Option<bool> {
        self.draft.as_ref().map(|draft| draft.summary.is_some())
    }

    pub fn begin_afresh(&mut self) {
        (self.failures, self.declined) = (0, false);
    }
}

impl Agent {
    fn review(&self) -> Review {
        if self.shared.attended && self.role.is_none() { self.policy().review } else { Review::Never }
    }

    pub(super) fn draft_if_due(&mut self) {
        let Drafting { draft, failures, declined, .. } = &self.drafting;
        if draft.is_some() || *failures >= MOST_FAILURES || (*declined && !self.is_full()) {
            return;
        }
        if let Some(stretch) = self.policy().due_stretch(self.history()) {
            let by_server = self.policy().server_compaction && self.provider.compacts() && *failures == 0;
            self.start_draft(Order { stretch, focus: String::new(), requested: false, exact: false, by_server });
        }
    }

    pub(super) fn draft_on_request(&mut self, through: Option<ItemId>, focus: String) {
        let (history, policy) = (self.history(), self.policy());
        let up_to = |id: ItemId| history.stretch_through(id, policy.merges(history));
        let usual = || policy.stretch(history).filter(|stretch| stretch.tokens > history.total() / 10);
        let stretch = match through {
            Some(id) => up_to(id),
            None => usual().or_else(|| up_to(history.settled().last()?.id)),
        };
        let by_server = policy.server_compaction && self.provider.compacts();
        match stretch {
            Some(stretch) => {
                self.start_draft(Order { stretch, focus, requested: true, exact: through.is_some(), by_server })
            }
            None => self.emit(Event::Refused("There is nothing to compact yet.".into())),
        }
    }

    fn start_draft(&mut self, mut order: Order) {
        let history = self.history();
        // A server's summary stands for all that it was sent, earlier summaries included.
        if let Some(all) = history.stretch_through(order.stretch.through, true).filter(|_| order.by_server) {
            order.stretch = all;
        }
        let (provider, prepared, seen) = match self.prepare_summary(&order) {
            Ok(ready) => ready,
            Err(reason) => return self.draft_failed(&reason),
        };
        let running: Vec<String> = self.running_work();
        let record = history.record_of(&order.stretch.covers, &running, self.policy().limits(history).budget);
        let requested = order.requested;
        self.emit(Event::Draft(DraftEvent::Started {
            stretch: order.stretch.clone(),
            record: record.clone(),
            requested,
        }));
        self.drafting.serial += 1;
        let (serial, handle, sink, shared) =
            (self.drafting.serial, self.handle(), self.sink.clone(), self.shared.clone());
        let (input, by_server, focus) = (self.hook_input(), order.by_server, order.focus.clone());
        let writing = tokio::spawn(async move {
            let trigger = if requested { "manual" } else { "auto" };
            let input = || input(json!({ "trigger": trigger, "custom_instructions": focus }));
            let verdict = shared.extensions.hook(When::BeforeCompaction, input).await;
            let (summary, usage) = match verdict.block {
                Some(reason) => (Err(format!("a hook blocked it: {reason}")), None),
                None => write(&provider, prepared, by_server, sink).await,
            };
            let noted = |summary: Summary| Summary { record: verdict.note.unwrap_or_default(), ..summary };
            let spent = Spending::of(&usage.unwrap_or_default(), provider.endpoint().model.prices.as_ref());
            let summary = summary.map(noted);
            handle.then(move |agent| agent.draft_arrived(serial, spent, summary));
        });
        let held = requested || self.drafting.draft.as_ref().is_some_and(|draft| draft.held);
        self.drafting.draft =
            Some(Draft { order, record, seen, held, summary: None, _writing: AbortOnDropHandle::new(writing) });
    }

    fn draft_arrived(&mut self, serial: u32, spent: Spending, summary: Result<Summary, String>) {
        *self.shared.cost() += spent.cost.unwrap_or(0.0);
        self.spend(spent);
        let Some(draft) = self.drafting.draft.as_ref().filter(|_| serial == self.drafting.serial) else { return };
        let with_record = |summary: Summary| Summary {
            record: format!("{}\n{}", draft.record, summary.record).trim().to_owned(),
            ..summary
        };
        // Without a real gain, a full window would summarise its own summary for ever.
        let size = |summary: &Summary| self.history().calibrated(self.item(Body::Summary(summary.clone())).tokens);
        match summary.map(with_record) {
            Ok(summary) if draft.order.requested || size(&summary) < draft.order.stretch.tokens / 10 * 9 => {
                self.drafting.draft.iter_mut().for_each(|draft| draft.summary = Some(summary.clone()));
                self.emit(Event::Draft(DraftEvent::Ready(summary)));
            }
            Ok(_) => self.draft_failed("it would have freed next to nothing"),
            Err(reason) if draft.order.by_server => {
                let order = Order { by_server: false, ..draft.order.clone() };
                self.remark(
                    Tone::Warning,
                    format!("The server couldn't compact ({reason}), so the model is writing a summary."),
                );
                self.start_draft(order);
            }
            Err(reason) => self.draft_failed(&reason),
        }
    }

    fn draft_failed(&mut self, reason: &str) {
        self.drafting.failures += 1;
        self.close_draft();
        self.remark(
            Tone::Warning,
            format!("No summary was made: {}. The window is unchanged.", reason.trim_end_matches('.')),
        );
    }

    pub(super) fn close_draft(&mut self) {
        self.drafting.draft = None;
        self.emit(Event::Draft(DraftEvent::Closed));
    }

    /// Only the model that a server's summary was made for can read it.
    pub(super) fn drop_sealed_draft(&mut self) {
        if self.drafting.draft.as_ref().is_some_and(|draft| draft.order.by_server) {
            self.close_draft();
        }
    }

    /// What a draft can stand for now. The window may have changed since: what came back into it unseen stays,
    /// and a draft that tells of rewound turns is void.
    fn stretch_now(&self, draft: &Draft) -> Option<Stretch> {
        let (history, Stretch { through, merges, .. }) = (self.history(), &draft.order.stretch);
        if draft.seen.keys().any(|id| history[*id].mark.gone && history[*id].starts_turn()) {
            return None;
        }
        let mut stretch = history.stretch_through(*through, *merges)?;
        stretch.covers.retain(|id| {
            let seen = draft.seen.get(id).is_some_and(|as_stub| !as_stub || history[*id].mark.stubbed);
            seen || matches!(history[*id].item.body, Body::Stub { .. } | Body::Reasoning(_))
        });
        (!stretch.covers.is_empty()).then_some(stretch)
    }

    /// An offer lapses when a prune has made the room instead.
    pub(super) fn drop_needless_draft(&mut self) {
        let lapses = self.drafting.draft.as_ref().is_some_and(|draft| !draft.held && !draft.order.requested);
        if lapses && self.history().total() <= self.policy().limits(self.history()).threshold {
            self.close_draft();
        }
    }

    pub(super) fn apply_draft_if_due(&mut self, full: bool) {
        let Some(draft) = self.drafting.draft.as_ref().filter(|draft| draft.summary.is_some() && !draft.held) else {
            return;
        };
        let due = match self.review() {
            Review::Always => false,
            Review::Offer => full,
            Review::Never => full || !draft.order.requested,
        };
        if due {
            self.apply_draft(By::Policy);
        }
    }

    /// `exec` exits after its turn, which would throw away a draft that has been paid for.
    pub(super) async fn finish_draft(&mut self) {
        if self.shared.attended || self.role.is_some() {
            return;
        }
        while self.drafting.readiness() == Some(false) {
            let message = self.receive().await;
            if self.take(message).is_err() {
                return;
            }
        }
        self.apply_draft_if_due(true);
    }

    fn apply_draft(&mut self, by: By) {
        let draft = self.drafting.draft.as_ref();
        let ready = draft.and_then(|draft| self.stretch_now(draft).zip(draft.summary.clone()));
        self.close_draft();
        if let Some((stretch, summary)) = ready {
            let summary = Summary { text: self.redact(&summary.text), record: self.redact(&summary.record), ..summary };
            self.change(self.history().compaction(stretch, summary, by, tokenizer::count));
            self.drafting.begin_afresh();
            self.refresh_instructions();
        } else if by == By::User {
            self.emit(Event::Refused("What the summary stands for has left the window since it was drafted.".into()));
        }
    }

    pub(super) fn steer_draft(&mut self, command: DraftCommand) {
        let Some(draft) = &mut self.drafting.draft else { return };
        let mut edit = |text: String| match &mut draft.summary {
            Some(summary) if summary.sealed.is_some() => true,
            Some(summary) if !text.trim().is_empty() => {
                summary.text = text;
                true
            }
            _ => false,
        };
        match command {
            DraftCommand::Hold => draft.held = true,
            DraftCommand::Release(text) => {
                edit(text);
                draft.held = false;
            }
            DraftCommand::Accept(text) => match edit(text) {
                true => self.apply_draft(By::User),
                false => self.emit(Event::Refused("The summary isn't written yet.".into())),
            },
            DraftCommand::Reject => {
                self.close_draft();
                (self.drafting.declined, self.drafting.failures) =
                    (true, if self.is_full() { MOST_FAILURES } else { 0 });
            }
            DraftCommand::Redraft { by_server: true, .. } if !self.provider.compacts() => {
                self.emit(Event::Refused("This provider has no compaction of its own.".into()));
            }
            DraftCommand::Redraft { hint, by_server } => {
                let focus = format!("{}\n{hint}", draft.order.focus);
                let order = Order { focus, by_server, requested: true, ..draft.order.clone() };
                self.start_draft(order);
            }
        }
    }
}
