//! Reading a tool call's arguments. Whatever is not plainly understood gives `None`, which makes
//! the call an unknown one.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::edge::resolve;
use super::{Action, Effect, Workspace, quote};
use crate::home::expand_tilde;

/// They describe a command or limit its time, and a model words them anew when it tries again.
const COSMETIC: &[&str] = &["description", "timeout"];

pub struct Call<'a> {
    tool: &'a str,
    input: &'a Value,
    /// Where the agent now is, if it has left the folder in which it started.
    moved_to: Option<&'a Path>,
}

impl<'a> Call<'a> {
    pub fn new(tool: &'a str, input: &'a Value) -> Self {
        Self { tool, input, moved_to: None }
    }

    pub fn made_in(self, dir: Option<&'a Path>, workspace: &Workspace) -> Self {
        Self { moved_to: dir.filter(|dir| resolve(dir) != resolve(workspace.dir())), ..self }
    }

    pub fn tool(&self) -> &'a str {
        self.tool
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.input[name].as_str()
    }

    pub fn texts(&self, name: &str) -> Option<Vec<String>> {
        serde_json::from_value(self.input[name].clone()).ok()
    }

    /// The one file that this argument names.
    pub fn file(&self, name: &str) -> Option<Vec<PathBuf>> {
        Some(vec![self.place(self.text(name)?)?])
    }

    /// The folder that a search covers: that of `path`, unless a pattern leads out of it.
    pub fn searched(&self, patterns: &[&str]) -> Option<Vec<PathBuf>> {
        let folder = match &self.input["path"] {
            Value::Null => ".",
            path => path.as_str().map(|path| if path.is_empty() { "." } else { path })?,
        };
        let mut folder = self.place(folder)?;
        for pattern in patterns.iter().filter_map(|name| self.text(name)) {
            let (fixed, wild) = pattern.split_at(pattern.find(['*', '?', '[', '{']).unwrap_or(0));
            let mut branches = wild.split(['{', ',']).skip(usize::from(!fixed.is_empty()));
            if wild.contains("..") || branches.any(is_anchored) {
                return None;
            }
            if let Some(end) = fixed.rfind(std::path::is_separator) {
                folder.push(plain(&fixed[..=end])?);
            }
        }
        Some(vec![folder])
    }

    pub fn place(&self, path: &str) -> Option<PathBuf> {
        let path = plain(path)?;
        Some(self.moved_to.map_or_else(|| path.clone(), |dir| dir.join(&path)))
    }

    /// A rule for a command means that command in the workspace, so any other folder is spelt out.
    pub fn shell(&self, command: &str) -> Effect {
        Effect::Shell(match self.moved_to {
            Some(dir) => format!("cd {} && {command}", quote(dir)),
            None => command.to_owned(),
        })
    }

    pub fn action(&self, effect: Option<Effect>) -> Action {
        let (effect, mut input) = (effect.unwrap_or(Effect::Unknown), self.input.clone());
        if let Some(fields) = input.as_object_mut() {
            if matches!(effect, Effect::Shell(_)) {
                fields.retain(|name, _| !COSMETIC.contains(&name.as_str()));
            }
            if let Some(dir) = self.moved_to {
                fields.insert("current_folder".into(), dir.to_string_lossy().into());
            }
        }
        Action { tool: self.tool.to_owned(), input, effect }
    }
}

fn is_anchored(path: &str) -> bool {
    let first = Path::new(path).components().next();
    path.starts_with('~') || matches!(first, Some(Component::RootDir | Component::Prefix(_)))
}

/// Joined to a folder, a path that an agent would trim or expand would look like a harmless one.
fn plain(path: &str) -> Option<PathBuf> {
    let expanded = expand_tilde(Path::new(path));
    let is_unclear = expanded.to_string_lossy().starts_with(['~', '$', '%']);
    (!path.is_empty() && path.trim() == path && !is_unclear).then_some(expanded)
}
