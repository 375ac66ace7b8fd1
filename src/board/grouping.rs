//! Sorts the files of one task id among the openers who chose that id.

use std::collections::BTreeMap;

use super::{Arrival, File, Proof, Viewer};
use crate::protocol::AgentName;

/// Each opener's files, without repeats, in an order that depends only on their content.
pub fn by_opener(mut files: Vec<File>, viewer: &Viewer) -> BTreeMap<AgentName, Vec<File>> {
    for file in &mut files {
        file.name.sender = viewer.resolve(&file.name.sender);
        // Before the mailbox, a `sig:` line could mean anything.
        if file.arrival == Arrival::History && !file.is_signed() {
            file.body.iter_mut().for_each(|body| body.proof = Proof::Unsigned);
        }
    }
    files.sort_by_cached_key(|file| {
        let name = &file.name;
        let unread = file.body.is_none();
        (
            name.round,
            name.status,
            name.sender.clone(),
            name.note,
            unread,
            file.proof(),
            file.hash(),
            file.arrival,
            name.task.to_string(),
        )
    });
    files.dedup_by(|later, first| later.name == first.name && later.hash() == first.hash());

    // Handoffs go first, since the other files find their task through them. Doubtful files go
    // last, so that they cannot draw a real task's files away from it.
    let vouched: Vec<_> = files.iter().filter(|file| file.is_signed()).map(File::re).collect();
    let is_doubtful = |file: &File| match file.proof() {
        None | Some(Proof::Signed | Proof::Retired) => false,
        Some(Proof::Forged) => true,
        Some(Proof::Unsigned) if viewer.accept_unsigned => false,
        Some(_) => file.arrival != Arrival::History && !vouched.contains(&file.hash()),
    };
    let has_task = files.iter().any(|file| file.name.status.is_handoff() && !is_doubtful(file));
    files.sort_by_cached_key(|file| {
        let is_forged = file.proof() == Some(Proof::Forged);
        (is_forged, has_task && is_doubtful(file), !file.name.status.is_handoff())
    });

    let mut tasks: BTreeMap<AgentName, Vec<File>> = BTreeMap::new();
    for file in files {
        let opener =
            stated_opener(&file, viewer).unwrap_or_else(|| likely_opener(&file, &tasks, viewer));
        // An unread reply holds back every task that it may answer, or finished work could rerun.
        if file.body.is_none() && file.name.status.is_reply() {
            for (_, files) in tasks.iter_mut().filter(|(other, _)| **other != opener) {
                if addresses(files, &file.name.sender, viewer) {
                    files.push(file.clone());
                }
            }
        }
        tasks.entry(opener).or_default().push(file);
    }
    tasks
}

fn addresses(files: &[File], agent: &AgentName, viewer: &Viewer) -> bool {
    files.iter().filter(|file| file.name.status.is_handoff()).any(|file| {
        let to = file.message().and_then(|message| message.to.as_ref());
        to.is_none_or(|to| viewer.resolve(to) == *agent)
    })
}

fn stated_opener(file: &File, viewer: &Viewer) -> Option<AgentName> {
    let message = file.message()?;
    let status = file.name.status;
    let implied = match status.is_reply() || status.is_ruling() {
        true => message.to.as_ref(),
        // Whoever has no task of this id to close is meddling in another's.
        false if status.is_closing() => None,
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
    let likelihood = |opener: &AgentName, files: &[File]| {
        let is_real = files.iter().any(|file| file.is_signed() && file.name.status.is_handoff());
        (
            addresses(files, &name.sender, viewer),
            is_real,
            *opener == viewer.me,
            *opener != name.sender,
        )
    };
    tasks
        .iter()
        .max_by_key(|(opener, files)| likelihood(opener, files))
        .map_or(&name.sender, |(opener, _)| opener)
        .clone()
}
