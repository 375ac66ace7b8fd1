//! What this machine keeps of a task from one round to the next: the agent's session, what it
//! asked for, and what it was granted. None of it is in the folder, so a lost journal voids it.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Mailbox;
use crate::board::Task;
use crate::database::{Commit, Records};
use crate::home::SandboxConfig;
use crate::protocol::{Grant, Hash, Label, Request, Status};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dossier {
    /// The role and workspace. All else holds only for as long as these stay the same.
    scope: String,
    pub session: Option<KeptSession>,
    /// The ids of the memory entries that the session has been given.
    pub recalled: Vec<String>,
    /// The round whose report is a request, and the action in it.
    asked: Option<(u16, Asked)>,
    /// Each with the round that granted it.
    permits: Vec<(u16, Permit)>,
    refused_at: Option<u64>,
    strikes: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptSession {
    pub id: String,
    /// Only the runner that made a session can load it.
    pub runner: String,
    /// The last round that it took part in.
    pub round: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Asked {
    fingerprint: String,
    /// What a sandbox has to let through for it.
    openings: SandboxConfig,
    #[serde(default)]
    changes_files: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Permit {
    Once(Asked),
    /// The opposite, so that nobody is asked the same again.
    Never(Asked),
    FreeInSandbox,
    Free,
}

impl Permit {
    fn openings(&self) -> Option<&SandboxConfig> {
        match self {
            Self::Once(asked) if asked.openings != SandboxConfig::default() => {
                Some(&asked.openings)
            }
            _ => None,
        }
    }
}

impl Dossier {
    pub fn ask(&mut self, task: &Task, action: Hash, openings: SandboxConfig, changes_files: bool) {
        let asked = Asked { fingerprint: action.to_string(), openings, changes_files };
        self.asked = Some((task.decided_round().number(), asked));
    }

    /// What the granted actions need of a sandbox.
    pub fn openings(&self) -> impl Iterator<Item = &SandboxConfig> {
        self.permits.iter().filter_map(|(_, permit)| permit.openings())
    }

    pub fn close_openings(&mut self) {
        self.permits.retain(|(_, permit)| permit.openings().is_none());
    }

    /// Records that the model refused a run, when this machine had given so many answers.
    pub fn strike(&mut self, answers: u64, has_acted: bool) -> u32 {
        let others_went_through =
            self.refused_at.replace(answers).is_some_and(|then| then < answers);
        self.strikes = if has_acted { 0 } else { self.strikes + u32::from(others_went_through) };
        self.strikes
    }

    /// Whether a person has allowed free work to a run that is confined like this.
    pub fn is_free(&self, confinement: Request) -> bool {
        self.permits.iter().any(|(_, permit)| match permit {
            Permit::Free => true,
            Permit::FreeInSandbox => confinement == Request::Sandboxed,
            Permit::Once(_) | Permit::Never(_) => false,
        })
    }

    /// Whether an unspent grant needs a workspace that can be written.
    pub fn grants_a_change(&self) -> bool {
        self.permits.iter().any(|(_, it)| matches!(it, Permit::Once(asked) if asked.changes_files))
    }

    pub fn is_denied(&self, action: Hash) -> bool {
        let action = action.to_string();
        self.permits
            .iter()
            .any(|(_, it)| matches!(it, Permit::Never(asked) if asked.fingerprint == action))
    }

    /// Takes the permit for this action out, if there is one.
    pub fn spend(&mut self, action: Hash) -> bool {
        let action = action.to_string();
        let found = self
            .permits
            .iter()
            .position(|(_, it)| matches!(it, Permit::Once(asked) if asked.fingerprint == action));
        found.map(|at| self.permits.remove(at)).is_some()
    }

    /// Permits last through questions and reruns, and end with the work that they were given for.
    fn drop_lapsed(&mut self, task: &Task) {
        let ended = task.entries.iter().rfind(|entry| {
            let status = entry.status();
            entry.counts()
                && (status.is_closing() || (status.is_report() && status != Status::Blocked))
                && !task.is_refusal(entry)
        });
        let ended = ended.map_or(0, |entry| entry.file.name.round.number());
        self.permits.retain(|(round, _)| *round > ended);
    }
}

impl Mailbox {
    /// With the grant that opened the current work taken in, if an approver signed it.
    pub fn dossier(&self, task: &Task) -> Result<Dossier> {
        let workspace = task.terms().workspace.as_ref().map(Label::as_str).unwrap_or_default();
        let scope = format!("{} {workspace}", task.terms().role_name());
        let kept: Option<Dossier> = self.journal.database.read().record(&key(task))?;
        let mut dossier = kept
            .filter(|kept| kept.scope == scope)
            .unwrap_or(Dossier { scope, ..Dossier::default() });
        if let Some((answer, request)) = task.answered_request()
            && answer.file.is_in_force()
            && self.view().viewer.may_rule(&answer.file.name.sender)
            && request.file.name.sender == self.me
            && let Some((_, action)) =
                dossier.asked.take_if(|(round, _)| *round == request.file.name.round.number())
        {
            let free = match request.request() {
                Some(Request::Unconfined) => Permit::Free,
                _ => Permit::FreeInSandbox,
            };
            let permits = match answer.grant() {
                Some(Grant::Once) => vec![Permit::Once(action)],
                Some(Grant::Task) => vec![Permit::Once(action), free],
                _ => vec![Permit::Never(action)],
            };
            let round = answer.file.name.round.number();
            dossier.permits.extend(permits.into_iter().map(|permit| (round, permit)));
        }
        dossier.drop_lapsed(task);
        Ok(dossier)
    }

    /// Durably, since a permit has to be gone before its action happens.
    pub fn keep_dossier(&self, task: &Task, dossier: &Dossier) -> Result<()> {
        self.journal.database.write(Commit::Durable, |db| db.set_record(&key(task), dossier))
    }
}

fn key(task: &Task) -> String {
    format!("dossier {}@{}", task.id.key(), task.opener)
}
