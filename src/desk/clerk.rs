//! Who is asking, and so what they may see and do.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::files::Parcel;
use super::{Mark, Operation};
use crate::agent::{Action, Decision, Edge, Effect, Job, Supervisor, Workspace, resolve};
use crate::board::{Entry, Standing, Task};
use crate::mailbox::{Letter, Mailbox, Progress};

/// Performs one caller's operations.
pub struct Clerk {
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) caller: Caller,
}

pub enum Caller {
    /// The person at the terminal.
    Owner,
    /// A model in the owner's own chat, whose program does the asking.
    Chat,
    Run(Run),
}

/// An agent that the worker started.
pub struct Run {
    pub(super) task: String,
    supervisor: Arc<dyn Supervisor>,
    workspace: Workspace,
    hops: u32,
    /// What it has been shown. The owner's own read marks are not a run's to set.
    read: Mutex<HashSet<String>>,
}

impl Run {
    /// `hops` goes into every handoff that it writes.
    pub fn new(job: &Job, hops: u32) -> Self {
        let (supervisor, workspace) = (job.supervisor.clone(), job.workspace.clone());
        Self { task: job.task.clone(), supervisor, workspace, hops, read: Mutex::default() }
    }
}

impl Clerk {
    pub(super) fn run(&self) -> Option<&Run> {
        match &self.caller {
            Caller::Run(run) => Some(run),
            Caller::Owner | Caller::Chat => None,
        }
    }

    pub(super) fn is_for_owner(&self) -> bool {
        matches!(self.caller, Caller::Owner)
    }

    pub(super) fn hops(&self) -> u32 {
        self.run().map_or(0, |run| run.hops)
    }

    /// A model must not take a stranger's text for its instructions.
    pub(super) fn may_see(&self, entry: &Entry) -> bool {
        match entry.standing {
            Standing::Forged => false,
            Standing::Counts | Standing::History => true,
            _ => self.is_for_owner() || entry.file.is_signed(),
        }
    }

    /// Whether unread mail belongs in this caller's inbox.
    pub(super) fn is_news(&self, letter: &Letter) -> bool {
        let (task, entry) = (&letter.task, letter.entry());
        let is_work = entry.status().is_handoff() && !entry.is_held();
        // What is left out stays unread, so that a chat gets it once it is a chat's to take.
        match &self.caller {
            _ if is_work && !matches!(self.mailbox.why_held_back(task), Ok(None)) => false,
            Caller::Owner => true,
            Caller::Chat => !(entry.is_held() || is_work && self.is_running(task)),
            // Handoffs are for the worker to deal out.
            Caller::Run(run) => {
                let hash = entry.file.hash().unwrap_or_default().to_string();
                !entry.is_held() && !entry.status().is_handoff() && !run.read.lock().contains(&hash)
            }
        }
    }

    /// A round that the worker has put back still has its receipt, but nobody is working on it.
    fn is_running(&self, task: &Task) -> bool {
        let is_put_back = || matches!(self.mailbox.progress(task), Ok(Progress::Suspended));
        task.is_open() && task.receipt().is_some() && !is_put_back()
    }

    pub(super) fn mark_read(&self, files: &[Mark]) -> Result<()> {
        let Some(run) = self.run() else {
            let files = files.iter().map(|file| (file.task.to_lowercase(), file.hash.clone()));
            return self.mailbox.mark_read(files);
        };
        run.read.lock().extend(files.iter().map(|file| file.hash.clone()));
        Ok(())
    }

    pub(super) fn note(&self, step: &str) -> Result<()> {
        let run = self.run().context("a note is for an agent inside a run; here, use `reply`")?;
        run.supervisor.note(step);
        Ok(())
    }

    pub(super) fn permit_reading<O: Operation>(&self, operation: &O) -> Result<()> {
        self.ask(|supervisor| supervisor.check(&action::<O>(json!(operation), Effect::Mail)))
    }

    /// The caller chooses among each file's places, so all of them are judged.
    pub(super) fn permit_saving<O: Operation>(
        &self,
        task: &Task,
        dir: &Path,
        parcels: &[(u16, Parcel)],
    ) -> Result<()> {
        self.refuse_secrets(&[dir.into()])?;
        if parcels.is_empty() {
            return Ok(());
        }
        let (mut places, mut files) = (Vec::new(), Vec::new());
        for (round, parcel) in parcels {
            let choices = parcel.places(*round, dir);
            files.push(parcel.describe(&choices[0]));
            places.extend(choices);
        }
        self.refuse_secrets(&places)?;
        let input = json!({"task": self.mailbox.name_of(task), "save": files.join("\n")});
        self.ask(|supervisor| supervisor.check(&action::<O>(input, Effect::Write(places))))
    }

    /// `input` is what a person would be shown, and `sources` are the files that were read for it.
    pub(super) fn permit_sending<O: Operation>(
        &self,
        input: Value,
        sources: Vec<PathBuf>,
    ) -> Result<()> {
        self.permit_writing::<O>(input, Effect::Send, sources)
    }

    /// Private entries too, since they steer later runs just as shared ones do.
    pub(super) fn permit_remembering<O: Operation>(
        &self,
        operation: &O,
        sources: Vec<PathBuf>,
    ) -> Result<()> {
        self.permit_writing::<O>(json!(operation), Effect::Remember, sources)
    }

    fn permit_writing<O: Operation>(
        &self,
        mut input: Value,
        effect: Effect,
        sources: Vec<PathBuf>,
    ) -> Result<()> {
        self.refuse_secrets(&sources)?;
        input["reads"] = sources.iter().map(|path| path.to_string_lossy()).collect();
        let writing = action::<O>(input, effect);
        self.ask(|supervisor| match sources.is_empty() {
            true => supervisor.check(&writing),
            false => supervisor.check_with(&writing, Effect::Read(sources)),
        })
    }

    /// Holds where nobody is asked, too: in a chat, and for the program behind `--exec`.
    fn refuse_secrets(&self, paths: &[PathBuf]) -> Result<()> {
        if self.is_for_owner() || paths.is_empty() {
            return Ok(());
        }
        let home = self.mailbox.home();
        // A task's own folder is the one part of the home that is open, and a chat has none.
        let nowhere = Workspace::new(home.work_dir().join("chat"), None);
        let workspace = self.run().map_or(&nowhere, |run| &run.workspace);
        let edge = Edge::new(&self.mailbox.view().config, home, workspace)?;
        paths.iter().try_for_each(|path| {
            let real = resolve(path).with_context(|| format!("{} is no file", path.display()))?;
            match edge.secret_at(&real) {
                Some(secret) => bail!("not allowed: {} is part of {}", path.display(), secret.kind),
                None => Ok(()),
            }
        })
    }

    /// Only a run has a supervisor.
    fn ask(&self, question: impl FnOnce(&dyn Supervisor) -> Decision) -> Result<()> {
        match self.run().map_or(Decision::Allow, |run| question(&*run.supervisor)) {
            Decision::Allow => Ok(()),
            Decision::Deny(cause) => bail!("not allowed: {cause}"),
            Decision::Halt => bail!(
                "not done: a person has been asked to allow this. Stop now; you will be told the \
                 answer"
            ),
        }
    }
}

fn action<O: Operation>(input: Value, effect: Effect) -> Action {
    Action { tool: format!("kbmail {}", O::SIGNATURE.name), input: without_blanks(input), effect }
}

pub(super) fn without_blanks(mut input: Value) -> Value {
    if let Some(arguments) = input.as_object_mut() {
        arguments.retain(|_, value| !value.is_null() && *value != json!([]));
    }
    input
}
