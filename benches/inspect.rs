//! Reading and reporting on a Codex rollout, by its size in megabytes.

use std::io::Write;

use divan::Bencher;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use transom::context::Policy;
use transom::inspect::{Inspected, Report};

const MEGABYTES: [usize; 2] = [10, 100];

fn main() {
    divan::main();
}

/// Each step has 8 KB of output, which Codex writes twice. A turn is 20 steps, and every 100 are compacted.
fn rollout(megabytes: usize) -> NamedTempFile {
    let line = |kind: &str, payload: Value| format!("{}\n", json!({ "type": kind, "payload": payload }));
    let output = "    let total = cart.items.iter().map(Item::price).sum::<u64>();\n".repeat(125);
    let mut text = line("session_meta", json!({ "id": "bench" }));
    for step in 0_u32.. {
        if step % 20 == 0 {
            text +=
                &line("response_item", json!({ "type": "message", "role": "user", "content": [{ "text": "Go on" }] }));
        }
        let (id, input) = (step.to_string(), 9_000 + step % 100 * 2_150);
        let arguments = json!({ "cmd": format!("cat src/{}.rs", step % 300) }).to_string();
        let usage = json!({ "input_tokens": input, "cached_input_tokens": input - 2_150, "output_tokens": 20 });
        text += &line(
            "response_item",
            json!({ "type": "function_call", "name": "exec_command", "call_id": id, "arguments": arguments }),
        );
        text += &line("token_usage_record", json!({ "usage": usage }));
        text += &line("event_msg", json!({ "type": "item_completed", "item": { "aggregated_output": output } }));
        text += &line("response_item", json!({ "type": "function_call_output", "call_id": id, "output": output }));
        if step % 100 == 99 {
            text += &line("compacted", json!({ "message": "So far, so good.", "replacement_history": [] }));
        }
        if text.len() >= megabytes * 1_000_000 {
            break;
        }
    }
    let mut file = NamedTempFile::new().expect("a temporary file");
    file.write_all(text.as_bytes()).expect("room for it");
    file
}

fn load(file: &NamedTempFile) -> Inspected {
    transom::inspect::load(file.path(), &|_| None, &mut |_, _| {}).expect("a valid rollout")
}

#[divan::bench(args = MEGABYTES, sample_count = 5)]
fn read(bencher: Bencher, megabytes: usize) {
    let file = rollout(megabytes);
    bencher.bench(|| load(&file));
}

#[divan::bench(args = MEGABYTES, sample_count = 5)]
fn report(bencher: Bencher, megabytes: usize) {
    let session = load(&rollout(megabytes));
    bencher.bench_local(|| Report::new(&session, &Policy::default()));
}
