//! Tests that run the real binary and the public library, in one executable.
