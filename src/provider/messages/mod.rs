//! The wire of Anthropic Messages.

mod reply;
mod request;

pub(super) use reply::Decoding;
pub(super) use request::prepare;
