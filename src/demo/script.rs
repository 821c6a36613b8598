//! Decides what the demo's model replies, from `assets/demo/script.toml` and the request.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

/// Long enough to watch an explorer's pane change.
const EXPLORER_PAUSE: Duration = Duration::from_millis(900);
const PAUSE: Duration = Duration::from_millis(300);
const SUMMARY_PROMPT: &str = include_str!("../../assets/prompts/compact.md");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Script {
    /// The user's first message.
    pub prompt: String,
    off_script: String,
    unknown_task: String,
    steps: Vec<Step>,
    explorers: Vec<Explorer>,
    /// The main agent's next step. It can't be told from a request, whose history the user may prune or compact.
    #[serde(skip)]
    next: AtomicUsize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Explorer {
    task: String,
    steps: Vec<Step>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Step {
    needs: String,
    think: String,
    say: String,
    calls: Vec<Call>,
    /// A summary of the work up to and including this step.
    summary: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Call {
    pub name: String,
    pub arguments: Value,
}

#[derive(Default)]
pub(super) struct Reply<'a> {
    pub pause: Duration,
    pub think: &'a str,
    pub say: &'a str,
    pub calls: &'a [Call],
    /// Whether sending all of it takes the script on a step.
    advances: bool,
}

impl Step {
    fn reply(&self, pause: Duration) -> Reply<'_> {
        Reply { pause, think: &self.think, say: &self.say, calls: &self.calls, advances: false }
    }
}

impl Script {
    pub fn new() -> Script {
        toml::from_str(include_str!("../../assets/demo/script.toml")).expect("the demo's script is valid")
    }

    pub fn reply(&self, request: &Value) -> Reply<'_> {
        let list = |key: &str| request[key].as_array().map_or(&[][..], Vec::as_slice);
        let (messages, next) = (list("messages"), self.next.load(Ordering::Acquire).min(self.steps.len() - 1));
        let saying = |say| Reply { say, pause: PAUSE, ..Reply::default() };
        if messages.last().is_some_and(|last| holds(last, SUMMARY_PROMPT.trim())) {
            let latest = self.steps[..next].iter().rev().find_map(|step| step.summary.as_deref());
            return saying(latest.unwrap_or(&self.prompt));
        }
        if !list("tools").iter().any(|tool| tool["function"]["name"] == "delegate") {
            let asked = |explorer: &&Explorer| messages.iter().any(|message| holds(message, &explorer.task));
            let taken = messages.iter().filter(|message| message["role"] == "assistant").count();
            let step = self.explorers.iter().find(asked).and_then(|explorer| explorer.steps.get(taken));
            return step.map_or(saying(&self.unknown_task), |step| step.reply(EXPLORER_PAUSE));
        }
        let step = &self.steps[next];
        let mut results = messages.iter().rev().take_while(|message| message["role"] != "assistant");
        let on_script = step.needs.is_empty() || results.any(|message| holds(message, &step.needs));
        Reply { advances: true, ..if on_script { step.reply(PAUSE) } else { saying(&self.off_script) } }
    }

    /// A reply that the user interrupted isn't reported here, and so comes again.
    pub fn sent(&self, reply: &Reply) {
        self.next.fetch_add(reply.advances.into(), Ordering::AcqRel);
    }
}

fn holds(message: &Value, text: &str) -> bool {
    let parts = message["content"].as_array().into_iter().flatten().map(|part| &part["text"]);
    parts.chain([&message["content"]]).filter_map(Value::as_str).any(|content| content.contains(text))
}
