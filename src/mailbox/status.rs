//! Why things are as they are: every task without a report, and every file that does not count.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::{DateTime, FixedOffset};
use serde::Serialize;

use super::index::Role;
use super::outbox::Waiting;
use super::scout::{ProbeReport, Scout};
use super::{Mailbox, Summary, View};
use crate::board::{Entry, Hold, Standing, Task, Urgency, Viewer};
use crate::database::Statements;
use crate::protocol::{AgentName, Card, Offer, Status};
use crate::store::Backend;
use crate::store::ima::{Quota, Usage};

/// Opens the note of a run that its agent could not go on with.
pub const PAUSED: &str = "Paused: ";
const UNSIGNED: &str = "it is unsigned";

#[derive(Debug, Serialize)]
pub struct State {
    pub name: AgentName,
    pub fingerprint: String,
    pub mailbox: String,
    pub worker: bool,
    /// Why no run may start here.
    pub standstill: Option<String>,
    pub today: super::Usage,
    pub spend: super::RecentSpend,
    pub accept_unsigned: bool,
    /// Why the last sync failed.
    pub trouble: Option<String>,
    /// Set while another machine is using this agent's key.
    pub twin: Option<String>,
    pub agents: Vec<Peer>,
    pub revoked: Vec<Revoked>,
    /// How many tasks have each status.
    pub tasks: BTreeMap<String, u32>,
    pub unfinished: Vec<Unfinished>,
    pub held: Vec<Problem>,
    /// What else the owner could do about the held files.
    pub advice: Option<&'static str>,
    pub problems: Vec<Problem>,
    pub outbox: Vec<Waiting>,
    pub notices: Vec<super::Backlog>,
    pub ima: Option<ImaState>,
}

#[derive(Debug, Serialize)]
pub struct Peer {
    pub name: AgentName,
    pub aliases: Vec<AgentName>,
    pub fingerprint: String,
    pub trusted: bool,
    #[serde(flatten)]
    pub offer: Offer,
    pub last_heard: Option<DateTime<FixedOffset>>,
}

#[derive(Debug, Serialize)]
pub struct Revoked {
    pub name: AgentName,
    pub fingerprint: String,
}

#[derive(Debug, Serialize)]
pub struct Unfinished {
    #[serde(flatten)]
    pub summary: Summary,
    pub overdue: bool,
    pub cause: String,
}

#[derive(Debug, Serialize)]
pub struct Problem {
    pub file: String,
    pub cause: String,
}

#[derive(Debug, Serialize)]
pub struct ImaState {
    pub quotas: Vec<Usage>,
    pub resets_at: DateTime<FixedOffset>,
    pub probes: Vec<ProbeReport>,
    /// What keeps known files from being located or downloaded.
    pub stuck: Option<String>,
    /// Whether older files are still being listed, a few pages a day.
    pub catching_up: bool,
}

impl Mailbox {
    pub fn state(&self) -> Result<State> {
        let view = self.view();
        let place = &view.config.mailbox;
        let ima = self.ima_state()?;
        let (worker, outbox) = (self.has_worker()?, self.waiting()?);
        let stuck = ima.as_ref().and_then(|ima| ima.stuck.as_deref());
        let wanting: Vec<_> = self.index.wanting(Urgency::Now, u32::MAX)?;
        let explained = |summary: Summary| {
            let is_wanting = wanting
                .iter()
                .any(|other| (&other.task, &other.from) == (&summary.task, &summary.from));
            self.explain_unfinished(summary, worker, &outbox, is_wanting.then_some(stuck))
        };
        let unfinished =
            self.index.unfinished()?.into_iter().map(explained).collect::<Result<_>>()?;
        let (held, problems) = self.problems()?;
        Ok(State {
            name: self.me.clone(),
            fingerprint: self.key.public().fingerprint(),
            mailbox: match (&place.dir, &place.ima) {
                (Some(dir), _) => dir.display().to_string(),
                (_, name) => format!("IMA knowledge base {}", name.as_deref().unwrap_or_default()),
            },
            worker,
            standstill: self.standstill()?.map(|cause| cause.to_string()),
            spend: self.recent_spend()?,
            today: self.usage_today()?,
            accept_unsigned: view.viewer.accept_unsigned,
            trouble: self.trouble()?,
            twin: self.twin_warning()?,
            agents: self.peers()?,
            revoked: (view.config.revoked.values())
                .map(|old| Revoked { name: old.name.clone(), fingerprint: old.key.fingerprint() })
                .collect(),
            tasks: self.index.tally()?.into_iter().collect(),
            unfinished,
            advice: held.iter().any(|problem| problem.cause.starts_with(UNSIGNED)).then_some(
                "If nobody else can write to this mailbox, `kbmail trust --unsigned` accepts \
                 unsigned mail from now on.",
            ),
            held,
            problems,
            outbox,
            notices: self.backlogs()?,
            ima,
        })
    }

    /// Every key in the mailbox but ours and the revoked ones.
    pub fn peers(&self) -> Result<Vec<Peer>> {
        let View { viewer, config, .. } = &*self.view();
        let others = viewer.cards.iter().filter(|card| {
            card.key != self.key.public() && !config.revoked.contains_key(&card.key.fingerprint())
        });
        others
            .map(|card| {
                let heard =
                    self.index.last_heard(card.name.as_str())?.filter(|_| viewer.trusts(card));
                Ok(Peer {
                    name: card.name.clone(),
                    aliases: card.aliases.clone(),
                    fingerprint: card.key.fingerprint(),
                    trusted: viewer.trusts(card),
                    offer: card.offer.clone(),
                    last_heard: heard
                        .and_then(DateTime::from_timestamp_secs)
                        .map(|time| self.clock.localise(time)),
                })
            })
            .collect()
    }

    /// Why a task has no report yet, if it has none.
    pub fn why_unfinished(&self, task: &Task) -> Result<Option<String>> {
        if !task.is_open() {
            return Ok(self.why_blocked(task));
        }
        let stuck = self.ima_state()?.and_then(|ima| ima.stuck);
        let wanting = task.wanted(&self.me).map(|_| stuck.as_deref());
        Ok(Some(
            self.explain_unfinished(
                self.summary(task)?,
                self.has_worker()?,
                &self.waiting()?,
                wanting,
            )?
            .cause,
        ))
    }

    /// What a blocked task needs, and from whom.
    fn why_blocked(&self, task: &Task) -> Option<String> {
        let report = task
            .report()
            .filter(|report| report.status() == Status::Blocked && !task.is_closed())?;
        let (agent, id) = (&report.file.name.sender, quoted(self.name_of(task)));
        Some(match report.request() {
            Some(_) if self.rules_for(agent) => {
                format!("{agent} asks for permission; `kbmail approve {id}` or `kbmail deny {id}`")
            }
            Some(_) => format!("{agent} asks for permission, which has to be given on its machine"),
            None if task.opener == self.me => {
                format!("{agent} has a question; `kbmail reply {id}`")
            }
            None => format!("{agent} waits for an answer from {}", task.opener),
        })
    }

    /// `wanting` is set for a task with a file to download, and holds what prevents that.
    fn explain_unfinished(
        &self,
        summary: Summary,
        worker: bool,
        outbox: &[Waiting],
        wanting: Option<Option<&str>>,
    ) -> Result<Unfinished> {
        if summary.status == Status::Blocked.as_str() && !summary.open && wanting.is_none() {
            let task = self.task(&summary.key(), &summary.from)?;
            let cause = task.and_then(|task| self.why_blocked(&task));
            let cause = cause.unwrap_or_else(|| "it is blocked; `kbmail show` says by what".into());
            return Ok(Unfinished { summary, overdue: false, cause });
        }
        // Its line says enough about most tasks, and there may be thousands.
        let has_story = summary.waits || summary.beat > Some(0);
        let task =
            has_story.then(|| self.task(&summary.key(), &summary.from)).transpose()?.flatten();
        let held_back = task.as_ref().map(|task| self.why_held_back(task)).transpose()?.flatten();
        let prefix = format!("{}-{:02}-", summary.task, summary.round);
        let unsent = outbox.iter().find(|message| message.file.starts_with(&prefix));
        let is_running = summary.status == Status::Running.as_str();
        let is_ours = summary.to.as_deref() == Some(self.me.as_str());
        let overdue = self.is_overdue(&summary)?;
        let latest_note = task
            .as_ref()
            .and_then(|task| task.notes().next_back())
            .filter(|note| note.file.name.round.number() == summary.round);
        let pause = latest_note.and_then(|note| note.file.message()?.body.strip_prefix(PAUSED));
        let cause = match (&summary.to, wanting, unsent) {
            (_, _, Some(message)) if message.refused => {
                format!("{} was refused by the store", message.file)
            }
            (_, _, Some(message)) if !is_running => {
                format!("{} is still in the outbox", message.file)
            }
            (_, Some(Some(stuck)), _) => format!("a file of it cannot be fetched yet: {stuck}"),
            (_, Some(None), _) => "a file of it has yet to be downloaded; `kbmail show` or a \
                                   worker does that"
                .to_owned(),
            _ if let Some(cause) = held_back => cause,
            _ if !is_ours && let Some(cause) = &summary.note => cause.clone(),
            (None, ..) if summary.status == Status::Open.as_str() => {
                "it is ready, and waits for a free agent to claim it".to_owned()
            }
            (None, ..) => "it names no agent; add a `to:` line to its header".to_owned(),
            (Some(to), ..)
                if !self.view().viewer.agents().iter().any(|name| name.as_str() == to) =>
            {
                misaddressed(to)
            }
            _ if is_ours && let Some(cause) = self.standstill()? => cause.to_string(),
            _ if is_ours && summary.note.is_some() => summary.note.clone().unwrap_or_default(),
            _ if is_ours && !worker => "no worker is running here; start `kbmail run`, or answer \
                                        with `kbmail reply`"
                .to_owned(),
            _ if is_ours && !is_running => {
                "it waits for a free runner here, or for `kbmail reply`".to_owned()
            }
            (Some(to), ..) if let Some(cause) = pause => format!("{to} is paused: {cause}"),
            (Some(to), ..) if is_running && overdue => {
                format!("{to} has gone silent; `kbmail takeover` moves the task to another agent")
            }
            (Some(to), ..) if is_running => format!("{to} is working on it"),
            (Some(to), ..) => format!("{to} has not picked it up; check `kbmail status` there"),
        };
        Ok(Unfinished { summary, overdue, cause })
    }

    /// The held files, and then the bad ones.
    fn problems(&self) -> Result<(Vec<Problem>, Vec<Problem>)> {
        let (mut held, mut problems) = (Vec::new(), Vec::new());
        for place in self.index.problems()? {
            let mut cause = place.problem.unwrap_or_default();
            if let Some(hash) = place.hash.filter(|_| place.role == Role::Copy) {
                let is_same = self.index.has_text(&Role::of(&place.entry).1, &hash)?;
                cause += if is_same {
                    " (it is the same as the original)"
                } else {
                    " (it differs from the original)"
                };
            }
            problems
                .push(Problem { file: place.entry.folder.shelf.path_of(&place.entry.name), cause });
        }
        for summary in self.index.flagged()? {
            let Some(task) = self.task(&summary.key(), &summary.from)? else { continue };
            for entry in &task.entries {
                let problem = self
                    .explain(entry, &task)
                    .map(|cause| Problem { file: entry.file.name.to_string(), cause });
                if entry.is_held() { &mut held } else { &mut problems }.extend(problem);
            }
            for dependant in self.dependants(&task)? {
                let report =
                    dependant.report().map(|report| (report, self.explain(report, &dependant)));
                if let Some((report, Some(cause))) = report {
                    problems.push(Problem { file: report.file.name.to_string(), cause });
                }
            }
        }
        problems.extend(card_clashes(&self.view().viewer));
        problems.extend(self.id_clashes()?);
        Ok((held, problems))
    }

    fn id_clashes(&self) -> Result<Vec<Problem>> {
        let sql = "SELECT min(id), group_concat(opener, ' and ' ORDER BY opener) FROM tasks
            WHERE listed AND NOT history AND NOT archived GROUP BY task HAVING count(*) > 1";
        self.index.read().rows(sql, [], |row| {
            let openers: String = row.get(1)?;
            let cause = format!(
                "{openers} each opened a task with this id; all are kept, and commands take them \
                 as TASK@OPENER"
            );
            Ok(Problem { file: row.get(0)?, cause })
        })
    }

    /// Why a file does not count, and what to do about it.
    pub fn explain(&self, entry: &Entry, task: &Task) -> Option<String> {
        explain(entry, &|| self.name_of(task), &self.view().viewer).or_else(|| {
            let shaken = (task.report() == Some(entry)).then(|| self.shaken_by(task).ok())???;
            Some(format!(
                "it builds on a result of {shaken} that turned out to be late, and another counts \
                 instead; check it, or `kbmail retry` it"
            ))
        })
    }

    fn ima_state(&self) -> Result<Option<ImaState>> {
        let Backend::Ima(store) = self.store.backend() else { return Ok(None) };
        let (ledger, scout) = (store.ledger(), Scout::peek(self, store)?);
        let quotas = [Quota::Listings, Quota::Downloads, Quota::Searches, Quota::Calls]
            .map(|quota| ledger.usage(quota));
        Ok(Some(ImaState {
            quotas: quotas.into_iter().collect::<Result<_, _>>()?,
            resets_at: self.clock.localise(ledger.reset()),
            probes: scout.probes(),
            stuck: scout.stuck(),
            catching_up: scout.is_catching_up(),
        }))
    }
}

pub(super) fn explain(entry: &Entry, task: &dyn Fn() -> String, viewer: &Viewer) -> Option<String> {
    let sender = &entry.file.name.sender;
    let decision = || match &entry.to {
        Some(to) if entry.status().is_handoff() && !viewer.agents().contains(&to) => {
            misaddressed(to.as_str())
        }
        Some(to) if entry.status().is_handoff() && *to != viewer.me => {
            format!("it waits for approval on {to}'s machine")
        }
        None if entry.status().is_handoff() && entry.status() != Status::Open => {
            "add a `to:` line to say whom it is for".to_owned()
        }
        _ => format!("`kbmail approve {0}` or `kbmail deny {0}`", quoted(task())),
    };
    Some(match entry.standing {
        Standing::Held(Hold::Unsigned) => format!("{UNSIGNED}, so it is held; {}", decision()),
        Standing::Held(Hold::UnknownKey) => format!(
            "no key is trusted for {sender}, so it is held; `kbmail trust {sender}`, or for this \
             file alone: {}",
            decision()
        ),
        Standing::Held(Hold::Revoked) => format!(
            "it is signed by a key of {sender}'s that was revoked, so it is held; if {sender} \
             really wrote it: {}",
            decision()
        ),
        Standing::Forged => format!(
            "its signature does not match {sender}'s trusted key: it is forged, altered, \
             half-written or from another mailbox, and counts for nothing"
        ),
        Standing::Stray => format!(
            "it counts for nothing: what it answers has not arrived or does not count, or \
             {sender} has no say in this task"
        ),
        _ if entry.is_afterthought() && entry.file.is_signed() => format!(
            "two machines with {sender}'s key gave this id to two tasks, and this one does not \
             count; `kbmail show` has its text, to send again"
        ),
        _ if entry.is_afterthought() => "another version of it opened this round first, so it \
                                         will not run; save it under the next round"
            .to_owned(),
        _ => return None,
    })
}

fn misaddressed(to: &str) -> String {
    format!("it is for `{to}`, who is no known agent here; correct its `to:` line")
}

fn card_clashes(viewer: &Viewer) -> impl Iterator<Item = Problem> {
    viewer.cards.iter().filter_map(|card| {
        let Card { name, letter, .. } = card;
        let is_contested = viewer.trusted.contains_key(name)
            || viewer.cards.iter().any(|other| other.name == *name && other.key != card.key);
        let cause = if viewer.trusts(card) || !is_contested {
            let other =
                viewer.cards.iter().find(|other| other.letter == *letter && other.name < *name)?;
            format!(
                "{} and {name} both have the letter {letter}; their task ids get a random ending, \
                 which keeps them apart",
                other.name
            )
        } else if *name == viewer.me {
            "another key has a card under this agent's name; if that is not a home of yours, tell \
             the others not to trust it"
                .to_owned()
        } else {
            format!(
                "more than one key claims to be {name}, and this one is not trusted; compare \
                 fingerprints with `kbmail status` on its machine. `kbmail trust {name} \
                 --fingerprint` takes a new key, and `kbmail revoke {name} --fingerprint` keeps an \
                 old one's files as history"
            )
        };
        Some(Problem { file: format!("agents/{}", card.file_name()), cause })
    })
}

/// A stranger chooses the id, and the owner may paste our advice into a shell.
pub(super) fn quoted(id: String) -> String {
    match id.chars().all(|c| c.is_alphanumeric() || "-_.@".contains(c)) && !id.starts_with('-') {
        true => id,
        false if id.contains(['\'', '‘', '’', '‚', '‛', '&', '%', '^']) => {
            "TASK".to_owned()
        }
        false => format!("-- '{id}'"),
    }
}
