//! Memory: signed entries in the store's `memory/`, and private ones in the journal.
//!
//! As with mail, entries never change. A correction is a new entry that names the old one, so two
//! corrections made at once are both kept.

mod catalogue;
mod shared;
mod writing;

pub use catalogue::{Catalogue, Listed, Recalled};
pub use shared::Need;
pub use writing::{NewMemory, Remembered};
