//! Taking an agent to another machine: its key goes by hand, and all else through the folder.

use std::path::Path;

use anyhow::{Result, ensure};

use super::setup::resolved;
use super::{Environment, Joined, Location, Mailbox, Plan, set_up};
use crate::board::{Arrival, Entry, Hold, Standing, Task};
use crate::home::{Backup, Home};
use crate::store::Language;

pub fn export_key(home: &Home, file: &Path) -> Result<Backup> {
    let backup = Backup::of(home)?;
    if let Some(dir) = &backup.config.mailbox.dir {
        ensure_outside(file, dir)?;
    }
    backup.save(&std::path::absolute(file)?)?;
    Ok(backup)
}

/// `dir` is where the mailbox is on this machine, if that differs. Safe to repeat.
pub async fn import_key(
    home: &Home,
    environment: &Environment,
    backup: &Backup,
    dir: Option<&Path>,
) -> Result<Joined> {
    let place = &backup.config.mailbox;
    let location = match dir.or(place.dir.as_deref()) {
        Some(dir) => {
            ensure_outside(home.dir(), dir)?;
            ensure!(
                dir.is_dir(),
                "there is no folder {}; mount it, or say where the mailbox is with --dir",
                dir.display()
            );
            Location::Dir(dir.to_owned())
        }
        None => Location::Ima(place.id.clone()),
    };
    backup.restore(home)?;
    let name = backup.config.name.clone();
    let plan = Plan { name, aliases: Vec::new(), location, language: Language::default() };
    set_up(home, environment, plan).await
}

/// For a file or folder that holds the key.
pub(super) fn ensure_outside(secret: &Path, shared: &Path) -> Result<()> {
    ensure!(
        !resolved(secret)?.starts_with(resolved(shared)?),
        "{} is inside {}, where others could read the key; choose a place of its own",
        secret.display(),
        shared.display()
    );
    Ok(())
}

impl Mailbox {
    /// Why a due round has to wait for what another home of this agent knew or is doing, or for
    /// what an agent that is not trusted here has done.
    pub fn why_not_ours_yet(&self, task: &Task) -> Result<Option<String>> {
        let viewer = &self.view().viewer;
        let stranger = |entry: &Entry| {
            viewer
                .cards
                .iter()
                .find(|card| card.name == entry.file.name.sender && !viewer.trusts(card))
        };
        // A newcomer must not take up what the others have done, only because it cannot verify that.
        let is_anothers_work = |entry: &Entry| {
            task.assignee() != Some(&self.me)
                && stranger(entry).is_some()
                && entry.file.re() == task.handoff().and_then(|handoff| handoff.file.hash())
        };
        let by_old_key =
            task.entries.iter().find(|it| it.standing == Standing::Forged && is_anothers_work(it));
        if let Some((entry, card)) = by_old_key.and_then(|entry| Some((entry, stranger(entry)?))) {
            return Ok(Some(format!(
                "{} may be from an earlier key of {}; `kbmail revoke {1} --fingerprint {}` keeps that \
                 key's history",
                entry.file.name,
                card.name,
                card.key.fingerprint()
            )));
        }
        let untrusted = task.entries.iter().find(|entry| {
            // The earlier home may have trusted that agent, and seen the task cancelled or taken over.
            let is_from_before = self.journal.origin.lost_at.is_some()
                && entry.file.arrival != Arrival::Fresh
                && entry.file.name.round >= task.decided_round();
            entry.standing == Standing::Held(Hold::UnknownKey)
                && (is_from_before || is_anothers_work(entry))
        });
        if let Some(name) = untrusted.map(|entry| &entry.file.name) {
            return Ok(Some(format!(
                "{name} may show that it is over, but is held; `kbmail trust {}`, or deny that file",
                name.sender
            )));
        }
        Ok(self.may_run_on_twin(task)?.then(|| {
            "another machine with this agent's key has started it, and may still report".to_owned()
        }))
    }
}
