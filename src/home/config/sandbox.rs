//! `[sandbox]`: what the owner adds to a confined run's reach.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Access;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxConfig {
    pub read: Vec<FullPath>,
    /// These can be read too.
    pub write: Vec<FullPath>,
    /// Variables that a run inherits as they are, even if they look like secrets.
    pub env: Vec<String>,
}

impl SandboxConfig {
    /// A relative path is in the workspace, which is open already.
    pub fn open(&mut self, access: Access, path: &Path) {
        let paths = if access == Access::Read { &mut self.read } else { &mut self.write };
        paths.extend(FullPath::try_from(path.to_owned()));
    }

    pub fn widen(&mut self, more: Self) {
        self.read.extend(more.read);
        self.write.extend(more.write);
    }
}

/// A path that means the same wherever the worker starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "PathBuf")]
pub struct FullPath(pub PathBuf);

impl TryFrom<PathBuf> for FullPath {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        match expand_tilde(&path) {
            full if full.is_absolute() => Ok(Self(full)),
            _ => Err(format!("`{}` is relative; give it in full, or from `~`", path.display())),
        }
    }
}

/// Replaces a leading `~` with the user's own folder.
pub fn expand_tilde(path: &Path) -> PathBuf {
    let below = path.strip_prefix("~").ok().zip(std::env::home_dir());
    below.map_or_else(|| path.to_owned(), |(rest, user)| user.join(rest))
}
