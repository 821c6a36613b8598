//! Items, the window, counts, pins, prunes, compaction plans and prices.
//!
//! Pure: no files, clock, network or terminal.

mod count;
mod item;
mod price;
mod request;

pub use count::*;
pub use item::*;
pub use price::*;
pub use request::*;
