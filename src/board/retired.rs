//! What a key signed before it was revoked stays history, but starts nothing.
//!
//! A thief may have had the key for a while before anyone knew.

use super::{Entry, File, Proof, Task, Viewer, rounds};
use crate::protocol::{AgentName, Status};

/// Judges a task, and holds the files by which a retired key would have work done.
pub fn judge(opener: AgentName, mut files: Vec<File>, viewer: &Viewer) -> Option<Task> {
    let is_retired = |file: &File| file.proof() == Some(Proof::Retired);
    while files.iter().any(is_retired) {
        let task = rounds::judge(opener.clone(), files.clone(), viewer)?;
        let Some(asking) = unbacked_request(&task).map(|entry| &entry.file) else {
            return Some(task);
        };
        let backs_it = |file: &&mut File| {
            is_retired(file) && (file.name.round >= asking.name.round || file.re() == asking.hash())
        };
        let mut backers = files.iter_mut().filter(backs_it).peekable();
        if backers.peek().is_none() {
            return Some(task);
        }
        backers.filter_map(|file| file.body.as_mut()).for_each(|body| body.proof = Proof::Revoked);
    }
    rounds::judge(opener, files, viewer)
}

/// The handoff that asks for the open work, unless a key in force has signed or started it.
fn unbacked_request(task: &Task) -> Option<&Entry> {
    let place = |entry: &Entry| {
        let terms = &entry.file.message()?.terms;
        Some((terms.role.clone(), terms.workspace.clone()))
    };
    let handoffs: Vec<_> = task.handoffs().collect();
    let changes_work = |pair: &&[&Entry]| !pair[1].is_rerun() || place(pair[0]) != place(pair[1]);
    let asking = handoffs.windows(2).rfind(changes_work).map_or(*handoffs.first()?, |pair| pair[1]);
    let has_started = task.entries.iter().any(|entry| {
        entry.counts()
            && entry.status() == Status::Running
            && entry.file.is_in_force()
            && entry.file.name.round >= asking.file.name.round
    });
    (task.is_open() && !asking.file.is_in_force() && !has_started).then_some(asking)
}
