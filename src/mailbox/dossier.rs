//! What this machine keeps of a task from one round to the next: the agent's session, what it
//! asked for, and what it was granted. None of it is in the folder, so a lost journal voids it.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Mailbox;
use crate::board::Task;
use crate::database::{Commit, Records};
use crate::protocol::{Grant, Hash, Request, Status};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dossier {
    pub session: Option<KeptSession>,
    /// The round whose report is a request, and the fingerprint of the action in it.
    asked: Option<(u16, String)>,
    /// Each with the round that granted it.
    permits: Vec<(u16, Permit)>,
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
enum Permit {
    /// For the action with this fingerprint.
    Once(String),
    FreeInSandbox,
    Free,
}

impl Dossier {
    pub fn ask(&mut self, task: &Task, action: Hash) {
        self.asked = Some((task.decided_round().number(), action.to_string()));
    }

    /// Whether a person has allowed free work to a run that is confined like this.
    pub fn is_free(&self, confinement: Request) -> bool {
        self.permits.iter().any(|(_, permit)| match permit {
            Permit::Free => true,
            Permit::FreeInSandbox => confinement == Request::Sandboxed,
            Permit::Once(_) => false,
        })
    }

    /// Takes the permit for this action out, if there is one.
    pub fn spend(&mut self, action: Hash) -> bool {
        let wanted = Permit::Once(action.to_string());
        let found = self.permits.iter().position(|(_, permit)| *permit == wanted);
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
        let mut dossier: Dossier =
            self.journal.database.read().record(&key(task))?.unwrap_or_default();
        if let Some((answer, request)) = task.answered_request()
            && answer.file.is_signed()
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
                _ => Vec::new(),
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
