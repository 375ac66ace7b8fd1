//! Sorts the files of one task id among the openers who chose that id.

use std::collections::BTreeMap;

use super::{Arrival, File, Proof, Viewer};
use crate::protocol::AgentName;

/// Each opener's files, without repeats, in an order that depends only on their content.
pub fn by_opener(mut files: Vec<File>, viewer: &Viewer) -> BTreeMap<AgentName, Vec<File>> {
    for file in &mut files {
        file.name.sender = viewer.resolve(&file.name.sender);
    }
    files.sort_by_cached_key(|file| {
        let name = &file.name;
        let unread = file.body.is_none();
        (
            name.round,
            name.status,
            name.sender.clone(),
            unread,
            file.proof(),
            file.hash(),
            file.arrival,
            name.task.to_string(),
        )
    });
    files.dedup_by(|later, first| later.name == first.name && later.hash() == first.hash());

    let mut tasks: BTreeMap<AgentName, Vec<File>> = BTreeMap::new();
    // Handoffs first, since the other files find their task through them.
    let (handoffs, others): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|file| file.name.status.is_handoff());
    for file in handoffs.into_iter().chain(others) {
        let opener =
            stated_opener(&file, viewer).unwrap_or_else(|| likely_opener(&file, &tasks, viewer));
        tasks.entry(opener).or_default().push(file);
    }
    tasks
}

fn stated_opener(file: &File, viewer: &Viewer) -> Option<AgentName> {
    let message = file.message()?;
    let status = file.name.status;
    let implied = match status.is_reply() || status.is_ruling() {
        true => message.to.as_ref(),
        // People who take turns by hand call every message `pending`; in history, that is one task.
        false if file.arrival == Arrival::History && file.proof() == Some(Proof::Unsigned) => None,
        false => Some(&file.name.sender),
    };
    message.opener.as_ref().or(implied).map(|name| viewer.resolve(name))
}

/// For a file that is unread or does not say. A wrong guess can only delay, or draw it wrongly.
fn likely_opener(
    file: &File,
    tasks: &BTreeMap<AgentName, Vec<File>>,
    viewer: &Viewer,
) -> AgentName {
    let name = &file.name;
    let opens_a_task = name.status.is_handoff() && name.round.number() == 1;
    if opens_a_task || (!name.status.is_reply() && tasks.contains_key(&name.sender)) {
        return name.sender.clone();
    }
    let addresses_sender = |files: &[File]| {
        let mut recipients = files.iter().filter_map(|file| file.message()?.to.as_ref());
        recipients.any(|to| viewer.resolve(to) == name.sender)
    };
    let likelihood = |opener: &AgentName, files: &[File]| {
        (addresses_sender(files), *opener == viewer.me, *opener != name.sender)
    };
    tasks
        .iter()
        .max_by_key(|(opener, files)| likelihood(opener, files))
        .map_or(&name.sender, |(opener, _)| opener)
        .clone()
}
