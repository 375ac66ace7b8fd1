//! Has the system keep a home's worker running.
//!
//! The system is told only to start `kbmail service run`, which reads the rest from the home. A
//! logon task cannot set variables, and anyone may read a unit's.

mod launch;
mod logon_task;
mod record;
mod systemd;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

pub use launch::launch;

use self::record::Record;
use crate::home::Home;
use crate::lock::Lock;
use crate::protocol::{Hash, decode};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Scheduler {
    Systemd,
    Schtasks,
}

pub struct Service {
    home: Home,
    /// It comes from the home's path, so that each home has one service.
    name: String,
    scheduler: Scheduler,
    /// The scheduler's own command.
    tool: PathBuf,
}

#[derive(Serialize)]
pub struct State {
    pub name: String,
    pub installed: bool,
    /// Whether the home has a worker, whoever started it.
    pub running: bool,
    /// Where the worker's log is.
    pub log: String,
    /// The names of the variables that the worker is given.
    pub variables: Vec<String>,
    /// What the owner may have to see to.
    pub notes: Vec<String>,
}

impl Service {
    pub fn of(home: &Home) -> Result<Self> {
        let mut known = [("systemctl", Scheduler::Systemd), ("schtasks", Scheduler::Schtasks)];
        if cfg!(windows) {
            known.reverse();
        }
        let found = known.into_iter().find_map(|(tool, it)| Some((which::which(tool).ok()?, it)));
        let (tool, scheduler) = found.context(
            "a service needs systemd or Windows' Task Scheduler, and neither was found; have this \
             system's own service manager start `kbmail run`",
        )?;
        // A home that has been deleted can still have its service removed.
        let dir = dunce::canonicalize(home.dir()).unwrap_or_else(|_| home.dir().to_owned());
        let name = format!("kbmail-{}", Hash::of(dir.to_string_lossy().as_bytes()).short());
        Ok(Self { home: Home::locate(Some(&dir))?, name, scheduler, tool })
    }

    /// Starts it too. `kept` names variables to record besides the usual ones.
    pub fn install(&self, kept: &[String]) -> Result<State> {
        let config = self.home.config()?;
        let earlier = Record::load(&self.home).ok().flatten();
        let is_first = earlier.is_none();
        let is_taken = is_first && Lock::is_held(&self.home.worker_lock())?;
        let record = Record::of_this_shell(self.scheduler, &config, kept, earlier)?;
        record.save(&self.home)?;
        let title = format!("kbmail worker for {}", config.name);
        let installed = match self.scheduler {
            Scheduler::Systemd => systemd::install(self, &title, &record.program),
            Scheduler::Schtasks => logon_task::install(self, &title, &record.program),
        };
        if installed.is_err() && is_first {
            _ = self.uninstall();
        }
        installed?;
        let mut state = self.state()?;
        state.notes.extend(record.remarks(&self.home));
        if is_taken {
            state
                .notes
                .push("Another worker is running; the service takes over when it ends.".into());
        }
        Ok(state)
    }

    /// Stops it too. Says whether there was one.
    pub fn uninstall(&self) -> Result<bool> {
        // First, so that the keys in it go even if the scheduler does not answer.
        Record::remove(&self.home)?;
        let was_installed = self.is_installed();
        match self.scheduler {
            _ if !was_installed => {}
            Scheduler::Systemd => systemd::uninstall(self)?,
            Scheduler::Schtasks => logon_task::uninstall(self)?,
        }
        Ok(was_installed)
    }

    pub fn state(&self) -> Result<State> {
        let (installed, record) = (self.is_installed(), Record::load(&self.home)?);
        let mut notes = Vec::new();
        if installed && !record.as_ref().is_some_and(|record| record.program.exists()) {
            notes.push("Its program or its settings have gone; install it again.".to_owned());
        }
        let log = match self.scheduler {
            Scheduler::Systemd => {
                notes.extend(installed.then(systemd::lingering_advice).flatten());
                format!("journalctl --user -u {}", self.name)
            }
            Scheduler::Schtasks => launch::log_path(&self.home).display().to_string(),
        };
        let lock = self.home.worker_lock();
        Ok(State {
            name: self.name.clone(),
            installed,
            running: lock.exists() && Lock::is_held(&lock)?,
            log,
            variables: record.into_iter().flat_map(|it| it.variables.into_keys()).collect(),
            notes,
        })
    }

    fn is_installed(&self) -> bool {
        match self.scheduler {
            Scheduler::Systemd => systemd::unit_path(self).is_ok_and(|unit| unit.exists()),
            Scheduler::Schtasks => logon_task::exists(self),
        }
    }

    fn tell(&self, arguments: &[&str]) -> Result<()> {
        let output = Command::new(&self.tool).args(arguments).stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("cannot run {}", self.tool.display()))?;
        if !output.status.success() {
            let (tool, said) = (self.tool.display(), decode(&output.stderr));
            bail!("`{tool} {}` failed: {}", arguments.join(" "), said.trim());
        }
        Ok(())
    }
}

/// A path that can be written into a unit or a task.
fn as_text(path: &Path) -> Result<&str> {
    let text = path.to_str().unwrap_or("\0");
    ensure!(!text.contains(char::is_control), "no service can name {path:?}; use a plainer path");
    Ok(text)
}
