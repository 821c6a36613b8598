//! Encodes a window as Messages turns, with cache breakpoints.

use crate::context::{Image, Part, Request};
use crate::provider::encode::{self, Json, Prepared};
use crate::provider::{Endpoint, Options, Quirk};

const BINDING_BETA: &str = "thinking-binding-controls-2026-08-01";
const COMPACTION_BETA: &str = "compact-2026-09-04";

pub fn prepare(endpoint: &Endpoint, request: &Request<'_>, options: &Options) -> Prepared {
    // A compaction must come first, and the latest one covers any before it.
    let sealed = request.parts.iter().rfind(|part| matches!(part, Part::Sealed(_)));
    let parts: Vec<&Part<'_>> = sealed.into_iter().chain(request.parts.iter().filter(|part| is_block(part))).collect();
    let thinks = endpoint.effort.as_deref().filter(|effort| *effort != "none");
    let lenient = thinks.is_some() && endpoint.has(Quirk::BindingControls);
    let body = Json::document(|json| {
        json.field("model", &endpoint.model.id);
        json.field("stream", true);
        json.field("max_tokens", encode::max_output(endpoint, options));
        if let Some(effort) = thinks {
            json.key("thinking").typed("adaptive", |json| {
                json.field("display", "summarized");
                if lenient {
                    json.key("block_binding").object(|json| json.field("prefix_mismatch_behavior", "drop_block"));
                }
            });
            json.key("output_config").object(|json| json.field("effort", effort));
        }
        if options.compact {
            json.key("compaction").typed("summarize", |_| {});
        }
        if !request.tools.is_empty() {
            json.key("tools").array(|json| {
                for spec in &request.tools {
                    json.object(|json| {
                        json.field("name", &spec.name);
                        json.field("description", &spec.description);
                        json.field("input_schema", &spec.parameters);
                    });
                }
            });
        }
        if let Some(text) = encode::system_text(&request.parts) {
            json.key("system").array(|json| text_block(json, &text, true));
        }
        json.key("messages").array(|json| turns(json, endpoint, &parts));
    });
    let mut prepared = Prepared::new("messages", body, request);
    prepared.betas.extend(lenient.then_some(BINDING_BETA));
    prepared.betas.extend((options.compact || sealed.is_some()).then_some(COMPACTION_BETA));
    prepared
}

/// The server refuses blank text.
fn is_block(part: &Part<'_>) -> bool {
    match part {
        Part::System(_) | Part::Sealed(_) => false,
        Part::User { text, images } => !text.trim().is_empty() || !images.is_empty(),
        Part::Assistant { text, .. } => !text.trim().is_empty(),
        Part::Reasoning { native, .. } => native.is_some(),
        Part::Call { .. } | Part::Result { .. } => true,
    }
}

fn is_users(part: &Part<'_>) -> bool {
    matches!(part, Part::User { .. } | Part::Result { .. })
}

fn turns(json: &mut Json, endpoint: &Endpoint, parts: &[&Part<'_>]) {
    let turns: Vec<_> = parts.chunk_by(|a, b| is_users(a) == is_users(b)).collect();
    for (index, turn) in turns.iter().enumerate() {
        // The last two user turns end in a breakpoint: one to write the cache, and one where the last
        // request wrote it, which may be further back than the 20 blocks that the server searches.
        let breakpoint = is_users(turn[0]) && index + 4 >= turns.len();
        json.object(|json| {
            json.field("role", if is_users(turn[0]) { "user" } else { "assistant" });
            json.key("content").array(|json| {
                for (at, part) in turn.iter().enumerate() {
                    block(json, endpoint, part, breakpoint && at + 1 == turn.len());
                }
            });
        });
    }
}

fn block(json: &mut Json, endpoint: &Endpoint, part: &Part<'_>, breakpoint: bool) {
    match part {
        Part::System(_) | Part::Reasoning { native: None, .. } => {}
        Part::User { text, images } => content(json, endpoint, text, images, breakpoint),
        Part::Assistant { text, .. } => text_block(json, text, false),
        Part::Reasoning { native: Some(block), .. } | Part::Sealed(block) => json.value(block),
        Part::Call { call_id, name, arguments, replay } => json.typed("tool_use", |json| {
            json.field("id", encode::portable_id(call_id));
            json.field("name", name);
            json.field("input", encode::object_arguments(arguments));
            json.extras(*replay);
        }),
        Part::Result { call_id, text, failed, images } => json.typed("tool_result", |json| {
            json.field("tool_use_id", encode::portable_id(call_id));
            if !images.is_empty() {
                json.key("content").array(|json| content(json, endpoint, text, images, false));
            } else {
                json.field("content", if text.trim().is_empty() { "(no output)" } else { text });
            }
            json.optional("is_error", failed.then_some(true));
            cache_control(json, breakpoint);
        }),
    }
}

fn content(json: &mut Json, endpoint: &Endpoint, text: &str, images: &[Image], breakpoint: bool) {
    let (text, images) = encode::visible(endpoint, text, images);
    for image in images {
        json.typed("image", |json| {
            json.key("source").typed("base64", |json| {
                json.field("media_type", &image.media_type);
                json.field("data", &image.base64);
            });
        });
    }
    if !text.trim().is_empty() {
        text_block(json, &text, breakpoint);
    }
}

fn text_block(json: &mut Json, text: &str, breakpoint: bool) {
    json.typed("text", |json| {
        json.field("text", text);
        cache_control(json, breakpoint);
    });
}

fn cache_control(json: &mut Json, breakpoint: bool) {
    if breakpoint {
        json.key("cache_control").typed("ephemeral", |_| {});
    }
}
