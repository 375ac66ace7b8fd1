//! Who is asking, and so what they may see and do.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Mark, Operation};
use crate::agent::{Action, Decision, Edge, Effect, Job, Supervisor, Workspace, resolve};
use crate::board::{Entry, Standing};
use crate::mailbox::{Letter, Mailbox};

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
        Self { supervisor, workspace, hops, read: Mutex::default() }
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
        let inherited = || std::env::var(crate::agent::HOPS_VARIABLE).ok()?.parse().ok();
        self.run().map(|run| run.hops).or_else(inherited).unwrap_or(0)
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
        let entry = letter.entry();
        match &self.caller {
            Caller::Owner => true,
            // It stays unread, so that the chat gets it once the owner has let it count.
            Caller::Chat => !entry.is_held(),
            // Handoffs are for the worker to deal out.
            Caller::Run(run) => {
                let hash = entry.file.hash().unwrap_or_default().to_string();
                !entry.is_held() && !entry.status().is_handoff() && !run.read.lock().contains(&hash)
            }
        }
    }

    pub(super) fn mark_read(&self, files: &[Mark]) -> Result<()> {
        let Some(run) = self.run() else {
            let files = files.iter().map(|file| (file.task.to_lowercase(), file.hash.clone()));
            return self.mailbox.mark_read(files);
        };
        run.read.lock().extend(files.iter().map(|file| file.hash.clone()));
        Ok(())
    }

    /// To be asked before an operation reads the mailbox.
    pub(super) fn permit_reading<O: Operation>(&self, operation: &O) -> Result<()> {
        self.permit::<O>(json!(operation), Effect::Mail)
    }

    /// To be asked before an operation reads or writes the caller's files.
    pub(super) fn permit_files<O: Operation>(
        &self,
        paths: Vec<PathBuf>,
        effect: fn(Vec<PathBuf>) -> Effect,
    ) -> Result<()> {
        if paths.is_empty() || self.is_for_owner() {
            return Ok(());
        }
        // No supervisor may allow these, and a chat has neither one nor a folder of its own.
        let home = self.mailbox.home();
        let nowhere = Workspace::new(home.work_dir().join("chat"), None);
        let workspace = self.run().map_or(&nowhere, |run| &run.workspace);
        let edge = Edge::new(&self.mailbox.view().config, home, workspace)?;
        for path in &paths {
            let real = resolve(path).with_context(|| format!("{} is no file", path.display()))?;
            if let Some(secret) = edge.secret_at(&real) {
                bail!("not allowed: {} is part of {}", path.display(), secret.kind);
            }
        }
        let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        let input = json!({"files": names});
        self.permit::<O>(input, effect(paths))
    }

    /// A run needs its supervisor's word. `input` is what a person would be shown.
    pub(super) fn permit<O: Operation>(&self, mut input: Value, effect: Effect) -> Result<()> {
        let Some(run) = self.run() else { return Ok(()) };
        if let Some(arguments) = input.as_object_mut() {
            arguments.retain(|_, value| !value.is_null() && *value != json!([]));
        }
        let action = Action { tool: format!("kbmail {}", O::SIGNATURE.name), input, effect };
        match run.supervisor.check(&action) {
            Decision::Allow => Ok(()),
            Decision::Deny(cause) => bail!("not allowed: {cause}"),
            Decision::Halt => bail!(
                "not done yet: a person has been asked to allow this. Stop now; you will be \
                 started again with their answer"
            ),
        }
    }
}
