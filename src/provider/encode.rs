//! What the three request encoders share: a JSON writer that copies each text once, and small repairs.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{Endpoint, Options};
use crate::context::{Image, Part, Replay, Request, Tokens};

/// Servers refuse a smaller limit, and no useful reply fits in one.
const LEAST_OUTPUT: Tokens = 256;

/// A request that is ready to go.
#[derive(Clone, Debug)]
pub struct Prepared {
    pub(super) path: &'static str,
    pub(super) body: String,
    /// The whole window, when `body` leans on a response that the server may have forgotten.
    pub(super) fallback: Option<String>,
    pub(super) betas: Vec<&'static str>,
    /// Fingerprints of the call ids in the window, which the reply must not use again.
    pub(super) call_ids: HashSet<u64>,
}

impl Prepared {
    pub(super) fn new(path: &'static str, body: String, request: &Request<'_>) -> Self {
        let call_ids = request.parts.iter().filter_map(|part| match part {
            Part::Call { call_id, .. } => Some(fingerprint(call_id)),
            _ => None,
        });
        Self { path, body, fallback: None, betas: Vec::new(), call_ids: call_ids.collect() }
    }

    pub fn body(&self) -> &str {
        &self.body
    }
}

pub(super) fn fingerprint(value: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Writes borrowed values straight to bytes, where `json!` would copy the window into a tree first.
pub(super) struct Json(Vec<u8>);

impl Json {
    pub fn document(fields: impl FnOnce(&mut Self)) -> String {
        let mut json = Self(Vec::with_capacity(64 * 1024));
        json.object(fields);
        String::from_utf8(json.0).expect("serde_json writes UTF-8")
    }

    fn separate(&mut self) {
        if !matches!(self.0.last(), None | Some(b'{' | b'[' | b':')) {
            self.0.push(b',');
        }
    }

    fn enclose(&mut self, open: u8, inside: impl FnOnce(&mut Self), close: u8) {
        self.separate();
        self.0.push(open);
        inside(self);
        self.0.push(close);
    }

    pub fn object(&mut self, fields: impl FnOnce(&mut Self)) {
        self.enclose(b'{', fields, b'}');
    }

    pub fn array(&mut self, values: impl FnOnce(&mut Self)) {
        self.enclose(b'[', values, b']');
    }

    pub fn value(&mut self, value: impl Serialize) {
        self.separate();
        serde_json::to_writer(&mut self.0, &value).expect("plain data always serialises");
    }

    pub fn key(&mut self, key: &str) -> &mut Self {
        self.value(key);
        self.0.push(b':');
        self
    }

    pub fn field(&mut self, key: &str, value: impl Serialize) {
        self.key(key).value(value);
    }

    pub fn optional(&mut self, key: &str, value: Option<impl Serialize>) {
        if let Some(value) = value {
            self.field(key, value);
        }
    }

    /// An object whose `type` is `kind`.
    pub fn typed(&mut self, kind: &str, fields: impl FnOnce(&mut Self)) {
        self.object(|json| {
            json.field("type", kind);
            fields(json);
        });
    }

    /// The fields that a decoder kept beside the plain ones.
    pub fn extras(&mut self, replay: Replay<'_>) {
        if let Replay::Native(native) | Replay::Orphaned(native) = replay {
            for (key, value) in fields_of(native) {
                self.field(&key, value);
            }
        }
    }
}

pub(super) fn fields_of(object: &RawValue) -> Map<String, Value> {
    serde_json::from_str(object.get()).unwrap_or_default()
}

/// The system parts as one text, since many chat templates allow only one system message.
pub(super) fn system_text(parts: &[Part<'_>]) -> Option<String> {
    let texts = parts.iter().filter_map(|part| match part {
        Part::System(text) if !text.trim().is_empty() => Some(*text),
        _ => None,
    });
    Some(texts.collect::<Vec<_>>().join("\n\n")).filter(|text| !text.is_empty())
}

pub(super) fn as_object(arguments: &str) -> Option<&RawValue> {
    serde_json::from_str::<&RawValue>(arguments).ok().filter(|raw| raw.get().starts_with('{'))
}

/// Arguments as the object that servers insist on. Free-form or broken ones are wrapped as `input`.
pub(super) fn object_arguments(arguments: &str) -> Cow<'_, RawValue> {
    let wrapped = || serde_json::value::to_raw_value(&serde_json::json!({ "input": arguments }));
    as_object(arguments).map_or_else(|| Cow::Owned(wrapped().expect("a string always serialises")), Cow::Borrowed)
}

/// An id that every server accepts, for a call that may have come from another.
pub(super) fn portable_id(id: &str) -> Cow<'_, str> {
    let fits = id.len() <= 40 && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
    if fits { id.into() } else { format!("call_{:016x}", fingerprint(id)).into() }
}

/// Text and images as this model can take them.
pub(super) fn visible<'a>(endpoint: &Endpoint, text: &'a str, images: &'a [Image]) -> (Cow<'a, str>, &'a [Image]) {
    if images.is_empty() || endpoint.model.images {
        (text.into(), images)
    } else {
        (format!("{text}\n[An image was left out: this model cannot see images.]").into(), &[])
    }
}

pub(super) fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.media_type, image.base64)
}

pub(super) fn max_output(endpoint: &Endpoint, options: &Options) -> Tokens {
    let room = if options.max_output == 0 { Tokens::MAX } else { options.max_output };
    room.max(LEAST_OUTPUT).min(endpoint.model.max_output)
}

/// A limit above a model's own is an error, so where one is optional an unknown model gets none.
pub(super) fn optional_max_output(endpoint: &Endpoint, options: &Options) -> Option<Tokens> {
    endpoint.model.max_output_known.then(|| max_output(endpoint, options))
}

/// OpenAI allows 64 characters.
pub(super) fn cache_key(options: &Options) -> Option<&str> {
    Some(&options.cache_key[..options.cache_key.floor_char_boundary(64)]).filter(|key| !key.is_empty())
}
