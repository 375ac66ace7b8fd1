//! What memory needs that does no I/O: ranking entries, and reading other agents' memory files.

pub mod import;
mod rank;
mod terms;

pub use rank::{Hit, rank};
