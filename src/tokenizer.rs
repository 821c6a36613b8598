//! Counts tokens with tiktoken's `o200k_base`, without making anyone wait for it.
//!
//! The tables take a sixth of a second to load and about 48 MB to hold, so they load only when a
//! count matters. Until then [`estimate`] stands in, and each reply's usage corrects both.

use std::sync::{Once, OnceLock};

use tiktoken_rs::CoreBPE;

use crate::context::{Tokens, estimate};

/// tiktoken's splitter overflows its stack on very long runs, so it gets the text in slices.
const SLICE_BYTES: usize = 8 * 1024;

static TABLES: OnceLock<CoreBPE> = OnceLock::new();

fn tables() -> &'static CoreBPE {
    TABLES.get_or_init(|| tiktoken_rs::o200k_base().expect("the embedded tables are valid"))
}

/// Starts loading the tables in the background.
pub fn warm() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| drop(std::thread::spawn(tables)));
}

/// The exact count if the tables are loaded, and otherwise an estimate. Never waits for them.
pub fn count(text: &str) -> Tokens {
    if TABLES.get().is_some() { count_exactly(text) } else { estimate(text) }
}

/// Loads the tables if need be.
pub fn count_exactly(mut text: &str) -> Tokens {
    let mut total = 0;
    while !text.is_empty() {
        let (slice, rest) = text.split_at(text.floor_char_boundary(SLICE_BYTES));
        total += tables().encode_ordinary(slice).len();
        text = rest;
    }
    Tokens::try_from(total).unwrap_or(Tokens::MAX)
}

/// Whether `text` takes at most `limit` tokens. Only a close call loads the tables.
pub fn fits(text: &str, limit: Tokens) -> bool {
    if text.len() <= limit as usize {
        return true;
    }
    match f64::from(estimate(text)) / f64::from(limit) {
        ..0.6 => true,
        2.0.. => false,
        _ => count_exactly(text) <= limit,
    }
}
