//! Tests that run the real binary and the public library, in one executable.

pub mod support;

mod wires;
mod wires_retries;
