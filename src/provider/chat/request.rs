//! Encodes a window as chat messages, in the plainest form that carries it.

use std::borrow::Cow;

use super::Thought;
use crate::context::{Image, Part, Replay, Request};
use crate::provider::encode::{self, Json, Prepared};
use crate::provider::{Endpoint, Options, Quirk};

/// What Gemini documents for a call that it did not make itself.
const FOREIGN_SIGNATURE: &str = "skip_thought_signature_validator";

pub fn prepare(endpoint: &Endpoint, request: &Request<'_>, options: &Options) -> Prepared {
    let body = Json::document(|json| {
        settings(json, endpoint, options);
        if !request.tools.is_empty() {
            json.key("tools").array(|json| {
                for spec in &request.tools {
                    json.typed("function", |json| {
                        json.key("function").object(|json| {
                            json.field("name", &spec.name);
                            json.field("description", &spec.description);
                            json.field("parameters", &spec.parameters);
                        });
                    });
                }
            });
        }
        json.key("messages").array(|json| {
            if let Some(text) = encode::system_text(&request.parts) {
                message(json, "system", |json| json.field("content", text));
            }
            for turn in request.parts.chunk_by(|a, b| is_models(a) == is_models(b)) {
                if is_models(&turn[0]) {
                    assistant(json, endpoint, turn)
                } else {
                    results_and_user(json, endpoint, turn)
                }
            }
        });
    });
    Prepared::new("chat/completions", body, request)
}

fn settings(json: &mut Json, endpoint: &Endpoint, options: &Options) {
    json.field("model", &endpoint.model.id);
    json.field("stream", true);
    json.key("stream_options").object(|json| json.field("include_usage", true));
    if endpoint.has(Quirk::MaxCompletionTokens) {
        json.optional("max_completion_tokens", encode::optional_max_output(endpoint, options));
        json.optional("prompt_cache_key", encode::cache_key(options));
    } else {
        json.optional("max_tokens", encode::optional_max_output(endpoint, options));
    }
    if !endpoint.has(Quirk::Openrouter) {
        return json.optional("reasoning_effort", endpoint.effort.as_ref());
    }
    if let Some(effort) = &endpoint.effort {
        json.key("reasoning").object(|json| json.field("effort", effort));
    }
    if endpoint.model.id.starts_with("anthropic/") {
        json.key("cache_control").typed("ephemeral", |_| {});
    }
}

fn is_models(part: &Part<'_>) -> bool {
    matches!(part, Part::Assistant { .. } | Part::Reasoning { .. } | Part::Call { .. })
}

fn message(json: &mut Json, role: &str, fields: impl FnOnce(&mut Json)) {
    json.object(|json| {
        json.field("role", role);
        fields(json);
    });
}

/// Only OpenAI limits an id's length, while Kimi reads meaning into its own.
fn call_id<'a>(endpoint: &Endpoint, id: &'a str) -> Cow<'a, str> {
    if endpoint.has(Quirk::MaxCompletionTokens) { encode::portable_id(id) } else { id.into() }
}

fn assistant(json: &mut Json, endpoint: &Endpoint, turn: &[Part<'_>]) {
    let (mut texts, mut reasoning, mut thought, mut calls) = (Vec::new(), String::new(), None, Vec::new());
    for part in turn {
        match part {
            Part::Assistant { text, .. } => texts.push(text.as_ref()),
            Part::Reasoning { text, native } => {
                reasoning.push_str(text);
                thought = native.and_then(|native| serde_json::from_str::<Thought>(native.get()).ok());
            }
            Part::Call { call_id, name, arguments, replay } => calls.push((*call_id, *name, arguments, *replay)),
            _ => {}
        }
    }
    message(json, "assistant", |json| {
        json.field("content", (!texts.is_empty() || calls.is_empty()).then(|| texts.join("\n\n")));
        match thought {
            Some(thought) if !thought.details.is_empty() => json.field("reasoning_details", thought.details),
            Some(thought) => json.field(&thought.field, reasoning),
            None if !reasoning.is_empty() || endpoint.has(Quirk::ReasoningContent) => {
                json.field("reasoning_content", reasoning);
            }
            None => {}
        }
        if calls.is_empty() {
            return;
        }
        json.key("tool_calls").array(|json| {
            for (index, (id, name, arguments, replay)) in calls.into_iter().enumerate() {
                json.typed("function", |json| {
                    json.field("id", call_id(endpoint, id));
                    json.key("function").object(|json| {
                        json.field("name", name);
                        json.field("arguments", encode::object_arguments(arguments).get());
                    });
                    json.extras(replay);
                    if index == 0 && matches!(replay, Replay::Plain) && endpoint.has(Quirk::ThoughtSignatures) {
                        json.field(
                            "extra_content",
                            serde_json::json!({ "google": { "thought_signature": FOREIGN_SIGNATURE } }),
                        );
                    }
                });
            }
        });
    });
}

fn results_and_user(json: &mut Json, endpoint: &Endpoint, turn: &[Part<'_>]) {
    let mut said: Vec<(Cow<'_, str>, &[Image])> = Vec::new();
    for part in turn {
        match part {
            Part::User { text, images } => said.push(encode::visible(endpoint, text, images)),
            Part::Result { call_id: id, text, images, .. } => {
                let (text, images) = encode::visible(endpoint, text, images);
                message(json, "tool", |json| {
                    json.field("tool_call_id", call_id(endpoint, id));
                    json.field("content", text);
                });
                // A tool message can hold only text.
                if !images.is_empty() {
                    said.push((format!("The image from call {id}:").into(), images));
                }
            }
            _ => {}
        }
    }
    // The templates of some local models refuse two user messages in a row.
    for together in said.chunks(if endpoint.local { usize::MAX } else { 1 }) {
        message(json, "user", |json| match together {
            [(text, [])] => json.field("content", text),
            _ => {
                json.key("content").array(|json| together.iter().for_each(|(text, images)| content(json, text, images)))
            }
        });
    }
}

fn content(json: &mut Json, text: &str, images: &[Image]) {
    if !text.is_empty() {
        json.typed("text", |json| json.field("text", text));
    }
    for image in images {
        json.typed("image_url", |json| json.key("image_url").object(|json| json.field("url", encode::data_url(image))));
    }
}
