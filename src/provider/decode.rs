//! What the three reply decoders share, and the rules that every reply meets before the agent sees it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use futures_util::{FutureExt, Stream, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use sse_stream::{Sse, SseStream};

use super::encode::{as_object, fields_of, fingerprint};
use super::fault::Fault;
use super::{Error, Progress, Reply, Stop, Wire, chat, messages, responses};
use crate::context::{Body, Call, Native, Tokens, Usage};

pub(super) type Report<'a> = dyn FnMut(Progress) + Send + 'a;

/// Builds one reply from the payloads of its events.
pub(super) trait Decoder: Send {
    /// Returns true when the event was the last.
    fn event(&mut self, data: &str, report: &mut Report<'_>) -> Result<bool, Fault>;

    /// The reply, unless the stream stopped before the server said that it was complete.
    fn finish(self: Box<Self>) -> Option<Reply>;
}

/// Reads events up to the last one of a reply.
pub(super) async fn read(
    mut events: impl Stream<Item = Result<Sse, sse_stream::Error>> + Unpin,
    wire: Wire,
    report: &mut Report<'_>,
) -> Result<Reply, Fault> {
    let mut decoder: Box<dyn Decoder> = match wire {
        Wire::Responses => Box::<responses::Decoding>::default(),
        Wire::Messages => Box::<messages::Decoding>::default(),
        Wire::Chat => Box::<chat::Decoding>::default(),
    };
    let early = || Fault::Broken("the stream ended before the reply did".to_owned());
    let ending = loop {
        match events.next().await {
            Some(Ok(event)) => {
                let data = event.data.as_deref().unwrap_or_default().trim();
                if !data.is_empty() && decoder.event(data, report)? {
                    break early();
                }
            }
            Some(Err(sse_stream::Error::Body(cause))) => {
                break cause.downcast().map_or_else(|_| early(), |fault| *fault);
            }
            Some(Err(error)) => return Err(Fault::Broken(format!("the server sent a malformed stream ({error})"))),
            None => break early(),
        }
    };
    decoder.finish().ok_or(ending)
}

/// Decodes a whole recorded stream.
pub fn decode(wire: Wire, stream: &[u8]) -> Result<Reply, Error> {
    let events = SseStream::from_bytes_stream(futures_util::stream::iter([Ok::<_, Fault>(stream)]));
    let reply = read(events, wire, &mut |_| {}).now_or_never().expect("bytes in memory are always ready");
    reply.map(|reply| tidy(reply, wire, HashSet::new())).map_err(|fault| Error::Failed(fault.to_string()))
}

/// A string that is copied only when it has escapes. An `Option<Cow<str>>` would always be.
#[derive(Default, Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

pub(super) fn text<'a>(field: &'a Option<Text<'_>>) -> &'a str {
    field.as_ref().map_or("", |text| &text.0)
}

/// Skipping an event that can't be read would lose text unseen, so it fails the attempt.
pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Fault> {
    serde_json::from_str(json).map_err(|error| Fault::Broken(format!("the server sent a malformed event ({error})")))
}

/// One line of JSON, as the journal needs.
pub(super) fn native(value: impl Serialize) -> Option<Native> {
    RawValue::from_string(serde_json::to_string(&value).ok()?.replace(['\n', '\r'], " ")).ok()
}

pub(super) fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// The first of these JSON pointers that leads to a count.
pub(super) fn count(usage: &Value, pointers: &[&str]) -> Tokens {
    let found = pointers.iter().find_map(|pointer| usage.pointer(pointer)?.as_u64());
    found.map_or(0, |count| Tokens::try_from(count).unwrap_or(Tokens::MAX))
}

/// Removes or repairs whatever would spoil a later request. `call_ids` are those already in the window.
pub(super) fn tidy(mut reply: Reply, wire: Wire, mut call_ids: HashSet<u64>) -> Reply {
    let is_partial = |body: &Body| matches!(body, Body::Call(call) if as_object(&call.arguments).is_none());
    // Responses marks a partial call itself, and its free-form calls are never JSON.
    if reply.stop == Stop::CutShort && wire != Wire::Responses && reply.bodies.last().is_some_and(is_partial) {
        reply.bodies.pop();
    }
    let refused = matches!(reply.stop, Stop::Refused(_));
    reply.bodies.retain(|body| match body {
        Body::Assistant(said) => !said.text.trim().is_empty(),
        Body::Call(call) => !refused && !call.name.is_empty(),
        _ => true,
    });
    while matches!(reply.bodies.last(), Some(Body::Reasoning(_))) {
        reply.bodies.pop();
    }
    for body in &mut reply.bodies {
        if let Body::Call(call) = body {
            if call.arguments.trim().is_empty() {
                call.arguments = "{}".to_owned();
            }
            if call.call_id.is_empty() || !call_ids.insert(fingerprint(call.call_id.as_str())) {
                rename(call, wire);
            }
        }
    }
    reply.usage = reply.usage.filter(|usage| *usage != Usage::default());
    reply
}

fn rename(call: &mut Call, wire: Wire) {
    call.call_id = format!("call_{:016x}", RandomState::new().hash_one(()));
    if let Some(item) = call.native.as_ref().filter(|_| wire == Wire::Responses) {
        let mut fields = fields_of(item);
        fields.insert("call_id".to_owned(), call.call_id.clone().into());
        call.native = native(fields);
    }
}
