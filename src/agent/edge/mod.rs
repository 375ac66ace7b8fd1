//! The edge of a run: which files are inside, and which it may never see. The sandbox enforces it,
//! and the policy judges by it.

mod path;
mod secrets;
mod software;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub use path::{children, is_within, resolve};
pub use software::installation;

use self::secrets::Secret;
use super::Workspace;
use crate::home::{Config, Home};

/// All of its paths are resolved.
pub struct Edge {
    /// The task's own folder, the one part of kbmail's home that is inside.
    pub own: PathBuf,
    /// Where a confined run may read. Secrets below these stay hidden.
    pub readable: Vec<PathBuf>,
    /// Where it may write as well.
    pub writable: Vec<PathBuf>,
    pub secrets: Vec<Secret>,
    /// The user's settings and programs, which run outside the sandbox sooner or later and hold
    /// secrets that no list knows. They do not come with a folder above them.
    pub personal: Vec<PathBuf>,
    /// `writable`, as it was spelt.
    named: Vec<PathBuf>,
}

impl Edge {
    pub fn new(config: &Config, home: &Home, workspace: &Workspace) -> Result<Self> {
        let mut named: Vec<_> = workspace.roots().map(Path::to_owned).collect();
        named.extend(config.sandbox.write.iter().map(|path| path.0.clone()));
        let mut edge = Self {
            own: resolve(&named[0]).context("the task's folder is a loop of links")?,
            readable: Vec::new(),
            writable: Vec::new(),
            secrets: secrets::secrets(config, home),
            personal: personal(),
            named,
        };
        let read = config.sandbox.read.iter().map(|path| edge.chosen(&path.0));
        edge.readable = read.collect::<Result<_>>()?;
        edge.writable = edge.named.iter().map(|path| edge.chosen(path)).collect::<Result<_>>()?;
        let software = software::installed().into_iter().filter_map(|path| edge.locate(&path));
        let software: Vec<_> = software.filter(|path| edge.secret_at(path).is_none()).collect();
        edge.readable.extend(software);
        Ok(edge)
    }

    /// A folder that the owner chose, who is told if it cannot be had.
    fn chosen(&self, path: &Path) -> Result<PathBuf> {
        // The path stays in the log, since a failure's cause is published.
        let cause = match self.locate(path) {
            None => "a link that a run could have made".to_owned(),
            Some(real) => match self.secret_at(&real) {
                None => return Ok(real),
                Some(secret) => format!("part of {}", secret.kind),
            },
        };
        tracing::warn!("no run can be given {}, which is {cause}", path.display());
        bail!("a folder that config.toml gives to runs is {cause}; the worker's log names it")
    }

    /// Resolves a path, unless that leads out of a folder where an earlier run could leave links.
    pub fn locate(&self, path: &Path) -> Option<PathBuf> {
        let real = resolve(path)?;
        let mut above = self.named.iter().filter(|folder| path.starts_with(folder));
        let is_planted = above.any(|folder| {
            resolve(folder).is_none_or(|folder| {
                let is_kept = |own: &PathBuf| own.starts_with(&folder) && path.starts_with(own);
                !is_within(&real, &folder) && !self.personal.iter().any(is_kept)
            })
        });
        (!is_planted).then_some(real)
    }

    /// The secret that a resolved path is, or is part of.
    pub fn secret_at(&self, path: &Path) -> Option<&Secret> {
        let secret = self.secrets.iter().find(|secret| is_within(path, &secret.path));
        secret.filter(|_| !is_within(path, &self.own))
    }
}

fn personal() -> Vec<PathBuf> {
    let Some(user) = std::env::home_dir().and_then(|user| resolve(&user)) else {
        return Vec::new();
    };
    let is_dotted = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    let named = children(&user).filter(is_dotted).chain(["bin", "AppData"].map(|n| user.join(n)));
    named.collect()
}
