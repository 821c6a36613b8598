//! The wire of OpenAI Responses.

mod reply;
mod request;

pub(super) use reply::{Decoding, compacted};
pub(super) use request::prepare;
