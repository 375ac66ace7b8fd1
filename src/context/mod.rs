//! What an agent is shown: a task's brief within its budget, and what it needs to resume one.

mod advice;
mod adviser;
mod brief;
mod compaction;
mod extract;
mod prose;
mod resume;
mod selector;
mod thread;

pub use advice::advice;
pub use brief::{Brief, Session, Setting, brief, errand, mark_as_repeat, question_in};
pub use compaction::summary_instructions;
pub use prose::{clipped, quoted};
pub use resume::{Resumption, resume};
pub use selector::crowding;
