//! Decides what each of a task's files counts for.

use std::cmp::Reverse;

use super::{Arrival, Entry, File, Hold, Proof, Standing, Task, Viewer};
use crate::protocol::{AgentName, FileName, Hash, Round, Status};

pub fn judge(opener: AgentName, files: Vec<File>, viewer: &Viewer) -> Option<Task> {
    let mut entries: Vec<_> = files
        .iter()
        .map(|file| Entry {
            standing: admit(file, &files, viewer),
            to: recipient(file, &opener, viewer),
            file: file.clone(),
        })
        .collect();
    entries.sort_by_key(|entry| (entry.file.name.round, stage(entry.file.name.status)));

    let mut judge = Judge { opener, entries, chain: Vec::new() };
    judge.link_handoffs();
    let closings = judge.closings();
    let report = judge.match_replies(&closings);
    Task::new(judge.opener, judge.entries, judge.chain, report, closings)
}

/// Where a file comes in the story of its round.
fn stage(status: Status) -> u8 {
    match status {
        status if status.is_handoff() => 0,
        status if status.is_ruling() => 1,
        Status::Running => 2,
        Status::Cancelled => 4,
        Status::Archived => 5,
        _ => 3,
    }
}

/// Settles a tie between claims, and favours no agent over many tasks. The lowest wins.
fn rank(name: &FileName) -> Hash {
    Hash::of(format!("{} {}", name.task.key(), name.sender))
}

fn recipient(file: &File, opener: &AgentName, viewer: &Viewer) -> Option<AgentName> {
    match (&file.message()?.to, file.name.status) {
        (Some(to), _) => Some(viewer.resolve(to)),
        (None, Status::Open) => None,
        (None, status) if status.is_reply() => Some(opener.clone()),
        (None, _) => viewer.only_other(&file.name.sender),
    }
}

/// Whether a file is believed at all, before asking whether its writer was entitled to write it.
fn admit(file: &File, all: &[File], viewer: &Viewer) -> Standing {
    let Some(body) = &file.body else {
        return if file.arrival == Arrival::History { Standing::History } else { Standing::Unread };
    };
    let hold = match body.proof {
        Proof::Signed | Proof::Retired => return Standing::Counts,
        Proof::Forged => return Standing::Forged,
        Proof::Unsigned => Hold::Unsigned,
        Proof::UnknownKey => Hold::UnknownKey,
        Proof::Revoked => Hold::Revoked,
    };
    let is_handoff = file.name.status.is_handoff();
    let to = recipient(file, &file.name.sender, viewer);
    let mut verdict = None;
    for citing in all.iter().filter(|other| other.is_signed() && other.re() == file.hash()) {
        let by_owner = viewer.may_rule(&citing.name.sender);
        let by_assignee = is_handoff && to.as_ref().is_none_or(|to| *to == citing.name.sender);
        let journal = citing.message().and_then(|message| message.journal.as_ref());
        match citing.name.status {
            // The assignee's receipt shows every machine that its owner accepted the handoff.
            Status::Running | Status::Done | Status::Failed | Status::Blocked if by_assignee => {
                return Standing::Counts;
            }
            Status::Rejected if by_assignee => verdict = Some(Standing::Denied),
            Status::Denied if by_owner => verdict = Some(Standing::Denied),
            Status::Approved
                if by_owner
                    && citing.name.round == file.name.round
                    && (!is_handoff || journal == Some(&viewer.journal)) =>
            {
                verdict = verdict.or(Some(Standing::Counts));
            }
            _ => {}
        }
    }
    // The round has been done, on bytes that have since been edited.
    let is_outdone = is_handoff
        && all.iter().any(|other| {
            answers_lost_version(other, file, all) && to.as_ref() == Some(&other.name.sender)
        });
    verdict.unwrap_or(match hold {
        Hold::Unsigned if is_outdone => Standing::Late,
        Hold::Unsigned if file.arrival == Arrival::History => Standing::History,
        Hold::Unsigned if viewer.accept_unsigned => Standing::Counts,
        hold => Standing::Held(hold),
    })
}

fn answers_lost_version(report: &File, handoff: &File, all: &[File]) -> bool {
    report.is_signed()
        && matches!(report.name.status, Status::Done | Status::Failed | Status::Blocked)
        && report.name.round == handoff.name.round
        && all.iter().all(|file| file.hash() != report.re())
}

/// Takes `Counts` away from the admitted files that turn out not to deserve it.
struct Judge {
    opener: AgentName,
    entries: Vec<Entry>,
    /// The handoff that won each round, in order.
    chain: Vec<usize>,
}

impl Judge {
    fn admitted(&self, wanted: impl Fn(Status) -> bool) -> Vec<usize> {
        let is_wanted = |entry: &Entry| entry.counts() && wanted(entry.file.name.status);
        (0..self.entries.len()).filter(|&at| is_wanted(&self.entries[at])).collect()
    }

    fn file(&self, at: usize) -> &File {
        &self.entries[at].file
    }

    fn by_opener(&self, at: usize) -> bool {
        self.file(at).name.sender == self.opener
    }

    /// The opener may open any round, and the others only [carry one on](Self::carries_on).
    fn link_handoffs(&mut self) {
        let mut handoffs = self.admitted(Status::is_handoff);
        // Of two in one round, the opener's wins, then a signed one, then the one that got further.
        handoffs.sort_by_key(|&at| {
            let file = self.file(at);
            let answers = self.entries.iter().filter(|other| {
                other.counts() && !other.status().is_ruling() && other.file.re() == file.hash()
            });
            let progress = answers.map(|answer| answer.status().is_report()).max();
            // A takeover is nobody's word, not even the opener's.
            let is_openers_word = self.by_opener(at) && !self.entries[at].is_rerun();
            (file.name.round, !is_openers_word, !file.is_signed(), Reverse(progress))
        });
        for at in handoffs {
            let (entry, last) =
                (&self.entries[at], self.chain.last().map(|&last| &self.entries[last]));
            let name = &entry.file.name;
            let carries_on = last.is_some_and(|last| self.carries_on(entry, last));
            let is_filed =
                |last: &Entry| entry.is_rerun() && self.is_archived_in(last.file.name.round);
            if last.is_some_and(|last| last.file.name.round == name.round || is_filed(last)) {
                self.entries[at].standing = Standing::Late;
            } else if (self.by_opener(at) && !entry.is_rerun()) || carries_on {
                self.chain.push(at);
            } else if entry.is_rerun() && self.standing_of_cited(at) == Some(Standing::Late) {
                self.entries[at].standing = Standing::Late;
            } else {
                self.entries[at].standing = Standing::Stray;
            }
        }
    }

    /// The opener has accepted that round's result, so a takeover that crossed it comes too late.
    fn is_archived_in(&self, round: Round) -> bool {
        let records = self.admitted(|status| status == Status::Archived);
        records.into_iter().any(|at| self.by_opener(at) && self.file(at).name.round == round)
    }

    /// Whether it opens the round after `last` for the same work: as a rerun or a takeover, or as
    /// the answer to that round's request. Whose grant counts is for the assignee to say.
    fn carries_on(&self, next: &Entry, last: &Entry) -> bool {
        let answers_request = || {
            self.entries.iter().any(|request| {
                request.counts()
                    && request.request().is_some()
                    && request.file.re() == last.file.hash()
                    && next.file.re() == request.file.hash()
                    && next.to.as_ref() == Some(&request.file.name.sender)
            })
        };
        // An approver need not be trusted here, if the agent that it approves for has acted on it.
        let is_vouched = || {
            self.entries.iter().any(|reply| {
                reply.counts()
                    && reply.file.is_signed()
                    && reply.status().is_reply()
                    && reply.file.re() == next.file.hash()
                    && last.to.as_ref().is_none_or(|to| *to == reply.file.name.sender)
            })
        };
        (next.file.is_signed() || is_vouched())
            && Some(next.file.name.round) == last.file.name.round.next()
            && match next.grant() {
                Some(_) => answers_request(),
                None => next.again() && next.file.re() == last.file.hash(),
            }
    }

    /// The cancellations and archive records in force. They hold until the opener speaks again,
    /// so a rerun that crossed one in the post does not undo it.
    fn closings(&mut self) -> Vec<usize> {
        let last_word =
            self.chain.iter().rev().find(|&&at| self.by_opener(at) && !self.entries[at].is_rerun());
        let since = last_word.map(|&at| self.file(at).name.round);
        let (mut closings, strays): (Vec<_>, Vec<_>) =
            self.admitted(Status::is_closing).into_iter().partition(|&at| self.by_opener(at));
        strays.into_iter().for_each(|at| self.entries[at].standing = Standing::Stray);
        closings.retain(|&at| Some(self.file(at).name.round) >= since);
        closings
    }

    /// Ties receipts and reports to their handoffs, and gives the last round's report.
    fn match_replies(&mut self, closings: &[usize]) -> Option<usize> {
        let cancel = closings.iter().find(|&&at| self.file(at).name.status == Status::Cancelled);
        let mut replies = self.admitted(Status::is_reply);
        // Reports come first, so that whoever has finished a round is the one who has it.
        replies.sort_by_cached_key(|&at| {
            let file = self.file(at);
            (!file.name.status.is_report(), !file.is_signed(), file.name.status, rank(&file.name))
        });
        let mut holders = vec![None; self.chain.len()];
        let mut reports = vec![None; self.chain.len()];
        for at in replies {
            let Some(link) = self.link_answered_by(at) else {
                self.entries[at].standing = self.standing_without_a_round(at);
                continue;
            };
            let sender = &self.file(at).name.sender;
            let is_holder = holders[link].get_or_insert_with(|| sender.clone()) == sender;
            if !self.file(at).name.status.is_report() {
                if !is_holder {
                    self.entries[at].standing = Standing::Late;
                }
                continue;
            }
            let overtaken = match self.chain.get(link + 1).map(|&next| self.file(next).re()) {
                // The next handoff, or the cancellation, cites the report if its writer had seen one.
                Some(cited) => cited.is_some() && cited == self.file(self.chain[link]).hash(),
                None => {
                    cancel.is_some_and(|&cancel| self.file(cancel).re() != self.file(at).hash())
                }
            };
            if overtaken || reports[link].is_some() {
                self.entries[at].standing = Standing::Late;
            } else {
                reports[link] = Some(at);
            }
        }
        reports.pop().flatten()
    }

    fn link_answered_by(&self, reply: usize) -> Option<usize> {
        let reply = self.file(reply);
        self.chain.iter().rposition(|&at| {
            let handoff = &self.entries[at];
            let round = handoff.file.name.round;
            handoff.to.as_ref().is_none_or(|to| *to == reply.name.sender)
                && match reply.re() {
                    Some(cited) => Some(cited) == handoff.file.hash(),
                    // People number every file, so a report by hand may be one higher.
                    None => [Some(round), round.next()].contains(&Some(reply.name.round)),
                }
        })
    }

    fn standing_of_cited(&self, at: usize) -> Option<Standing> {
        let cited = Some(self.file(at).re()?);
        self.entries.iter().find(|entry| entry.file.hash() == cited).map(|entry| entry.standing)
    }

    fn standing_without_a_round(&self, reply: usize) -> Standing {
        match self.standing_of_cited(reply) {
            Some(Standing::Denied) => Standing::Counts,
            Some(Standing::Late) => Standing::Late,
            None if self.chain.is_empty()
                && self.entries.iter().any(|entry| {
                    entry.is_afterthought()
                        && entry.file.name.round == self.file(reply).name.round
                        && entry.to.as_ref() == Some(&self.file(reply).name.sender)
                }) =>
            {
                Standing::Counts
            }
            _ => Standing::Stray,
        }
    }
}
