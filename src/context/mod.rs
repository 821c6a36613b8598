//! Items, the window, counts, pins, prunes, compaction plans and prices.
//!
//! Pure: no files, clock, network or terminal. A journal is a list of [`Record`]s. [`History`] folds
//! them into the window, and everything else here is a function of a `History`: what to send
//! (`render`), what it takes (`gauge`), and which [`Change`] to make by hand (`curate`) or by rule (`keep`).

mod change;
mod count;
mod curate;
mod digest;
mod gauge;
mod history;
mod item;
mod keep;
mod label;
mod loss;
mod policy;
mod price;
mod record;
mod render;
mod request;
mod sizes;
#[cfg(test)]
mod tests;
mod window;

pub use count::*;
pub use curate::*;
pub use gauge::*;
pub use history::*;
pub use item::*;
pub use keep::*;
pub use label::*;
pub use loss::*;
pub use policy::*;
pub use price::*;
pub use record::*;
pub use request::*;
pub use window::Entry;
