//! The edge of a run: which files are inside, and which it may never see. The sandbox enforces it,
//! and the policy judges by it.

mod exact;
mod path;
mod secrets;
mod software;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub use exact::{is_file_exactly, read_exactly, write_exactly};
pub use path::{children, is_within, resolve};
pub use secrets::folder_in;
pub use software::installation;

use self::secrets::Secret;
use super::Workspace;
use crate::home::{Access, Config, FullPath, Home};

/// All of its paths are resolved.
pub struct Edge {
    /// The task's own folder, the one part of kbmail's home that is inside.
    pub own: PathBuf,
    /// Where a confined run may read. Secrets below these stay hidden.
    pub readable: Vec<PathBuf>,
    /// Where it may write as well.
    pub writable: Vec<PathBuf>,
    /// This home comes first.
    pub secrets: Vec<Secret>,
    /// The user's own folder.
    user: Option<PathBuf>,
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
            user: std::env::home_dir().and_then(|user| resolve(&user)),
            named,
        };
        let read = config.sandbox.read.iter().map(|path| edge.chosen(&path.0));
        edge.readable = read.collect::<Result<_>>()?;
        edge.writable = edge.named.iter().map(|path| edge.chosen(path)).collect::<Result<_>>()?;
        let software =
            software::installed(workspace.dir()).into_iter().filter_map(|path| edge.locate(&path));
        let software: Vec<_> = software.filter(|path| edge.secret_at(path).is_none()).collect();
        edge.readable.extend(software);
        Ok(edge)
    }

    /// Leaves all but these folders to be only read.
    pub fn seal(&mut self, except: &[FullPath]) {
        let open = except.iter().filter_map(|path| self.locate(&path.0)).collect();
        self.readable.extend(std::mem::replace(&mut self.writable, open));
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
        let mut above = self
            .named
            .iter()
            .filter_map(|folder| Some((resolve(folder)?, path.strip_prefix(folder).ok()?)));
        let is_planted = above.any(|(folder, rest)| {
            self.reaches(&folder, &folder.join(rest)) && !is_within(&real, &folder)
        });
        (!is_planted).then_some(real)
    }

    pub fn folders(&self, access: Access) -> impl Iterator<Item = &PathBuf> {
        self.writable.iter().chain(self.readable.iter().filter(move |_| access == Access::Read))
    }

    /// Whether a resolved path comes with this folder.
    pub fn reaches(&self, folder: &Path, path: &Path) -> bool {
        let is_held_back = self.user.as_ref().is_some_and(|user| {
            let name = path.iter().nth(user.iter().count());
            is_within(user, folder) && is_within(path, user) && name.is_some_and(is_personal)
        });
        is_within(path, folder) && !is_held_back
    }

    /// The user's settings and programs, which run outside the sandbox sooner or later and hold
    /// secrets that no list knows. They do not come with a folder above them.
    pub fn personal(&self) -> Vec<PathBuf> {
        let all = self.user.iter().flat_map(|user| children(user));
        all.filter(|path| path.file_name().is_some_and(is_personal)).collect()
    }

    /// A secret that searching or deleting this folder would reach.
    pub fn secret_below(&self, folder: &Path) -> Option<&Secret> {
        self.secrets.iter().find(|secret| is_within(&secret.path, folder) && secret.path.exists())
    }

    /// The secret that a resolved path is, or is part of.
    pub fn secret_at(&self, path: &Path) -> Option<&Secret> {
        let secret = self.secrets.iter().find(|secret| is_within(path, &secret.path));
        secret.filter(|_| !is_within(path, &self.own))
    }
}

fn is_personal(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
        || ["bin", "AppData"].iter().any(|known| name.eq_ignore_ascii_case(known))
}
