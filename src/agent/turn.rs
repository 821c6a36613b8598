//! One turn: ask the model, run its calls, and repeat until it answers.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::json;

use super::{Activity, Agent, Event, Halt, Outcome};
use crate::context::{Body, Item, ItemId, Record, Reply, Said, Segment, Spending, Tokens, Tone, UserMessage};
use crate::extend::When;
use crate::provider::{self, Options, Progress, Stop};
use crate::{tokenizer, tools};

/// How often in one turn the model is sent back to work, by a failed check or a hook.
const MOST_PUSHBACKS: u32 = 3;
/// How many replies in a row may be empty, paused or cut off, or requests refused for their size or their reasoning.
const MOST_STUMBLES: u32 = 4;

#[derive(Default)]
pub(super) struct Turn {
    /// The user message that it belongs to.
    pub start: ItemId,
    pub steps: u32,
    /// Something may have changed files since the last check.
    pub unverified: bool,
    pub checkpointed: bool,
    /// The step at which a subagent was told that it had reached its limit.
    pub told_to_stop: Option<u32>,
    /// The limit as it was before a refusal lowered it, until a request of the new size gets through.
    pub limit_before: Option<Tokens>,
    pushbacks: u32,
    stumbles: u32,
}

impl Agent {
    pub(super) fn current(&mut self) -> &mut Turn {
        self.turn.get_or_insert_default()
    }

    pub(super) async fn take_turn(&mut self) -> Outcome {
        self.turn = Some(Turn::default());
        self.emit(Event::Activity(Activity::Asking));
        let outcome = match self.work().await {
            Ok(answer) => Outcome::Finished(answer),
            Err(Halt::Interrupted) => Outcome::Interrupted,
            Err(Halt::Limit(reason)) => Outcome::Stopped(reason),
            Err(Halt::Failed(reason)) => Outcome::Failed(reason),
        };
        self.answer_open_calls("This call was not run: the turn was stopped.");
        if let Some(limit) = self.current().limit_before {
            self.record(Record::Limit(limit));
        }
        match &outcome {
            Outcome::Finished(_) => {}
            Outcome::Interrupted => self.remark(Tone::Info, "Interrupted."),
            Outcome::Stopped(reason) => self.remark(Tone::Warning, reason),
            Outcome::Failed(reason) => self.remark(Tone::Error, reason),
        }
        if matches!(outcome, Outcome::Finished(_)) {
            self.finish_draft().await;
        } else {
            self.woken = false;
            self.return_queue();
        }
        self.close_checkpoint().await;
        let outcome = match (self.session.sync(), outcome) {
            (Err(error), Outcome::Finished(_)) => {
                self.remark(Tone::Error, error.to_string());
                Outcome::Failed(error.to_string())
            }
            (_, outcome) => outcome,
        };
        self.turn = None;
        self.adopt_model();
        self.emit(Event::Activity(Activity::Idle));
        self.emit(Event::Ended(outcome.clone()));
        outcome
    }

    async fn work(&mut self) -> Result<String, Halt> {
        self.start_task();
        let (mut answer, mut paused) = (String::new(), false);
        loop {
            self.catch_up();
            self.check_limits()?;
            self.keep_window().await?;
            if !self.queue.is_empty() {
                continue;
            }
            // A request can't end in the model's own words, except to resume a reply that the server paused.
            let last = self.history().window().last().map(|entry| &self.history()[entry.id].item.body);
            if !paused && matches!(last, Some(Body::Assistant(_) | Body::Reasoning(_))) {
                self.notice("Go on from where you stopped.");
            }
            let Some(reply) = self.ask().await? else { continue };
            paused = matches!(reply.stop, Stop::Paused);
            answer += &reply.text;
            match (reply.stop, !self.history().unanswered().is_empty()) {
                (Stop::Refused(why), _) => return Err(Halt::Failed(format!("The model declined: {why}"))),
                (_, true) => {
                    self.current().stumbles = 0;
                    self.warm_checkpoints();
                    self.run_calls().await?;
                }
                (Stop::Paused, _) => {
                    self.stumble("The server keeps pausing the reply.")?;
                    continue;
                }
                (Stop::CutShort, _) => {
                    self.stumble("The model's replies keep being cut off at its output limit.")?;
                    self.notice("Your reply was cut off at the output limit. Go on from there, in smaller pieces.");
                    continue;
                }
                _ if answer.trim().is_empty() => {
                    self.stumble("The model keeps sending empty replies.")?;
                    self.notice("Your reply was empty. Go on with the task, or give your answer.");
                }
                _ if self.queue.is_empty() && !self.push_back(&answer).await? && self.queue.is_empty() => {
                    return Ok(answer);
                }
                _ => {}
            }
            answer.clear();
        }
    }

    fn start_task(&mut self) {
        self.refresh_instructions();
        if let Some(message) = self.queue.pop_front() {
            if let Some(change) = self.policy().prune_between_tasks(self.history()) {
                self.change(change);
                self.drop_needless_draft();
            }
            self.tell_news();
            self.add_message(UserMessage { steers: false, ..message });
        }
        let start = self.history().turns().next_back().map_or(ItemId(0), |slot| slot.id());
        self.current().start = start;
    }

    /// Brings the window up to date with all that happened since the last request.
    fn catch_up(&mut self) {
        self.adopt_model();
        self.tell_news();
        while let Some(message) = self.queue.pop_front() {
            self.add_message(UserMessage { steers: true, ..message });
        }
    }

    fn tell_news(&mut self) {
        self.refresh_standing();
        self.refresh_pins();
        for change in self.toolbox.take_changes() {
            if self.history().pins_of(&change.path).next().is_none() {
                self.notice(format!(
                    "{} has changed on disk since you read it:\n{}",
                    change.path.display(),
                    change.diff
                ));
            }
        }
    }

    /// A message that no amount of folding would make room for spills, as a large output does.
    pub(super) fn add_message(&mut self, message: UserMessage) {
        let (mut text, sizes) = (self.redact(&message.text), self.history().gauge().segments);
        let (limits, room) = (self.policy().limits(self.history()), self.policy().room(self.history(), 1));
        let staying = sizes[Segment::Instructions as usize] + sizes[Segment::Pinned as usize];
        if !tokenizer::fits(&text, limits.budget.saturating_sub(staying + room.preview).max(room.page)) {
            let context = self.call_context(Some(self.history().next_id()), room, &Default::default());
            text = tools::bound(text, room.page, &context).text;
            let said = "The message is too large for the window, so the model got its ends and a file with all of it.";
            self.remark(Tone::Warning, said);
        }
        self.add(Body::User(UserMessage { text, ..message }));
        self.emit_queue();
    }

    fn check_limits(&mut self) -> Result<(), Halt> {
        self.session.check()?;
        let (steps, settings, cost) = (self.current().steps, &self.shared.config.settings, *self.shared.cost());
        match (settings.max_steps, settings.max_cost) {
            (_, Some(_)) if self.history().model.prices.is_none() => Err(Halt::Failed(format!(
                "max_cost can't be kept, because {0} has no prices. Add them under [models.\"{0}\"].",
                self.history().model.name
            ))),
            (_, Some(most)) if cost >= most => {
                Err(Halt::Limit(format!("Stopped at ${cost:.2}; the limit is ${most}.")))
            }
            _ if self.role.is_some() => self.check_subagent_limits(),
            (Some(most), _) if steps >= most => Err(Halt::Limit(format!("Stopped at the limit of {most} steps."))),
            _ => Ok(()),
        }
    }

    fn stumble(&mut self, giving_up: &str) -> Result<(), Halt> {
        self.current().stumbles += 1;
        if self.current().stumbles > MOST_STUMBLES { Err(Halt::Failed(giving_up.into())) } else { Ok(()) }
    }

    pub(super) fn options(&self, prompt: u32) -> Options {
        // A twentieth is held back, because the count of what is new is our own.
        let room = self.policy().limits(self.history()).window.saturating_sub(prompt.saturating_add(prompt / 20));
        Options { cache_key: self.session.id().to_string(), max_output: room.max(256), compact: false }
    }

    /// Sends the window and records the reply. `None` means that the window was mended and should go again.
    async fn ask(&mut self) -> Result<Option<Answered>, Halt> {
        let sent = self.history().total();
        self.woken = false;
        let prepared = self.provider.prepare(&self.history().request(), &self.options(sent));
        self.record(Record::Request(jiff::Timestamp::now().as_millisecond()));
        self.emit(Event::Activity(Activity::Asking));
        let (provider, sink, began) = (self.provider.clone(), self.sink.clone(), Instant::now());
        let (shown, workspace) = (Arc::new(Mutex::new(String::new())), self.shared.workspace.clone());
        let text = shown.clone();
        let progress = move |progress: Progress| {
            match &progress {
                Progress::Text(delta) => text.lock().expect("never poisoned").push_str(delta),
                Progress::Retry { .. } => text.lock().expect("never poisoned").clear(),
                Progress::Call { .. } | Progress::Reasoning(_) => workspace.warm(),
            }
            sink(Event::Streamed(progress));
        };
        let outcome = self.attend(provider.send(prepared, progress)).await;
        self.provider.secret().into_iter().for_each(|key| self.shared.workspace.add_secret(key));
        match outcome {
            Ok(Ok(reply)) => {
                self.current().limit_before = None;
                Ok(Some(self.accept(reply, began)))
            }
            Ok(Err(provider::Error::Overflow { limit })) => {
                self.stumble("The server refuses the request as too long, however much is folded. Check `window`.")?;
                self.answer_overflow(limit, sent);
                Ok(None)
            }
            Ok(Err(error @ provider::Error::ReasoningRejected)) => {
                self.drop_reasoning("The server refused the earlier reasoning").ok_or(error)?;
                Ok(None)
            }
            Ok(Err(error)) => Err(error.into()),
            Err(halt) => {
                // What was on screen stays, so that the model knows what the user has read.
                let text = std::mem::take(&mut *shown.lock().expect("never poisoned"));
                if !text.trim().is_empty() {
                    let bodies = vec![Body::Assistant(Said { text, native: None })];
                    self.accept(provider::Reply { bodies, ..Default::default() }, began);
                }
                Err(halt)
            }
        }
    }

    fn accept(&mut self, reply: provider::Reply, began: Instant) -> Answered {
        let text = said(&reply.bodies);
        let usage = reply.usage.unwrap_or_default();
        let calls = reply.bodies.iter().any(|body| matches!(body, Body::Call(_)));
        if calls && (self.shared.attended || usage.input == 0) {
            tokenizer::warm();
        }
        let ids = (self.history().next_id().0..).map(ItemId);
        let items = ids.zip(reply.bodies).map(|(id, body)| Item::new(id, body, tokenizer::count)).collect();
        self.record(Record::Reply(Reply { items, usage, id: reply.id, took: began.elapsed().as_millis() as u32 }));
        *self.shared.cost() += Spending::of(&usage, self.history().model.prices.as_ref()).cost.unwrap_or(0.0);
        self.current().steps += 1;
        self.notice_truncation();
        if reply.dropped_reasoning > 0 {
            self.drop_reasoning("The server ignored some of the earlier reasoning");
        }
        Answered { text, stop: reply.stop }
    }

    /// Runs the project's check and the end-of-turn hook. Returns whether either sent the model back to work.
    async fn push_back(&mut self, answer: &str) -> Result<bool, Halt> {
        if self.role.is_some() {
            return Ok(false);
        }
        let mut objection = self.verify().await?;
        if objection.is_none() {
            let (shared, input) = (self.shared.clone(), self.hook_input());
            let again = self.current().pushbacks > 0;
            let input = || input(json!({ "last_assistant_message": answer, "stop_hook_active": again }));
            let verdict = self.attend(shared.extensions.hook(When::TurnEnd, input)).await?;
            verdict.note.into_iter().for_each(|note| self.notice(note));
            self.report_problems();
            objection = verdict.block.map(|reason| format!("A hook says that the work isn't finished: {reason}"));
        }
        let Some(objection) = objection else { return Ok(false) };
        self.notice(objection);
        self.current().pushbacks += 1;
        if self.current().pushbacks > MOST_PUSHBACKS {
            return Err(Halt::Failed(format!("The check still fails after {MOST_PUSHBACKS} tries to fix it.")));
        }
        Ok(true)
    }

    /// Adds the fields that every hook gets.
    pub(super) fn hook_input(&self) -> impl Fn(serde_json::Value) -> serde_json::Value + Send + Sync + use<> {
        let (id, shared, journal) = (self.session.id(), self.shared.clone(), self.history().store.journal.clone());
        move |mut input| {
            input["session_id"] = json!(id);
            input["cwd"] = json!(shared.config.paths.cwd.to_string_lossy());
            input["transcript_path"] = json!(journal.to_string_lossy());
            input
        }
    }
}

struct Answered {
    text: String,
    stop: Stop,
}

/// The text of a reply, without its reasoning and calls.
pub(super) fn said(bodies: &[Body]) -> String {
    let texts =
        bodies.iter().filter_map(|body| if let Body::Assistant(said) = body { Some(&*said.text) } else { None });
    texts.collect::<Vec<_>>().join("\n\n")
}
