//! The agent's own folder for one run.
//!
//! Agents keep sessions beside their config, and the sandbox cannot let a folder be written while
//! keeping a file in it safe. So a confined agent gets a folder for the task, with links to the
//! owner's config. Each run makes it anew around the sessions, so nothing else carries over, and
//! the owner's own chats stay out of sight.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;
use tokio::process::Command;

use super::Launcher;
use crate::agent::edge::children;
use crate::agent::{AgentFiles, Job};
use crate::home::write_privately;

const JSON_LIMIT: u64 = 1 << 20;

/// Where one kind of agent keeps things.
pub struct Habits {
    /// Moves its folder.
    pub variable: &'static str,
    /// Its folder otherwise, from the user's own.
    pub usual: &'static str,
    /// What it needs of the owner's folder.
    pub shared: &'static [&'static str],
    /// How the names of its sessions' files and folders begin.
    pub sessions: &'static [&'static str],
    /// A JSON file that it replaces when it renews its login.
    pub login: Option<&'static str>,
    /// Variables that hold its model's key, which the sandbox would otherwise withhold.
    pub keys: &'static [&'static str],
}

/// Has to outlive the agent's process.
pub struct Lodging {
    habits: &'static Habits,
    /// The folder that the owner's chats use.
    pub owners: PathBuf,
    /// The one that this run uses, which without a sandbox is the same.
    pub dir: PathBuf,
    /// For files that kbmail hands to the agent, which it can only read.
    handouts: PathBuf,
    /// The login as it was copied in.
    login: Option<Value>,
}

impl Lodging {
    pub fn prepare(launcher: &Launcher, job: &Job, habits: &'static Habits) -> Result<Self> {
        let owners = match launcher.variable(habits.variable) {
            Some(moved) => std::path::absolute(moved)?,
            None => launcher.user_dir()?.join(habits.usual),
        };
        let task = job.workspace.roots().next().and_then(Path::file_name).unwrap_or_default();
        let base = job.home.dir().join("agents").join(task);
        let handouts = base.join("handouts");
        remove(&handouts);
        fs_err::create_dir_all(&handouts)?;
        let mut lodging = Self { habits, dir: owners.clone(), owners, handouts, login: None };
        if launcher.confines() {
            lodging.furnish()?;
        }
        Ok(lodging)
    }

    /// Moves the run into the task's own folder.
    pub fn furnish(&mut self) -> Result<()> {
        self.dir = self.handouts.with_file_name("state");
        fs_err::create_dir_all(&self.dir)?;
        children(&self.dir).filter(|path| !self.is_session(path)).for_each(|path| remove(&path));
        // A run may have taken away the right to remove what it left.
        anyhow::ensure!(
            children(&self.dir).all(|path| self.is_session(&path)),
            "an earlier run left files in the agent's state that cannot be removed; send a new task"
        );
        #[cfg(unix)]
        for name in self.habits.shared.iter().filter(|name| self.owners.join(name).exists()) {
            fs_err::os::unix::fs::symlink(self.owners.join(name), self.dir.join(name))?;
        }
        if let Some(name) = self.habits.login
            && let Some(login) = read_json(&self.owners.join(name))
        {
            write_privately(&self.dir.join(name), login.to_string().as_bytes())?;
            self.login = Some(login);
        }
        Ok(())
    }

    fn is_session(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        self.habits.sessions.iter().any(|start| name.starts_with(start))
    }

    pub fn handouts(&self) -> &Path {
        &self.handouts
    }

    /// Gives the new file's path.
    pub fn hand_out(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.handouts.join(name);
        path.parent().map(fs_err::create_dir_all).transpose()?;
        fs_err::write(&path, text)?;
        Ok(path)
    }

    /// Points the command here, and gives what the sandbox has to let it reach.
    pub fn admit(&self, launcher: &Launcher, command: &mut Command) -> AgentFiles {
        command.env(self.habits.variable, &self.dir);
        let keys = self.habits.keys.iter();
        command.envs(keys.filter_map(|name| Some((name, launcher.variable(name)?))));
        let shared = self.habits.shared.iter().map(|name| self.owners.join(name));
        AgentFiles {
            readable: shared.chain([self.handouts.clone()]).collect(),
            writable: vec![self.dir.clone()],
        }
    }

    /// A renewed login voids the old one, so the owner's chats need it too.
    fn return_login(&self) -> Option<Result<()>> {
        let (name, lent) = self.habits.login.zip(self.login.as_ref())?;
        let ours = Some(self.dir.join(name)).filter(|path| !path.is_symlink())?;
        let path = dunce::canonicalize(self.owners.join(name)).ok()?;
        let (renewed, before) = (read_json(&ours)?, read_json(&path)?);
        let mut after = before.clone();
        renew(&mut after, lent, &renewed, "");
        (after != before).then(|| write_privately(&path, format!("{after:#}\n").as_bytes()))
    }
}

impl Drop for Lodging {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.return_login() {
            tracing::warn!("the agent's renewed login was not saved: {error:#}");
        }
        if let (Some(name), Some(_)) = (self.habits.login, &self.login) {
            remove(&self.dir.join(name));
        }
        remove(&self.handouts);
    }
}

/// Takes over tokens and their dates, and never an address, by which a run could redirect the
/// owner's chats. What the owner's own agent has changed meanwhile stays.
fn renew(owners: &mut Value, lent: &Value, renewed: &Value, name: &str) {
    let has = |parts: &[&str]| parts.iter().any(|part| name.to_lowercase().contains(part));
    match owners {
        Value::Object(fields) => fields
            .iter_mut()
            .for_each(|(name, value)| renew(value, &lent[name], &renewed[name], name)),
        Value::Array(items) => (items.iter_mut().enumerate())
            .for_each(|(at, item)| renew(item, &lent[at], &renewed[at], name)),
        _ if owners == lent
            && (renewed.is_string() || renewed.is_number())
            && has(&["token", "expire", "refresh", "obtained", "agent_key"])
            && !has(&["url", "uri", "endpoint"]) =>
        {
            owners.clone_from(renewed);
        }
        _ => {}
    }
}

pub fn read_json(path: &Path) -> Option<Value> {
    let file = std::fs::File::open(Some(path).filter(|path| path.is_file())?).ok()?;
    serde_json::from_reader(std::io::BufReader::new(file.take(JSON_LIMIT))).ok()
}

fn remove(path: &Path) {
    _ = std::fs::remove_dir_all(path).or_else(|_| std::fs::remove_file(path));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn only_a_logins_tokens_come_back() {
        let login = |token: &str, address: &str, other: &str| {
            json!({
                "pool": [{"refresh_token": token, "base_url": address, "token_endpoint": address}],
                "other": {"accessToken": other},
            })
        };
        let mut owners = login("old", "home", "renewed by the owner");
        let (lent, renewed) = (login("old", "home", "old"), login("new", "elsewhere", "stale"));
        super::renew(&mut owners, &lent, &renewed, "");
        assert_eq!(owners, login("new", "home", "renewed by the owner"));
    }
}
