//! `transom inspect` and `transom resume FILE`, on small sessions in each agent's format.

mod command;
mod files;
mod formats;
mod fuzz;
mod resume;
mod screen;
