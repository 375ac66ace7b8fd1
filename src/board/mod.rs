//! Files in, tasks and due actions out.
//!
//! [`resolve`] is a pure function of a set of files and of who is looking: the order in which the
//! files arrived, and how often, changes nothing.

mod due;
mod file;
mod grouping;
mod lease;
mod retired;
mod rounds;
mod task;
mod viewer;

pub use due::{Due, Urgency};
pub use file::{Arrival, Body, File, Hold, Proof, Standing};

pub use task::{Entry, Task};
pub use viewer::Viewer;

/// The tasks that the files of one task id describe: one for each opener who chose that id.
pub fn resolve(files: Vec<File>, viewer: &Viewer) -> Vec<Task> {
    grouping::by_opener(files, viewer)
        .into_iter()
        .filter_map(|(opener, files)| retired::judge(opener, files, viewer))
        .collect()
}
