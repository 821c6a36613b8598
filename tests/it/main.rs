//! Tests that run the real binary and the public library, in one executable.

pub mod support;

mod inspect;
mod providers;
mod wires;
mod wires_dialects;
mod wires_outside;
mod wires_retries;
