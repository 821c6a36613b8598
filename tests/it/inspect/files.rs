//! Writes sessions the way that Codex and Claude Code do.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use transom::context::{History, Policy, Prices};
use transom::inspect::{Inspected, Report};

pub const PARENT: &str = "01900000-0000-7000-8000-00000000000a";
pub const CHILD: &str = "01900000-0000-7000-8000-00000000000b";
pub const CLAUDE_ID: &str = "5e551000-0000-4000-8000-00000000000c";

/// Text of about this many tokens.
pub fn words(tokens: usize) -> String {
    "cart total line item tax\n".repeat(tokens / 6)
}

pub fn save(path: &Path, lines: &[Value]) -> PathBuf {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, lines.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    path.to_owned()
}

/// Every model costs $2 for a million tokens in, $0.10 cached and $10 out.
pub fn try_load(path: &Path) -> anyhow::Result<Inspected> {
    let prices = Prices { input: 2.0, cache_read: 0.1, cache_write: None, output: 10.0, step: None };
    transom::inspect::load(path, &|_| Some((272_000, Some(prices))), &mut |_, _| {})
}

pub fn load(lines: &[Value]) -> Inspected {
    try_load(&save(&tempfile::tempdir().unwrap().path().join("session.jsonl"), lines)).unwrap()
}

pub fn report(session: &Inspected) -> Report {
    Report::new(session, &Policy::default())
}

/// A label for each item in the window.
pub fn window(history: &History) -> Vec<String> {
    history.window().iter().map(|entry| history.label(entry.id).trim().to_owned()).collect()
}

#[derive(Default)]
pub struct Codex {
    pub lines: Vec<Value>,
    total: [u32; 3],
}

pub fn message(role: &str, text: &str) -> Value {
    json!({ "type": "message", "role": role, "content": [{ "type": "input_text", "text": text }] })
}

impl Codex {
    pub fn new(id: &str, more: Value) -> Self {
        let mut meta = json!({ "id": id, "cwd": "/shop", "base_instructions": { "text": "You are a coder." } });
        meta.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        Self::default().record("session_meta", meta).record("turn_context", json!({ "model": "gpt-6.2-sol" }))
    }

    pub fn record(mut self, kind: &str, payload: Value) -> Self {
        let (ordinal, second) = (self.lines.len(), self.lines.len() % 60);
        let timestamp = format!("2026-03-01T10:00:{second:02}Z");
        self.lines.push(json!({ "timestamp": timestamp, "ordinal": ordinal, "type": kind, "payload": payload }));
        self
    }

    pub fn item(self, item: Value) -> Self {
        self.record("response_item", item)
    }

    pub fn say(self, role: &str, text: &str) -> Self {
        self.item(message(role, text))
    }

    pub fn call(self, id: &str, command: &str) -> Self {
        let arguments = json!({ "cmd": command }).to_string();
        self.item(json!({ "type": "function_call", "name": "exec_command", "call_id": id, "arguments": arguments }))
    }

    pub fn output(self, id: &str, text: &str) -> Self {
        self.item(json!({ "type": "function_call_output", "call_id": id, "output": text }))
    }

    fn counts([input, cached, output]: [u32; 3]) -> Value {
        json!({ "input_tokens": input, "cached_input_tokens": cached, "output_tokens": output })
    }

    /// As old versions write it: input, cached and output.
    pub fn count(mut self, last: [u32; 3]) -> Self {
        self.total = [0, 1, 2].map(|at| self.total[at] + last[at]);
        self.count_again(last)
    }

    pub fn count_again(self, last: [u32; 3]) -> Self {
        let info = json!({ "total_token_usage": Self::counts(self.total), "last_token_usage": Self::counts(last) });
        self.record("event_msg", json!({ "type": "token_count", "info": info }))
    }

    /// As new versions write it: twice.
    pub fn usage(self, last: [u32; 3]) -> Self {
        let total = Self::counts([0, 1, 2].map(|at| self.total[at] + last[at]));
        self.record("token_usage_record", json!({ "usage": Self::counts(last), "thread_token_usage": total }))
            .count(last)
    }

    pub fn save(&self, home: &Path, second: u32, id: &str) -> PathBuf {
        save(&home.join(format!("sessions/2026/03/01/rollout-2026-03-01T10-00-{second:02}-{id}.jsonl")), &self.lines)
    }
}

/// Two turns, five steps and a compaction, with an output that was cut and a file that is read twice.
pub fn codex() -> Codex {
    let replacement = [message("developer", "<rules>Be brief.</rules>"), message("user", "Why is it charged twice?")];
    let replacement = [&replacement[..], &[message("user", "So far: the key is made in the loop.")]].concat();
    Codex::new(PARENT, json!({}))
        .say("developer", "<rules>Be brief.</rules>")
        .say("user", "<environment_context>bash</environment_context>")
        .say("user", "Why is it charged twice?")
        .record("event_msg", json!({ "type": "user_message", "message": "Why is it charged twice?" }))
        .item(json!({ "type": "reasoning", "summary": [{ "text": "Look first" }], "encrypted_content": "SEALED" }))
        .call("a", "sed -n '1,400p' src/cart.rs")
        .call("b", "cargo test")
        .usage([5_000, 0, 300])
        .output("a", &words(2_400))
        .output("b", &format!("Process exited with code 101\nOutput:\n{}…52000 tokens truncated…", words(9_000)))
        .say("assistant", "The key is made in the loop.")
        .usage([16_800, 5_000, 20])
        .say("user", "Fix it")
        .say("assistant", "So far: the key is made in the loop.")
        .usage([16_900, 0, 40])
        .record(
            "compacted",
            json!({ "message": "So far: the key is made in the loop.", "replacement_history": replacement }),
        )
        .call("c", "cat /shop/src/cart.rs")
        .usage([5_100, 0, 30])
        .output("c", &words(2_400))
        .item(json!({ "type": "custom_tool_call", "name": "apply_patch", "call_id": "d",
            "input": "*** Begin Patch\n*** Update File: src/cart.rs\n-a\n+b\n*** End Patch" }))
        .usage([7_550, 5_100, 40])
        .item(json!({ "type": "custom_tool_call_output", "call_id": "d", "output": "Done" }))
        .say("assistant", "Fixed.")
        .usage([7_600, 7_550, 10])
}

#[derive(Default)]
pub struct Claude {
    pub lines: Vec<Value>,
    pub parent: Value,
    pub minute: u32,
    pub sidechain: bool,
}

impl Claude {
    pub fn record(mut self, mut record: Value) -> Self {
        let uuid = format!("u{}", self.lines.len());
        let timestamp = format!("2026-03-01T10:{:02}:00Z", self.minute);
        let common = json!({ "uuid": uuid, "parentUuid": self.parent, "sessionId": CLAUDE_ID, "cwd": "/shop",
            "timestamp": timestamp, "isSidechain": self.sidechain });
        record.as_object_mut().unwrap().extend(common.as_object().cloned().unwrap());
        self.lines.push(record);
        Self { parent: uuid.into(), ..self }
    }

    pub fn user(self, content: impl Into<Value>) -> Self {
        self.record(json!({ "type": "user", "message": { "role": "user", "content": content.into() } }))
    }

    /// One line of a reply: its uncached input, cached input and output.
    pub fn block(self, id: &str, block: Value, [input, cached, output]: [u32; 3]) -> Self {
        let usage = json!({ "input_tokens": 0, "cache_creation_input_tokens": input,
            "cache_read_input_tokens": cached, "output_tokens": output });
        let message = json!({ "id": id, "model": "claude-sonnet-5-6", "content": [block], "usage": usage });
        self.record(json!({ "type": "assistant", "message": message }))
    }

    pub fn answer(self, id: &str, text: &str, usage: [u32; 3]) -> Self {
        self.block(id, json!({ "type": "text", "text": text }), usage)
    }

    pub fn call(self, id: &str, call: &str, name: &str, input: Value, usage: [u32; 3]) -> Self {
        self.block(id, json!({ "type": "tool_use", "id": call, "name": name, "input": input }), usage)
    }

    pub fn result(self, call: &str, text: &str) -> Self {
        self.user(json!([{ "type": "tool_result", "tool_use_id": call, "content": text }]))
    }
}

/// Two turns, five steps and a compaction that keeps the last step. The second turn comes after the cache has expired.
pub fn claude() -> Claude {
    let read = || json!({ "file_path": "/shop/src/cart.rs" });
    let first = Claude::default()
        .user("Why is it charged twice?")
        .record(json!({ "type": "attachment", "attachment": { "type": "skill_listing" }, "rendered": [{ "content": "Skills: none" }] }))
        .block("m1", json!({ "type": "thinking", "thinking": "Look first", "signature": "SEALED" }), [12_000, 0, 1])
        .call("m1", "a", "Read", read(), [12_000, 0, 1])
        .result("a", &words(3_000))
        .call("m1", "b", "Bash", json!({ "command": "cargo test" }), [12_000, 0, 200])
        .result("b", &format!("{}\n... [31000 characters truncated] ...\n", words(6_000)))
        .answer("m2", "The key is made in the loop.", [9_300, 12_000, 20]);
    let boundary = json!({ "type": "system", "subtype": "compact_boundary",
        "compactMetadata": { "preservedMessages": { "uuids": ["u9", "u10"] } } });
    let second = Claude { minute: 30, ..first }
        .user("Fix it")
        .call("m3", "c", "Bash", json!({ "command": "git status" }), [21_400, 0, 30])
        .result("c", "clean");
    Claude { parent: Value::Null, ..second }
        .record(boundary)
        .record(json!({ "type": "user", "isCompactSummary": true, "message": { "content": "So far: the key." } }))
        .call("m4", "d", "Read", read(), [100, 12_000, 30])
        .result("d", &words(3_000))
        .answer("m5", "Fixed.", [3_050, 12_100, 10])
}
